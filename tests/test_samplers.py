from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import trained
from toy_envs import Forever

import rl_train
from rl_train import Once, Replay, Rounds, Transitions, UserError
from rl_train.envs import GymEnv
from rl_train.errors import RunWarning

HOST = partial(GymEnv, "toy_envs:HostCounter-v0", max_episode_steps=3)


class Auditor(rl_train.Agent):
    """Counts the rows whose extras or end are not those of their own step."""

    statistic_names = ("rows", "wrong")

    def __init__(self, observation_spec, action_spec, sampler=None):
        if sampler:
            self.sampler = sampler

    def initialize(self, keys):
        pass

    def act(self, observation, keys, step, *, explore=False, mask=None):
        action = keys.integers(2)
        return rl_train.Decision(action, extras={"seen": observation, "action": action})

    def update(self, batch, keys, step):
        time = batch.observation[:, 0]
        right = (batch.extras["seen"][:, 0] == time) & (batch.extras["action"] == batch.action)
        right &= batch.ended == (batch.next_observation[:, 0] == 3)
        wrong = tf.reduce_sum(tf.cast(~right, tf.float32))
        return rl_train.Update(time, {"rows": float(time.shape[0]), "wrong": wrong})

    def policy_variables(self):
        return {}


@pytest.mark.parametrize(
    ("env", "sampler", "n_step", "rows"),
    [(Forever, Once(), 1, 24), (Forever, Transitions(5), 2, 120), (HOST, Transitions(5), 1, 120)],
)
def test_a_row_brings_its_extras_and_says_if_its_episode_ended(env, sampler, n_step, rows):
    agent = partial(Auditor, sampler=sampler)
    trainer = trained(env, agent, 12, num_envs=2, replay=Replay(100, n_step))
    saved = trainer.snapshot()
    trainer.initialize(0)
    trainer.restore(saved)
    trainer.driver.run(12)
    totals = trainer.driver.totals()
    assert (totals["statistic/rows"], totals["statistic/wrong"]) == (rows, 0)


def train(sampler, **settings):
    settings = {"root_dir": "run", "num_envs": 2, "eval_episodes": 0, "quiet": True} | settings
    return rl_train.train_eval(Forever, partial(Auditor, sampler=sampler), **settings)


def test_a_run_that_is_shorter_than_a_rollout_is_refused():
    with pytest.raises(UserError, match=r"first update comes after 16.*rollout"):
        train(rl_train.Rollout(8, 1, 1), num_steps=14)
    assert train(rl_train.Rollout(8, 1, 1), num_steps=16)["updates"] == 1


def test_a_warm_up_that_would_take_the_whole_run_ends_halfway():
    warming = partial(train, Transitions(5), rounds=Rounds(4, warmup_steps=100))
    with pytest.warns(RunWarning, match="starts after 20, not 104"):
        assert warming(num_steps=40)["updates"] == 6
    assert warming(num_steps=48)["updates"] == 8
    start = warming(num_steps=40, budget=200, root_dir="longer")
    assert [finding["name"] for finding in start["findings"]] == ["no_update"]


def test_the_sampler_follows_from_the_batch_size_unless_it_is_set():
    def sampler_of(**members):
        return type("Mine", (Auditor,), members)(None, None).sampler

    assert sampler_of() == Once()
    assert sampler_of(batch_size=8) == Transitions(8)
    assert sampler_of(batch_size=8, sampler=Transitions(2)) == Transitions(2)


def test_a_sampler_that_is_something_else_is_refused():
    with pytest.raises(UserError, match=r"Auditor.sampler must be Transitions.*another name"):
        trained(Forever, partial(Auditor, sampler=np.random.default_rng()), 0)


def test_extras_need_a_row_for_each_environment():
    class Scalar(Auditor):
        def act(self, observation, keys, step, **options):
            return rl_train.Decision(keys.integers(2), extras={"step": step})

    with pytest.raises(UserError, match="extras/step must be a tensor with a row for each"):
        trained(Forever, Scalar, 0)
