"""Schedules that follow the budget with which a run began."""

from functools import partial
from pathlib import Path

import pytest
import tensorflow as tf
from harness import rows, run, study_in_this_process

from rl_train import (
    Agent,
    Decision,
    Linear,
    Rounds,
    Share,
    Update,
    UserError,
    load_policy,
    run_experiment,
    train_eval,
)
from rl_train.agents import DQN
from rl_train.components import steps_of
from rl_train.components.schedules import with_budget
from rl_train.configuration.registry import configurable
from rl_train.envs import DatasetBandit, LinearBandit
from rl_train.errors import RunWarning
from rl_train.loop.settings import Plan

pytestmark = pytest.mark.usefixtures("without_compiling")


@configurable
class Clock(Agent):
    """Logs its schedule, and plays the second arm once that is past its middle."""

    observation_spec: object
    action_spec: object
    schedule: Linear

    batch_size = None
    statistic_names = ("hand",)

    def __post_init__(self):
        self._hand = tf.Variable(0.0)

    def initialize(self, keys):
        self._hand.assign(0.0)

    def act(self, observation, keys, step, *, explore=False, mask=None):
        arm = tf.cast(self.schedule(step) > 0.5, tf.int32)
        return Decision(tf.fill(tf.shape(observation)[:1], arm))

    def update(self, batch, keys, step):
        return Update(tf.zeros_like(batch.weight), {"hand": self._hand.assign(self.schedule(step))})

    def policy_variables(self):
        return {"hand": self._hand}

    def learner_variables(self):
        return {}


EXPERIMENT = """
train_eval.env = @LinearBandit
train_eval.agent = @Clock
train_eval.log_every = 1
train_eval.eval_episodes = 0
Clock.schedule = @Linear()
Linear.start = 0
Linear.end = 1
Linear.steps = @Share()
Share.fraction = 4
"""


@pytest.fixture(autouse=True)
def experiment(tmp_path):
    (tmp_path / "clock.gin").write_text(EXPERIMENT)


def hands(root):
    return [row["hand"] for row in rows(root)]


def ticks(steps, length):
    return pytest.approx([step / length for step in range(1, steps + 1)])


def test_a_share_is_a_whole_number_of_steps_within_its_bound():
    with with_budget(1_000):
        assert [steps_of(each) for each in (7, Share(0.25), Share(0.25, 100))] == [7, 250, 100]
        assert steps_of(Share(1e-9)) == 1
        assert Linear(0, 1, Share(0.5), delay=Share(0.1))(tf.constant(350)) == 0.5
        assert Rounds(warmup_steps=Share(0.1)).updates_due(tf.constant(130)) == 30
    assert steps_of(Share(0.5)) == 50_000  # Outside a run.


def test_a_shorter_run_makes_more_updates_for_each_step_and_is_not_stretched():
    rounds = Rounds(steps=Share(0.007, at_most=8))
    for budget, updates in [(100, 56), (1_000, 8), (10_000, 7)]:
        with with_budget(budget):
            assert rounds.updates_due(tf.constant(56)) == updates
    assert Plan(LinearBandit, Clock, num_envs=4, rounds=rounds).rounded(1_000) == 1_000


def test_a_lengthened_run_goes_on_from_where_its_schedule_stands():
    run("clock.gin", "train_eval.num_steps = 2")
    run("clock.gin", "train_eval.num_steps = 5")
    assert hands("run") == ticks(5, 8)
    # Its policy and its config.gin are of that budget too, not of today's length.
    assert load_policy("run")([0.0] * LinearBandit().observation_spec.shape[0]) == 1
    assert run_experiment(root_dir="run", mode="eval", quiet=True)["step"] == 5
    run("run/config.gin", root_dir="again")
    assert rows("again") == rows("run")
    with pytest.raises(UserError, match=r"train_eval\.budget: 2 there, 6 here"):
        run("clock.gin", "train_eval.num_steps = 6", "train_eval.budget = 6")


def test_the_config_of_a_lengthened_run_keeps_its_count_of_environments(tmp_path):
    unshared = EXPERIMENT.replace("@Share()\nShare.fraction = 4", "8")
    (tmp_path / "clock.gin").write_text(unshared)
    for steps in (2, 8):
        run("clock.gin", "train_eval.num_envs = (4, 2)", f"train_eval.num_steps = {steps}")
    run("run/config.gin", root_dir="again")
    assert [row["step"] for row in rows("again")] == [2, 4, 6, 8]
    assert rows("again") == rows("run")


def test_one_schedule_from_python_serves_runs_of_different_budgets():
    agent = partial(Clock, schedule=Linear(0, 1, Share(4)))
    train = partial(train_eval, LinearBandit, agent, log_every=1, eval_episodes=0, quiet=True)
    for root, steps in [("a", 2), ("b", 3), ("a", 3)]:
        train(root_dir=root, num_steps=steps)
    assert (hands("a"), hands("b")) == (ticks(3, 8), ticks(3, 12))


def test_stages_share_one_budget_which_a_stage_that_is_added_keeps():
    stages = ["a/Stage.num_steps = 1", "b/Stage.num_steps = 1"]
    run("clock.gin", *stages, "train_eval.stages = [@a/Stage(), @b/Stage()]")
    run("clock.gin", *stages, "train_eval.stages = [@a/Stage(), @b/Stage(), @b/Stage()]")
    assert hands("run") == ticks(3, 8)


def test_seeds_and_values_that_join_a_lengthened_study_take_its_first_budget():
    study = partial(study_in_this_process, "study", "clock.gin")
    study(1, "train_eval.num_steps = 2", swept=["Linear.end=[1]"])
    old, new = study(2, "train_eval.num_steps = 3", swept=["Linear.end=[2,1]"])
    for seed in (0, 1):
        assert hands(f"study/runs/{old.folder}/seed_{seed}") == ticks(3, 8)
        assert hands(f"study/runs/{new.folder}/seed_{seed}") == ticks(3, 4)
    with pytest.raises(UserError, match=r"train_eval\.budget: 2 there, 3 here"):
        study(2, "train_eval.num_steps = 3", "train_eval.budget = 3", swept=["Linear.end=[1]"])


@pytest.mark.usefixtures("fake_driver")
@pytest.mark.filterwarnings("ignore:The warm-up")
def test_a_run_on_a_table_goes_on_to_one_pass_and_not_to_the_agents_default():
    Path("t.csv").write_text("x,y\n" + "".join(f"{row},{'ab'[row % 2]}\n" for row in range(64)))
    table = partial(DatasetBandit, "t.csv", "y")
    for _ in range(2):
        assert train_eval(table, DQN, root_dir="run", eval_episodes=0, quiet=True)["steps"] == 64


def test_a_budget_that_nothing_follows_is_warned_of():
    with pytest.warns(RunWarning, match=r"train_eval\.budget has no effect"):
        run("uniform_linear", "train_eval.num_steps = 1", "train_eval.budget = 9")


@pytest.mark.parametrize("steps", [500, 5_000, 123_457, 5_000_000])
def test_automatic_intervals_suit_any_length(steps):
    auto = dict.fromkeys(("log_every", "eval_every", "checkpoint_every"), "auto")
    every = Plan(LinearBandit, Clock, num_steps=steps, num_envs=4, **auto).intervals
    assert 40 <= steps / every.log <= 250
    assert 8 <= steps / every.evaluation <= 50
    assert every.log % 4 == every.evaluation % every.log == every.checkpoint % every.log == 0


@pytest.mark.parametrize(
    ("steps", "budget", "count"), [(320, None, 16), (1_000, None, 8), (50, None, 16), (320, 20, 4)]
)
def test_of_several_counts_of_environments_the_first_that_divides_the_budget_is_taken(
    steps, budget, count
):
    assert Plan(dict, dict, num_steps=steps, budget=budget, num_envs=(16, 8, 4)).env_count == count
