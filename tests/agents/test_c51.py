from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import batch_of, built, row_keys, trained
from tf_agents.agents.categorical_dqn.categorical_dqn_agent import project_distribution
from toy_envs import Delayed

from rl_train import MLP, Adam, Linear, UserError, specs
from rl_train.agents import C51
from rl_train.agents.c51 import project

AUTO = {"min_return": "auto", "max_return": "auto"}


@pytest.mark.parametrize(("low", "high", "atoms"), [(-10, 10, 51), (0, 100, 7)])
def test_the_projection_agrees_with_tf_agents(low, high, atoms):
    random = np.random.default_rng(0)
    support = np.linspace(low, high, atoms, dtype=np.float32)
    discounts = random.choice([0, 0.9, 1], (64, 1))
    rewards = random.normal(0, high / 2, (64, 1)) * random.integers(2, size=(64, 1))
    returns = tf.constant(rewards + discounts * support, tf.float32)
    masses = tf.constant(random.dirichlet(np.ones(atoms), 64), tf.float32)
    ours = project(returns, masses, support)
    theirs = project_distribution(returns, masses, tf.constant(support))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(np.sum(ours, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("double", "target"),
    # The returns are 0.5 and 1. The target network prefers action 1, and the online one action 0.
    [(False, [0.05, 0.95, 0]), (True, [0.4, 0.6, 0])],
)
def test_hand_computed_loss(double, target):
    settings = {"network": MLP(()), "num_atoms": 3, "min_return": 0, "max_return": 2}
    agent = built(C51, tf.TensorSpec([1]), specs.discrete_spec(2), double=double, **settings)
    online = np.array([[0.2, 0.3, 0.5], [0.6, 0.2, 0.2]])
    later = np.array([[0.8, 0.2, 1e-30], [0.1, 0.9, 1e-30]])
    for network, masses in ((agent._online, online), (agent._target.network, later)):
        network.variables["output/bias"].assign(np.log(masses).ravel())
    batch = batch_of(np.zeros((1, 1), np.float32), [0], [0.5], discount=0.5, weight=2)
    _, update = agent.gradients(batch, row_keys(1))
    cross_entropy = -np.dot(target, np.log(online[0]))
    assert update.statistics["loss"].numpy() == pytest.approx(2 * cross_entropy)
    assert update.statistics["q_value"].numpy() == pytest.approx(1.3)
    entropy = -np.dot(target[:2], np.log(target[:2]))
    np.testing.assert_allclose(update.errors, [cross_entropy - entropy], rtol=1e-5)


def test_learns_the_value_of_a_delayed_reward():
    agent = partial(C51, epsilon=1.0, target_every=50, optimizer=Adam(Linear(0.01, 0.0, 2000)))
    agent = partial(agent, discount=0.9, min_return=0, max_return=2, num_atoms=9, dueling=True)
    values = trained(Delayed, agent, 2000).agent.scores(tf.constant([0, 1]))
    np.testing.assert_allclose(values, [[0.5, 0.9], [1, 1]], atol=0.02)


class Scaled(Delayed):
    def __init__(self, unit):
        self.unit = unit

    def step(self, state, action, keys):
        state, reward, terminated = super().step(state, action, keys)
        return state, self.unit * reward, terminated


def test_it_finds_its_support_in_any_units():
    agent = partial(C51, epsilon=1.0, target_every=50, optimizer=Adam(Linear(0.01, 0.0, 2000)))
    agent = partial(agent, discount=0.9, num_atoms=9, dueling=True, **AUTO)
    small, large = (
        trained(partial(Scaled, unit), agent, 2000).agent.scores(tf.constant([0, 1])) / unit
        for unit in (2.0**-20, 2.0**12)
    )
    np.testing.assert_allclose(small, [[0.5, 0.9], [1, 1]], atol=0.02)
    np.testing.assert_array_equal(small, large)


@pytest.mark.parametrize(
    ("bound", "first", "second"),
    [
        ({}, [20, 50], [20, 75]),
        ({"min_return": 0}, [0, 50], [0, 75]),
        ({"max_return": -5}, [-5, -5], [-5, -5]),
    ],
)
def test_a_free_end_holds_the_targets_and_grows_once_for_each_copy(bound, first, second):
    settings = {"network": MLP(()), "num_atoms": 3, "target_every": 10} | AUTO | bound
    agent = built(C51, tf.TensorSpec([1]), specs.discrete_spec(2), **settings)
    batch = batch_of(np.zeros((2, 1), np.float32), [0, 1], [20.0, 50.0], discount=0.5)
    for step, ends in [(1, first), (2, first), (10, first), (11, second), (12, second)]:
        agent.apply(agent.gradients(batch, row_keys(2))[0], tf.constant(step, tf.int64))
        assert list(agent.policy_variables()["return_range"].numpy()) == ends


def test_a_warm_start_from_a_fixed_support_keeps_its_values():
    spec = tf.TensorSpec([1]), specs.discrete_spec(2)
    fixed, free = built(C51, *spec, min_return=3, max_return=7), built(C51, *spec, **AUTO)
    source = fixed.policy_variables() | fixed.learner_variables()
    specs.assign(free.policy_variables(), {name: source[name] for name in free.policy_variables()})
    free.after_warm_start()
    np.testing.assert_allclose(free.scores(tf.ones([1, 1])), fixed.scores(tf.ones([1, 1])), 1e-5)
    assert list(free.learner_variables()["target/return_range"].numpy()) == [3, 7]


def test_an_empty_range_of_returns_is_refused():
    with pytest.raises(UserError, match="min_return must be below"):
        C51(tf.TensorSpec([1]), specs.discrete_spec(2), min_return=1, max_return=1)
