from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import STEP, batch_of, built, row_keys, trained
from tf_agents import trajectories
from tf_agents.agents.dqn import dqn_agent
from tf_agents.networks.q_network import QNetwork
from tf_agents.utils import common
from toy_envs import Delayed, Forever

from rl_train import MLP, Adam, Keys, Ladder, Linear, UserError, specs
from rl_train.agents import DQN
from rl_train.envs import Pendulum

ONE = np.ones((2, 1), np.float32)


def tabular(online, target=None, **settings):
    """An agent whose Q-values for the observation [1] are the given ones."""
    agent = built(
        DQN, tf.TensorSpec([1]), specs.discrete_spec(len(online)), network=MLP(()), **settings
    )
    variables = agent.policy_variables() | agent.learner_variables()
    for name, values in (("q", online), ("target/q", target or online)):
        variables[f"{name}/output/kernel"].assign([values])
        variables[f"{name}/output/bias"].assign(np.zeros(len(values)))
    return agent


@pytest.mark.parametrize(
    ("settings", "errors", "loss"),
    [
        # Row 0: 1 + 0.5 * max(10, 4) - 1. Row 1 has terminated: 2.5 - 2, at weight 2.
        ({}, [5, 0.5], (4.5 + 2 * 0.125) / 2),
        ({"loss": "squared"}, [5, 0.5], (25 + 2 * 0.25) / 2),
        # The online network prefers action 1, which the target values at 4, not 10.
        ({"double": True}, [2, 0.5], (1.5 + 2 * 0.125) / 2),
    ],
)
def test_hand_computed_loss(settings, errors, loss):
    batch = batch_of(ONE, [0, 1], [1, 2.5], discount=[0.5, 0], weight=[1, 2])
    _, update = tabular([1, 2], [10, 4], **settings).gradients(batch, Keys(0))
    np.testing.assert_allclose(update.errors, errors)
    assert update.statistics["loss"].numpy() == pytest.approx(loss)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("loss", ["huber", "squared"])
def test_loss_and_gradients_agree_with_tf_agents(double, loss):
    observation_spec, action_spec = tf.TensorSpec([3]), specs.discrete_spec(4)
    ours = built(DQN, observation_spec, action_spec, network=MLP((8,)), double=double, loss=loss)
    ours._target.network.initialize(Keys(1))
    theirs = (dqn_agent.DdqnAgent if double else dqn_agent.DqnAgent)(
        trajectories.time_step_spec(observation_spec),
        action_spec,
        QNetwork(observation_spec, action_spec, fc_layer_params=(8,)),
        tf_keras.optimizers.Adam(),
        td_errors_loss_fn=getattr(common, f"element_wise_{loss}_loss"),
    )
    names = ["hidden/0/kernel", "hidden/0/bias", "output/kernel", "output/bias"]
    for source, copy in (
        (ours._online, theirs._q_network),
        (ours._target.network, theirs._target_q_network),
    ):
        specs.assign(list(copy.variables), [source.variables[name] for name in names])

    random = np.random.default_rng(0)
    observations = random.normal(0, 3, (32, 2, 3)).astype(np.float32)
    actions = random.integers(4, size=(32, 2), dtype=np.int32)
    rewards = random.normal(size=(32, 2)).astype(np.float32)
    alive = random.integers(2, size=(32, 2)).astype(np.float32)
    middle = np.full((32, 2), trajectories.StepType.MID)
    experience = trajectories.Trajectory(middle, observations, actions, (), middle, rewards, alive)
    with tf.GradientTape() as tape:
        expected = theirs.loss(tf.nest.map_structure(tf.constant, experience), gamma=0.9).loss

    batch = batch_of(
        observations[:, 0], actions[:, 0], rewards[:, 0], observations[:, 1], 0.9 * alive[:, 0]
    )
    gradients, update = ours.gradients(batch, Keys(0))
    assert update.statistics["loss"].numpy() == pytest.approx(expected.numpy(), rel=1e-5)
    for name, gradient in zip(
        names, tape.gradient(expected, theirs._q_network.variables), strict=True
    ):
        np.testing.assert_allclose(gradients[name], gradient, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"target_every": 2}, [8, 0, 0]), ({"target_every": 1, "target_rate": 0.5}, [4, 2, 1])],
)
def test_hard_and_soft_targets(settings, expected):
    agent = tabular([0, 0], [8, 8], **settings)
    still = {name: tf.zeros_like(value) for name, value in agent._online.variables.items()}
    for step, value in enumerate(expected, start=1):
        agent.apply(still, np.int64(step))
        assert agent._target(ONE)[0, 0] == value


@pytest.mark.parametrize(
    ("mask", "probabilities"),
    [(None, [0.04, 0.84, 0.04, 0.04, 0.04]), ([1, 0, 0, 1, 0], [0.1, 0, 0, 0.9, 0])],
)
def test_the_probability_is_the_actions_total_and_matches_its_frequency(mask, probabilities):
    agent, size = tabular([0, 9, 1, 2, 1], epsilon=Linear(0.4, 0.0, 100)), 20_000
    mask = mask and np.tile(np.array(mask, bool), (size, 1))
    decision = agent.act(tf.ones([size, 1]), row_keys(size), np.int64(50), explore=True, mask=mask)
    np.testing.assert_allclose(
        decision.probability, np.take(probabilities, decision.action), rtol=1e-6
    )
    frequencies = np.bincount(decision.action, minlength=5) / size
    np.testing.assert_allclose(frequencies, probabilities, atol=0.008)


def test_a_dueling_head_adds_centred_advantages_to_the_value():
    agent = built(DQN, tf.TensorSpec([1]), specs.discrete_spec(2), network=MLP(()), dueling=True)
    agent.policy_variables()["q/output/bias"].assign([10, 1, 5])
    np.testing.assert_allclose(agent.scores(0 * ONE), [[8, 12]] * 2)


def test_a_ladder_gives_each_environment_its_own_rate():
    agent = tabular([0, 9], epsilon=Ladder(0.8, 0.2))
    decision = agent.act(tf.ones([3, 1]), row_keys(3), STEP, explore=True)
    halves = np.array([0.4, 0.2, 0.1])
    expected = np.where(decision.action == 1, 1 - halves, halves)
    np.testing.assert_allclose(decision.probability, expected, rtol=1e-6)


def test_acting_is_greedy_unless_asked():
    decision = tabular([0, 9, 1], epsilon=1.0).act(tf.ones([50, 1]), row_keys(50), STEP)
    np.testing.assert_array_equal(decision.action, 1)


LEARNER = partial(DQN, epsilon=1.0, target_every=50, optimizer=Adam(Linear(0.01, 0.0, 3000)))


@pytest.mark.parametrize("double", [False, True])
def test_learns_the_value_of_a_delayed_reward(double):
    agent = trained(Delayed, partial(LEARNER, discount=0.9, double=double), 3000).agent
    np.testing.assert_allclose(agent._online(tf.constant([0, 1])), [[0.5, 0.9], [1, 1]], atol=0.01)


@pytest.mark.parametrize(("terminates", "value"), [(False, 5), (True, 1)])
def test_a_time_limit_does_not_lower_the_learned_value(terminates, value):
    env = partial(Forever, length=1, terminates=terminates, shows_time=False)
    agent = trained(env, partial(LEARNER, discount=0.8), 3000).agent
    np.testing.assert_allclose(agent._online(0 * ONE), value, atol=0.02)


def test_continuous_actions_are_refused_with_an_agent_that_fits():
    with pytest.raises(UserError, match="Use SAC"):
        trained(Pendulum, DQN, 0)


def test_a_subclass_that_overrides_scores_acts_and_learns_by_them():
    class Biased(DQN):
        def scores(self, observation, dtype=None):
            return 0 * super().scores(observation, dtype) + [0.0, 7.0]

    agent = built(Biased, tf.TensorSpec([1]), specs.discrete_spec(2))
    assert agent.act(tf.ones([1, 1]), Keys(0), np.int64(0)).action.numpy() == [1]
    _, update = agent.gradients(batch_of([[1.0]], [1], [10.0]), Keys(0))
    assert update.errors.numpy() == [3]
