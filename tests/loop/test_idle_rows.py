"""Rows that sit steps out teach nothing and count for nothing."""

import numpy as np
import pytest
import tensorflow as tf
from harness import batch_of, built, row_keys

import rl_train
from rl_train import Keys, Priorities, Replay
from rl_train.agents import DQN, PPO
from rl_train.interfaces import Env
from rl_train.loop.driver import HostDriver
from rl_train.loop.settings import Plan

pytestmark = pytest.mark.usefixtures("without_compiling")


class Levers(Env):
    observation_spec = tf.TensorSpec([1], tf.float32)
    action_spec = rl_train.discrete_spec(2)


class HalfIdle(rl_train.VectorEnv):
    """Row 0 goes on for ever, and earns 1 a step. Row 1 plays two steps that earn 10, and then sits
    two out, in which all that it gives is NaN. Each sees the time, and row 1 sees 100 more.
    """

    single_env, has_idle_rows = Levers(), True

    def initialize(self, seed):
        self.time = 0

    @property
    def observation(self):
        return np.float32([[self.time], [self.time + 100]])

    @property
    def stand_ins(self):
        return np.int32([0, self.time % 4 < 2])

    def step(self, actions):
        before, junk = self.observation, np.where(self.stand_ins == [0, 1], 0, np.nan)
        self.time += 1
        after, ended = (
            np.float32(self.observation + junk[:, None]),
            np.array([False, self.time % 4 == 2]),
        )
        return rl_train.Transition(
            before, actions, np.add(junk, [1, 10]), after, ended, ended & False
        )

    snapshot = restore = None


def driven(agent_class, steps, settings=None, **plan):
    agent = built(agent_class, Levers.observation_spec, Levers.action_spec, **settings or {})
    driver = HostDriver(HalfIdle(), agent, Plan(Levers, agent_class, num_envs=2, **plan))
    driver.initialize(0)
    driver.run(steps)
    driver.metrics.faults.check()
    return driver


@pytest.mark.parametrize("priorities", [None, Priorities()])
def test_a_replay_draws_only_real_steps_and_their_own_windows(priorities):
    rounds = rl_train.Rounds(warmup_steps=100)
    driver = driven(DQN, 16, {"discount": 1.0}, replay=Replay(16, 3, priorities), rounds=rounds)
    totals = driver.totals()
    assert (totals["episodes"], totals["return"], totals["episode_steps"]) == (2, 40, 4)
    batch = driver.replay.sample(600, Keys(0), np.int64(16))
    assert batch.weight.numpy().all()
    drawn = set(zip(batch.observation.numpy()[:, 0], batch.reward.numpy(), strict=True))
    of_row_1 = {(100, 20), (101, 10), (104, 20), (105, 10)}
    assert drawn == {(time, min(3, 8 - time)) for time in range(8)} | of_row_1


def test_a_rollout_gives_idle_rows_no_weight_and_no_successor():
    settings = {"rollout_length": 4, "epochs": 1, "minibatches": 1}
    rollout = driven(PPO, 8, settings).replay.by_environment()
    np.testing.assert_allclose(rollout.weight * 6 / 8, [[1, 1, 1, 1], [1, 1, 0, 0]], 1e-6)
    np.testing.assert_array_equal(rollout.ended, [[0, 0, 0, 0], [0, 1, 1, 1]])


def test_ppo_learns_nothing_from_a_row_without_weight():
    agent = built(PPO, Levers.observation_spec, Levers.action_spec, entropy_weight=0.1)

    def gradients(other):
        batch = batch_of([[1.0], [other]], [0, 1], [0, 0], weight=[2, 0])
        extras = dict.fromkeys(["advantage", "return"], tf.constant([1.0, other]))
        extras |= dict.fromkeys(["entropy_weight", "explained_variance"], tf.ones(2))
        extras |= {"choice": batch.action, "log_probability": tf.fill([2], -0.7)}
        batch = rl_train.Batch(**vars(batch) | {"extras": extras})
        return np.hstack([np.ravel(g) for g in agent.gradients(batch, row_keys(2))[0].values()])

    assert gradients(2.0).any()
    np.testing.assert_array_equal(gradients(2.0), gradients(-3.0))
