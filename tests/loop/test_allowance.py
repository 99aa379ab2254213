"""What a run costs on a simulator that counts its own steps and copies."""

import collections
import weakref
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from harness import rows, without_timings

from rl_train import Decision, EarlyStopping, Workers, run_experiment, train_eval
from rl_train.agents import Uniform
from rl_train.loop.allowance import SCORE, Allowance

pytestmark = pytest.mark.filterwarnings("ignore::rl_train.errors.RunWarning")

meter = collections.Counter()
alive = weakref.WeakSet()


@pytest.fixture(autouse=True)
def new_meter():
    meter.clear()
    alive.clear()


class Plant(gymnasium.Env):
    """An episode has `length` steps, or 1 more for each action 1 up to `grows_to`."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=100, grows_to=0, noise=0.0):
        self.length, self.grows_to, self.noise = length, grows_to, noise
        alive.add(self)
        meter["open"] += 1
        meter["most"] = max(meter["most"], meter["open"])
        meter["most in memory"] = max(meter["most in memory"], len(alive))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.end = 0, self.length
        return 0, {}

    def step(self, action):
        meter["steps"] += 1
        self.time += 1
        self.end += action and self.end < self.grows_to
        return 0, action + self.noise * self.np_random.normal(), self.time >= self.end, False, {}

    def close(self):
        meter["open"] -= 1


class Scripted(Uniform):
    """It explores with 0, and its greedy action is 1 from step `good[0]` to `good[1]`."""

    good = (0, 10**9)

    def act(self, observation, keys, step, *, explore=False, mask=None):
        is_good = (step >= self.good[0]) & (step < self.good[1]) & (not explore)
        return Decision(tf.fill(tf.shape(observation)[:1], tf.cast(is_good, tf.int32)))


def scripted(*good):
    return type("Scripted", (Scripted,), {"good": good})


def train(env=Plant, agent=Uniform, root_dir="run", **settings):
    return train_eval(env, agent, root_dir=root_dir, quiet=True, **{"num_steps": 4_000} | settings)


def test_more_episodes_are_begun_only_if_they_fit():
    allowance = Allowance(1_000, SCORE)
    assert allowance.next_group([], 20, cut=100) == 10
    assert allowance.next_group([], 20, cut=5_000) == 1
    assert allowance.next_group([10] * 4, 20, cut=5_000) == 4
    assert allowance.next_group([700] * 4, 20, cut=700) == 1
    assert allowance.next_group([700] * 5, 20, cut=700) == 0
    assert allowance.next_group([1_500] * 2, 20, cut=1_500) == 0
    assert allowance._replace(room=5_000).next_group([10], 20, cut=5_000) == 0


@pytest.mark.parametrize(
    ("task", "settings", "share", "cut"),
    [
        ({"length": 1}, {}, 0.2, False),
        ({"length": 30}, {"num_envs": 4}, 0.2, False),
        ({"length": 300}, {"num_steps": 200}, 1, True),
        ({"length": 900}, {}, 1, False),
        ({"length": 10**9}, {}, 1, True),
        ({"length": 5, "grows_to": 10**9}, {"agent": scripted(1_000, 10**9)}, 1, True),
        ({"length": 5, "grows_to": 10**9}, {"baseline": lambda observation: 1}, 1, False),
    ],
)
def test_the_defaults_spend_less_than_training_and_no_more_copies(task, settings, share, cut):
    summary = train(env_kwargs=task, **settings)
    assert summary["steps"] < meter["steps"] <= (1 + share) * summary["steps"]
    assert summary["simulator_steps"] == meter["steps"]
    assert meter["most"] == meter["most in memory"] == settings.get("num_envs", 1)
    assert meter["open"] == 0
    assert ("eval_cut_at" in summary) == cut
    assert ("baseline_return" in summary) == ("baseline" in settings)


def test_what_the_user_sets_is_obeyed():
    seen = []
    train(eval_every=500, on_evaluation=seen.append)
    assert [row["step"] for row in seen] == [*range(500, 4_001, 500)]
    before = meter["steps"]
    summary = train(root_dir="other", eval_episodes=7, eval_every=None, num_steps=100)
    # Training, the probe, the evaluation and the random policy.
    assert meter["steps"] - before == summary["simulator_steps"] == 100 + 16 + 700 + 700


def test_a_policy_that_collapses_is_not_the_one_handed_over():
    summary = train(agent=scripted(1_000, 3_500), env_kwargs={"length": 40, "noise": 1})
    assert 1_000 <= summary["recommended_step"] < 3_500
    assert summary["eval_episodes"] >= 5
    assert summary["eval_return"] == pytest.approx(40, abs=8)
    assert meter["steps"] < 1.35 * 4_000


def test_a_score_of_few_episodes_does_not_stop_a_run():
    # With this seed, the first episode returns 145, and the first five 90 on average.
    settings = {"early_stopping": EarlyStopping(target=120), "seed": 4}
    summary = train(agent=Scripted, env_kwargs={"noise": 3}, **settings)
    counts = {row["eval_episodes"] for row in rows("run") if "eval_return" in row}
    assert "stopped_early" not in summary
    assert counts == {5}


def test_a_restart_chooses_alike_and_every_step_is_counted():
    def fail(row):
        if row["step"] == 2_640:
            raise KeyError

    run = partial(train, env_kwargs={"length": 17, "grows_to": 60, "noise": 1}, num_envs=2)
    whole = run(root_dir="whole", workers=Workers(2))
    meter.clear()
    with pytest.raises(KeyError):
        run(on_row=fail)
    assert without_timings(summary := run()) == without_timings(whole)
    assert rows("run") == rows("whole")
    assert summary["simulator_steps"] == meter["steps"]
    assert run(num_steps=5_000)["simulator_steps"] == meter["steps"]
    run(root_dir="blind", eval_episodes=0)
    assert [row["return"] for row in rows("blind")] == [row["return"] for row in rows("whole")]


def test_the_summarys_episodes_can_be_played_again():
    summary = train("CartPole-v1", num_steps=2_000)
    assert 1 < summary["eval_episodes"] < 20
    again = run_experiment(root_dir="run", mode="eval", quiet=True)
    assert again["eval_return"] == summary["eval_return"]


class Ladder(Plant):
    """Moves up a level after a perfect episode, which the probe's random actions never play."""

    def __init__(self, wins_with):
        super().__init__(length=20)
        self.level, self.wins_with = 0, wins_with

    def reset(self, **options):
        self.wins = 0
        return super().reset(**options)

    def step(self, action):
        self.wins += action == self.wins_with
        self.level += self.wins == 20
        return 0, self.level, *super().step(action)[2:]


@pytest.mark.parametrize(("wins_with", "copies"), [(1, 1), (0, 2)])
def test_evaluation_neither_feeds_nor_meets_a_curriculum(wins_with, copies):
    run = partial(train, Ladder, Scripted, env_kwargs={"wins_with": wins_with}, num_steps=1_500)
    summary = run()
    assert (meter["most"], meter["open"]) == (copies, 0)
    assert summary["simulator_steps"] == meter["steps"]
    run(root_dir="blind", eval_episodes=0)
    assert [row["return"] for row in rows("run")] == [row["return"] for row in rows("blind")]
    assert wins_with or not np.any([row.get("eval_return", 0) for row in rows("run")])
