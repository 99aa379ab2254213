"""A run explains itself. Each finding is provoked by a real run, most by one compiled PPO."""

import contextlib
import re
import time
from functools import partial
from pathlib import Path
from unittest import mock

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from harness import textbook

from rl_train import MLP, Adam, BoundedTensorSpec, Evaluation, Replay, TensorEnv, report, train_eval
from rl_train.agents import DQN, PPO, SAC, LinTS, LinUCB, Uniform
from rl_train.diagnostics.advice import advice, for_stage, note_setting
from rl_train.diagnostics.diagnosis import Evidence, Score, diagnose
from rl_train.envs import CartPole, DatasetBandit
from rl_train.envs.gym_env import GymFunction
from rl_train.errors import RunWarning
from rl_train.experiment.gin_plan import GinPlan
from rl_train.loop.display import Display, RunDisplay
from rl_train.loop.settings import Plan, Stage
from rl_train.loop.setup import Setup
from rl_train.run.public import command_for
from rl_train.storage.run_folder import RunFolder

STEPS = 3_200
TERMS = ("constant", "luck", "push", "effort", "follow", "aim_with", "aim_against")


class Dial(TensorEnv):
    """Shows a cue of ±1 and takes a number, for four steps. `weights` makes its reward of TERMS."""

    observation_spec = tf.TensorSpec([1])
    action_spec = BoundedTensorSpec([1], tf.float32, -1, 1)
    max_episode_steps = 4

    def __init__(self, weights):
        self._weights = weights

    def reset(self, keys):
        return tf.sign(keys.uniform([1]) - 0.5)

    def observe(self, state):
        return state

    def step(self, state, action, keys):
        misses = [-tf.abs(action - state / 2), -tf.abs(action + state / 2)]
        terms = [tf.ones_like(action), keys.normal([1]), action, -(action**2), action * state]
        reward = tf.reduce_sum(tf.concat([*terms, *misses], axis=1) * self._weights, axis=1)
        return state, reward, tf.zeros_like(reward, tf.bool)


@pytest.fixture(scope="module")
def train():
    weights = tf.Variable(tf.zeros(len(TERMS)))
    agent = partial(
        PPO,
        network=MLP((8,), "tanh"),
        optimizer=Adam(0.02, None, epsilon=1e-7),
        rollout_length=16,
        minibatches=1,
        epochs=8,
        entropy_weight=0,
    )
    settings = {"env": partial(Dial, weights), "agent": agent, "num_envs": 4, "eval_episodes": 30}
    settings |= {"exploration_hold": 1, "hold_until": None, "num_steps": 100_000}

    def reward(**terms):
        weights.assign([float(terms.get(name, 0)) for name in TERMS])

    def run(root="run", steps=STEPS, display=None, at_the_end=None, **terms):
        def change(row):
            if at_the_end and row["step"] >= 0.98 * steps:
                reward(**at_the_end)

        reward(**terms)
        experiment.num_steps = experiment.trainer.plan.num_steps = steps
        experiment.config.values["train_eval.num_steps"] = str(steps)
        display = display or Display()
        display.on_row = change
        experiment.draws_curves = False
        return experiment.run(RunFolder(root), 0, display)

    with GinPlan.open(command_for(settings)) as gin_plan:
        experiment = gin_plan.build(1)
    with contextlib.closing(experiment):
        yield run


def found(summary):
    """The findings' names. Every binding that they advise must be one that gin takes."""
    for finding in summary["findings"]:
        bindings = re.findall(r"\w+\.\w+ = [\w.-]*\w", finding["advice"])
        gin.parse_config(bindings)
        gin.clear_config()
    return [finding["name"] for finding in summary["findings"]]


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ({"follow": 1}, []),  # Both bounds in turn are the best that can be done.
        ({"constant": -1}, ["no_reward"]),
        ({"luck": 1}, ["no_better_than_random"]),
        ({"push": 1}, ["actions_at_bounds"]),
    ],
)
def test_the_findings_follow_the_task(train, terms, names):
    assert found(train(**terms)) == names


def test_an_agent_that_only_avoids_costs_is_no_better_than_doing_nothing(train):
    summary = train(effort=1000)
    assert found(summary)[0] == "no_better_than_idle"
    # Four steps, each with an expected -1000 / 3. The standard error is 60.
    assert summary["random_return"] == pytest.approx(-4000 / 3, abs=200)
    RunFolder("run").summary_path.unlink()
    assert train(effort=1000) == summary


def test_a_run_that_is_too_short_is_still_improving(train):
    assert found(train(steps=192, follow=1)) == ["still_improving"]


def test_a_record_that_no_longer_holds_is_not_offered(train, capsys):
    summary = train(
        steps=4 * STEPS, display=RunDisplay(), aim_with=1, at_the_end={"aim_against": 1}
    )
    assert found(summary)[0] == "no_better_than_random"
    assert "worse_than_best" not in found(summary)
    assert summary["best_eval_return"] > -0.5 > summary["random_return"] > summary["eval_return"]
    screen = capsys.readouterr().out
    assert "random policy" in screen

    assert report.main(["run"]) == 0
    page = RunFolder("run").path.joinpath("report.html").read_text("utf-8")
    for shown in (screen, capsys.readouterr().out, page):
        assert "No better than random" in shown
    assert "A random policy returns" in page


def test_a_poor_policy_that_tries_nothing_else_has_lost_its_entropy():
    agent = partial(PPO, network=MLP(()), initial_std=0.003, rollout_length=16, minibatches=1)
    env = partial(Dial, [float(name == "constant") for name in TERMS])
    summary = train_eval(env, agent, root_dir="run", num_steps=640, num_envs=4, log_every=64)
    assert found(summary) == ["no_reward", "entropy_collapsed"]
    assert "PPO.entropy_weight = 0.06" in summary["findings"][1]["advice"]


def test_values_that_chase_themselves_diverge():
    agent = partial(DQN, network=MLP((16,)), optimizer=Adam(0.05), discount=1, target_every=1)
    settings = {"num_steps": 3_000, "log_every": 100, "replay": Replay(3_000), "eval_episodes": 0}
    summary = train_eval(partial(CartPole, max_episode_steps=5), agent, root_dir="run", **settings)
    assert found(summary) == ["no_reward", "values_diverge"]


@pytest.mark.parametrize(
    ("settings", "steps", "names"),
    [
        ({"eval_episodes": 0}, 100, []),
        ({"eval_episodes": 40}, 60, []),
        ({"eval_episodes": 40, "num_steps": 1_000}, 1_000, ["rows_seen_before"]),
    ],
)
def test_a_table_of_noise_is_not_scored_on_rows_that_are_known_by_heart(settings, steps, names):
    random = np.random.default_rng(0)
    lines = [f"{','.join(map(str, random.normal(size=60)))},{'ab'[i % 2]}" for i in range(100)]
    header = ",".join(f"x{i}" for i in range(60))
    Path("t.csv").write_text("\n".join([f"{header},y", *lines * 3]))
    summary = train_eval(partial(DatasetBandit, "t.csv", "y"), LinUCB, root_dir="run", **settings)
    assert (summary["steps"], found(summary)) == (steps, names)
    assert summary["uniform_regret"] == min(steps, 100) / 2
    assert summary["cumulative_regret"] > 0.75 * summary["uniform_regret"]
    assert summary["suboptimal_arm_rate"] == summary["cumulative_regret"] / min(steps, 100)
    assert names or summary.get("eval_return", 0) < 0.7


class Doors(Dial):
    observation_spec = BoundedTensorSpec([], tf.int32, 0, 3)


DIAL, DIGITS = partial(Dial, ()), partial(DatasetBandit, builtin="digits")


@pytest.mark.parametrize(
    ("finding", "env", "agent", "facts", "said", "unsaid"),
    [
        ("no_better_than_random", DIAL, SAC, {}, "normalize_observations", "learning_rate"),
        ("no_better_than_random", partial(Doors, ()), SAC, {}, "num_steps", "observations"),
        ("no_better_than_random", DIAL, SAC, {"stopped_early": True}, "EarlyStop", "num_steps"),
        (
            "no_better_than_random",
            DIGITS,
            partial(LinTS, alpha=1),
            {"table_rows": 1797},
            "'auto'",
            "num_steps",
        ),
        ("entropy_collapsed", DIAL, partial(SAC, target_entropy=0), {}, "rate", "entropy"),
        ("no_reward", DIAL, PPO, {"random": Score(0, 0, 9, 4)}, "entropy", "hold"),
        ("greedy_is_worse", CartPole, PPO, {}, "GRU", "learning_rate"),
        ("still_improving", CartPole, PPO, {}, "num_steps", "schedule"),
    ],
)
def test_advice_names_only_what_could_help(finding, env, agent, facts, said, unsaid):
    run = Evidence([{"step": 9, "updates": 9, "episodes": 0, "return": None}], **facts)
    setup = Setup(Plan(env, textbook(agent)), 0)
    setup.driver = mock.Mock(**{"learner.first_update.return_value": (1, "")})
    text = advice(finding, setup, run)
    assert said in text
    assert unsaid not in text
    assert "train_eval.num_steps" not in for_stage(text, Stage(5))


class Valve(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        time.sleep(0.002)
        return np.float32([0]), 0.0, True, False, {}


@pytest.mark.parametrize(
    ("actions", "name", "rate", "is_found"),
    [
        (gymnasium.spaces.Box(-1, 1), "PPO", 400, True),
        (gymnasium.spaces.Box(-1, 1), "PPO", 1, False),  # Learning takes longer still.
        (gymnasium.spaces.Box(-1, 1), "CrossQ", 400, False),
        (gymnasium.spaces.Box(-np.inf, np.inf), "PPO", 400, False),
        (gymnasium.spaces.Discrete(2), "PPO", 400, False),
    ],
)
def test_a_slow_simulator_is_pointed_to_the_agent_that_suits_it(actions, name, rate, is_found):
    env = partial(GymFunction, partial(Valve, actions))
    agent = type(name, (Uniform,), {"__post_init__": lambda self: None})
    setup = Setup(Plan(env, agent, num_steps=500), 0)
    setup.driver = mock.Mock(**{"learner.first_update.return_value": (1, "")})
    run = Evidence([{"step": 9, "updates": 0}], steps_per_second=rate)
    note_setting(run, setup, 0, None)
    assert ("slow_simulator" in diagnose(run)) == is_found
    assert "few_steps_gym" in advice("slow_simulator", setup, run)


class Gate(gymnasium.Env):
    """It never ends. Of its three actions, the mask allows the last two."""

    observation_space = gymnasium.spaces.Dict(
        observation=gymnasium.spaces.Discrete(1), action_mask=gymnasium.spaces.MultiBinary(3)
    )
    action_space = gymnasium.spaces.Discrete(3)
    steps, breaks_at = 0, None

    def reset(self, *, seed=None, options=None):
        return {"observation": 0, "action_mask": np.int8([0, 1, 1])}, {}

    def step(self, action):
        Gate.steps += 1
        if Gate.steps == Gate.breaks_at:
            raise RuntimeError("jammed")
        return self.reset()[0], (-1e6, 0.0, 1.0)[action], False, False, {}


@pytest.mark.filterwarnings("ignore:.*had not ended")
def test_the_random_policy_keeps_to_the_mask_is_cut_off_and_cannot_fail_a_run(monkeypatch):
    settings = {"num_steps": 4, "eval_every": None, "eval_episodes": 1, "quiet": True}
    run = partial(train_eval, Gate, Uniform, evaluation=Evaluation(200), **settings)
    summary = run(root_dir="a")
    assert summary["random_return"] == pytest.approx(100, abs=25)
    assert (summary["random_cut_at"], summary["findings"]) == (200, [])
    monkeypatch.setattr(Gate, "breaks_at", Gate.steps + 300)
    with pytest.warns(RunWarning, match="could not be compared.*jammed"):
        assert "random_return" not in run(root_dir="b")
