"""Huge penalties beside small rewards."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import trained

from rl_train import MLP, Adam, Keys, Rounds, TensorEnv, specs
from rl_train.agents import DQN, PPO, SAC
from rl_train.components.penalties import PenaltyCap
from rl_train.storage import migrations

NETWORK, RATE = MLP((16,)), Adam(0.01, 0.5)
QUICK_PPO = partial(
    PPO, rollout_length=16, epochs=4, minibatches=2, optimizer=RATE, network=NETWORK
)
QUICK_DQN = partial(DQN, normalize_values=True, optimizer=RATE, network=NETWORK)


class Rules(TensorEnv):
    """The action that matches the observation's sign pays 1. Action 2 costs a million with chance
    `risk`, and otherwise pays 2.
    """

    observation_spec = tf.TensorSpec([1])
    action_spec = specs.discrete_spec(3)

    def __init__(self, risk=1.0):
        self.risk = risk

    def reset(self, keys):
        return tf.sign(keys.uniform([1], -1.0, 1.0))

    def observe(self, state):
        return state

    def step(self, state, action, keys):
        pay = tf.cast(action == tf.cast(state[:, 0] > 0, action.dtype), tf.float32)
        reward = tf.where(action == 2, tf.where(keys.uniform() < self.risk, -1e6, 2.0), pay)
        return state, reward, tf.ones_like(reward, tf.bool)


class Cliff(Rules):
    action_spec = specs.BoundedTensorSpec([1], tf.float32, -1, 1)

    def step(self, state, action, keys):
        pay = 1 - tf.abs(action - 0.3 * state + 0.3)[:, 0]
        return state, tf.where(action[:, 0] > 0.9, -1e6, pay), tf.ones_like(pay, tf.bool)


def greedy_actions(agent):
    return agent.act(tf.constant([[-1.0], [1.0]]), Keys(0), np.int64(0)).action.numpy().ravel()


def shown(cap, rewards, is_preferred=False):
    rewards = tf.constant(rewards, tf.float64)
    cap.add(rewards, lambda: tf.fill(rewards.shape, is_preferred))
    return cap(rewards).numpy().tolist()


def test_the_cap_rises_only_for_a_preferred_action_and_after_time_to_learn():
    cap, rewards = PenaltyCap(), [0, 3, -1, -900, -1e6]
    cap.initialize()
    assert shown(cap, rewards, is_preferred=True) == [0, 3, -1, -900, -30]
    cap.variables["updates"].assign(100)
    assert shown(cap, rewards)[-1] == -30
    assert shown(cap, rewards, is_preferred=True)[-1] == -120
    assert shown(cap, rewards, is_preferred=True)[-1] == -120
    for _ in range(8):
        cap.variables["updates"].assign(100)
        last = shown(cap, rewards, is_preferred=True)
    assert last == rewards


@pytest.mark.parametrize("rewards", [[0, 0, -1e6], [-1, -1, -100], [1e5, -1, -1e6]])
def test_a_penalty_that_hides_nothing_is_left_alone(rewards):
    cap = PenaltyCap()
    cap.initialize()
    assert shown(cap, rewards) == rewards


@pytest.mark.parametrize("agent", [QUICK_PPO, QUICK_DQN])
def test_small_rewards_are_learned_beside_a_huge_penalty(agent):
    assert greedy_actions(trained(Rules, agent, 2_048, num_envs=8).agent).tolist() == [0, 1]


def test_sac_learns_small_rewards_beside_a_huge_penalty():
    settings = {"actor": NETWORK, "critic": NETWORK, "batch_size": 64, "random_steps": 200}
    sac = partial(SAC, **settings, optimizer=RATE, normalize_values=True, initial_temperature=0.1)
    agent = trained(Cliff, sac, 1_500, rounds=Rounds(warmup_steps=200)).agent
    np.testing.assert_allclose(greedy_actions(agent), [-0.6, 0], atol=0.2)


def test_a_risk_that_pays_only_at_the_first_cap_is_not_taken():
    agent = trained(partial(Rules, 0.02), QUICK_PPO, 32_768, num_envs=32).agent
    assert 2 not in greedy_actions(agent)


def test_ppo_forgets_the_scale_of_penalties_that_it_no_longer_meets():
    trainer = trained(partial(Rules, 0.0), QUICK_PPO, 0, num_envs=8)
    trainer.agent._returns.restart(-1e5, 1e12)
    trainer.driver.run(128)
    assert trainer.agent._returns.variance() < 10


def test_a_checkpoint_from_before_the_cap_goes_on_without_one():
    trainer = trained(Rules, QUICK_DQN, 0)
    parts = trainer.snapshot()
    parts["learner"] = {k: v for k, v in parts["learner"].items() if "penalties" not in k}
    trainer.restore(migrations.checkpoint_parts(parts, 1, trainer.agent.learner_variables()))
    assert shown(trainer.agent.penalties, [1, -1e6]) == [1, -1e6]
