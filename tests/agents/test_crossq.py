import math
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import STEP, batch_of, built, row_keys, trained
from toy_envs import ContinuousForever, Target

from rl_train import MLP, Adam, Keys, Linear, UserError, specs
from rl_train.agents import CrossQ
from rl_train.agents.crossq import symlog
from rl_train.components.networks.batch_norm import BatchNormalized
from rl_train.components.schedules import with_budget
from rl_train.envs import CartPole
from rl_train.interfaces import Transition
from rl_train.loop.settings import Rounds

OBSERVATION = tf.TensorSpec([1])
SMALL = partial(CrossQ, actor=MLP((32,)), critic=MLP((32, 32)), batch_size=64, random_steps=200)


def summing_network():
    """relu of its one input, once normalised."""
    network = BatchNormalized(MLP((1,))).build(OBSERVATION, 1)
    network.initialize(Keys(0))
    for name, variable in network.variables.items():
        if name.endswith(("kernel", "bias")):
            variable.assign(tf.fill(variable.shape, 2.0 * name.endswith("kernel")))
    return network


def test_a_batch_is_normalised_by_its_own_moments_and_a_call_by_the_running_ones():
    network = summing_network()
    outputs, moments = network.on_batch(tf.constant([[1.0], [5.0]]))
    np.testing.assert_allclose(outputs, [[0], [2]], atol=1e-5)
    np.testing.assert_allclose(moments, [[[6], [16]]])
    assert float(network(tf.constant([[3.0]]))[0, 0]) == pytest.approx(12, rel=1e-4)

    network.after_step(moments)
    # The hidden weight is now 1, and the moments are a hundredth of the way from 0 and 1.
    expected = 2 * (3 - 0.06) / math.sqrt(1.15)
    assert float(network(tf.constant([[3.0]]))[0, 0]) == pytest.approx(expected, rel=1e-4)


def test_both_steps_share_their_moments_and_the_gradient_flows_through_them():
    agent = built(SMALL, OBSERVATION, ContinuousForever.action_spec)
    now, then = (tf.random.stateless_normal([8, 1], [0, seed]) for seed in (1, 2))
    action = tf.zeros([8, 1])
    with tf.GradientTape() as tape:
        tape.watch(then)
        values, next_values, _ = agent._assess((now, action), (then, action))
        loss = tf.reduce_sum(values)
    assert np.abs(tape.gradient(loss, then)).max() > 1e-3
    swapped = agent._assess((then, action), (now, action))
    np.testing.assert_allclose(swapped[:2], [next_values, values], atol=1e-5)


def test_the_actor_learns_from_every_third_row_at_half_the_usual_entropy():
    spec = specs.BoundedTensorSpec([4], tf.float32, -1, 1)
    agent = built(SMALL, OBSERVATION, spec, normalize_values=False)

    def statistics(weight):
        batch = batch_of(np.float32([[0], [1], [2]]), np.zeros((3, 4), "f"), [1] * 3, weight=weight)
        return agent.gradients(batch, row_keys(3))[1].statistics

    first, others = statistics([1, 0, 0]), statistics([0, 1, 1])
    assert (others["actor_loss"], others["critic_loss"] > 0) == (0, True)
    expected = -math.log(0.2) * (-first["entropy"] - 2)
    assert float(first["temperature_loss"]) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize(("believed", "future"), [(1e9, 30), (-1e9, -20)])
def test_no_target_is_beyond_what_the_rewards_allow(believed, future):
    spec, zero = ContinuousForever.action_spec, tf.zeros([2, 1])
    agent = built(SMALL, OBSERVATION, spec, normalize_values=False, discount=0.9)
    agent.observe(Transition(zero, zero, tf.constant([3, -2], tf.float64), zero, 0, 0), STEP)
    agent._assess = lambda now, then: (0 * agent._critics(now), tf.fill([2, 2], believed), ())
    update = agent.gradients(batch_of(zero, zero, [1, 1], discount=0.9), row_keys(2))[1]
    np.testing.assert_allclose(update.errors, [abs(1 + 0.9 * future)] * 2, rtol=1e-5)


def test_symlog_is_odd_and_near_the_identity_at_0():
    values = symlog(tf.constant([-math.e + 1, 0, 0.01, 1e6]))
    np.testing.assert_allclose(values, [-1, 0, 0.01, math.log(1e6)], rtol=1e-2)


@pytest.mark.parametrize(
    ("budget", "each"), [(1_000, 4), (25_000, 4), (50_000, 2), (100_000, 1), (1_000_000, 1)]
)
def test_a_shorter_budget_spends_more_updates_on_each_step(budget, each):
    defaults = CrossQ.loop_defaults
    with with_budget(budget):
        rounds = Rounds(defaults["Rounds.steps"](), defaults["Rounds.updates"])
        assert rounds.updates_due(tf.constant(400, tf.int64)) == 400 * each


def test_it_finds_the_best_action_within_uneven_bounds():
    agent = trained(Target, partial(SMALL, optimizer=Adam(Linear(0.01, 0.0, 2000))), 2000).agent
    action = agent.act(tf.fill([1, 1], 0.5), row_keys(1), STEP).action[0]
    np.testing.assert_allclose((action - [7, -0.5]) / [4, 1], 0, atol=0.1)


def test_another_kind_of_critic_is_one_normalised_layer():
    network = BatchNormalized(MLP((3, 3), layer_norm=True)).build(OBSERVATION, 1)
    network.initialize(Keys(0))
    outputs, moments = network.on_batch(tf.constant([[1.0], [5.0]]))
    network.after_step(moments)
    assert (outputs.shape, [each.shape for each in moments]) == ((2, 1), [(2, 256)])
    assert network.variables["hidden/0/hidden/1/kernel"].shape == (3, 3)


def test_discrete_actions_are_refused():
    with pytest.raises(UserError, match=r"CrossQ.*Use DQN"):
        trained(CartPole, CrossQ, 0)
