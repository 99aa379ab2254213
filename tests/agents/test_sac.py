import math
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from harness import STEP, batch_of, built, row_keys, trained
from scipy import stats
from tf_agents import trajectories
from tf_agents.agents.sac.sac_agent import SacAgent
from tf_agents.networks.network import Network
from toy_envs import ContinuousForever, Target

from rl_train import MLP, Adam, Keys, Linear, UserError, specs
from rl_train.agents import SAC
from rl_train.components import SquashedGaussian
from rl_train.envs import CartPole

OBSERVATION = tf.TensorSpec([1])


def constant_agent(action_spec, biases, **settings):
    """An agent whose networks put out their biases whatever they see."""
    agent = built(SAC, OBSERVATION, action_spec, actor=MLP(()), critic=MLP(()), **settings)
    variables = agent.policy_variables() | agent.learner_variables()
    for name, bias in biases.items():
        specs.clear(variables[f"{name}/output/kernel"])
        variables[f"{name}/output/bias"].assign(bias)
    return agent


def test_the_log_density_is_that_of_the_change_of_variables_and_survives_saturation():
    mean, log_std = tf.constant([[0.3], [30.0]]), tf.math.log([[0.5], [1.0]])
    action, log_density = SquashedGaussian(tf.concat([mean, log_std], 1)).sample(
        tf.constant([[1.0], [0.0]])
    )
    assert action[0, 0].numpy() == pytest.approx(math.tanh(0.8))
    expected = [
        stats.norm(0.3, 0.5).logpdf(0.8) - math.log(1 - math.tanh(0.8) ** 2),
        stats.norm.logpdf(0) + 60 - math.log(4),
    ]
    np.testing.assert_allclose(log_density, expected, rtol=1e-5)


def test_hand_computed_losses():
    critics = {"critic/0": [1], "critic/1": [2], "target/critic/0": [10], "target/critic/1": [6]}
    spec = ContinuousForever.action_spec
    agent = constant_agent(spec, {"actor": [0, 0], **critics}, initial_temperature=0.5)
    noise = row_keys(1).normal([2]).numpy()[0]
    next_log_density, log_density = stats.norm.logpdf(noise) - np.log(1 - np.tanh(noise) ** 2)
    zero = np.zeros((1, 1), np.float32)
    statistics = agent.gradients(batch_of(zero, zero, [3], discount=0.9), row_keys(1))[1].statistics
    target = 3 + 0.9 * (6 - 0.5 * next_log_density)
    expected = {
        "critic_loss": 0.5 * ((target - 1) ** 2 + (target - 2) ** 2),
        "actor_loss": 0.5 * log_density - 1,
        "temperature_loss": -math.log(0.5) * (log_density - 1),
        "temperature": 0.5,
        "entropy": -log_density,
        "q_value": 1.5,
    }
    assert {name: float(value) for name, value in statistics.items()} == pytest.approx(
        expected, rel=1e-5
    )


class Borrowed(Network):
    """One of our networks as TF-Agents sees them."""

    def __init__(self, spec, function):
        super().__init__(spec, name="borrowed")
        self.function = function

    def call(self, inputs, step_type=None, network_state=(), training=False):
        return self.function(inputs), network_state


def test_losses_agree_with_tf_agents():
    size, action_spec = 16, specs.BoundedTensorSpec([2], tf.float32, -1, 1)
    ours = built(SAC, OBSERVATION, action_spec, initial_temperature=0.3)
    for seed, target in enumerate(ours._target.network.critics):
        target.initialize(Keys(seed))

    def policy(observation):
        gaussian = ours._policy(observation)
        mean, log_std = gaussian.mean, gaussian.log_std
        return tfp.bijectors.Tanh()(tfp.distributions.MultivariateNormalDiag(mean, tf.exp(log_std)))

    def critic(network):
        return Borrowed((OBSERVATION, action_spec), lambda inputs: network(inputs)[:, 0])

    theirs = SacAgent(
        trajectories.time_step_spec(OBSERVATION),
        action_spec,
        critic(ours._critics.critics[0]),
        Borrowed(OBSERVATION, policy),
        *[tf_keras.optimizers.Adam() for _ in range(3)],
        critic_network_2=critic(ours._critics.critics[1]),
        target_critic_network=critic(ours._target.network.critics[0]),
        target_critic_network_2=critic(ours._target.network.critics[1]),
        initial_log_alpha=math.log(0.3),
        target_entropy=-2,
    )

    def with_noise(noise):
        """TF-Agents samples unseeded, so hand it our noise; the density is still TFP's."""

        def actions_and_log_probs(time_steps, training=False):
            gaussian = ours._policy(time_steps.observation)
            action = tf.tanh(gaussian.mean + tf.exp(gaussian.log_std) * noise)
            return action, policy(time_steps.observation).log_prob(action)

        theirs._actions_and_log_probs = actions_and_log_probs

    random = np.random.default_rng(0)
    before, after = random.normal(size=(2, size, 1)).astype(np.float32)
    action = random.uniform(-1, 1, (size, 2)).astype(np.float32)
    reward, alive = random.normal(size=size).astype(np.float32), np.float32(np.arange(size) % 2)
    now = trajectories.transition(tf.constant(before), tf.constant(reward))
    then = trajectories.transition(tf.constant(after), tf.constant(reward), tf.constant(alive))
    noise = tf.unstack(row_keys(size).normal([2, 2]), axis=1)
    with_noise(noise[0])
    critic_loss = theirs.critic_loss(
        now, tf.constant(action), then, tf.math.squared_difference, 0.9
    )
    with_noise(noise[1])
    expected = [0.5 * critic_loss, theirs.actor_loss(now), theirs.alpha_loss(now)]

    update = ours.gradients(batch_of(before, action, reward, after, 0.9 * alive), row_keys(size))[1]
    losses = [update.statistics[f"{name}_loss"] for name in ("critic", "actor", "temperature")]
    np.testing.assert_allclose(losses, expected, rtol=1e-3)


def test_actions_are_uniform_in_warm_up_then_the_policys_and_greedy_unless_asked():
    agent = constant_agent(Target.action_spec, {"actor": [0, 50, -3, -3]}, random_steps=10)
    act = partial(agent.act, tf.zeros([2000, 1]), row_keys(2000))
    warm_up = act(np.int64(9), explore=True).action.numpy()
    assert stats.kstest(warm_up[:, 0], stats.uniform(2, 8).cdf).pvalue > 0.01
    sampled = act(np.int64(10), explore=True).action.numpy()
    assert (sampled[:, 0].mean(), sampled[:, 0].std()) == pytest.approx(
        (6, 4 * math.exp(-3)), abs=0.02
    )
    np.testing.assert_array_equal(act(STEP).action, [[6, 1]] * 2000)


LEARNER = partial(
    SAC, batch_size=64, random_steps=200, target_rate=0.05, optimizer=Adam(Linear(0.01, 0.0, 3000))
)


def test_finds_the_best_action_within_uneven_bounds_at_the_target_entropy():
    agent = trained(Target, LEARNER, 3000).agent
    observation = tf.fill([2000, 1], 0.5)
    action = agent.act(observation, row_keys(2000), STEP).action[0]
    np.testing.assert_allclose((action - [7, -0.5]) / [4, 1], 0, atol=0.06)
    entropy = -tf.reduce_mean(agent._policy(observation).sample(Keys(0).normal([2000, 2]))[1])
    assert entropy.numpy() == pytest.approx(-2, abs=0.5)


@pytest.mark.parametrize(("terminates", "value"), [(False, 5), (True, 1)])
def test_a_time_limit_does_not_lower_the_learned_value(terminates, value):
    env = partial(ContinuousForever, length=1, terminates=terminates, shows_time=False)
    agent = trained(env, partial(LEARNER, discount=0.8, initial_temperature=1e-4), 3000).agent
    assert agent._critics.critics[0]((tf.zeros([1, 1]), tf.zeros([1, 1])))[
        0, 0
    ].numpy() == pytest.approx(value, abs=0.05)


def test_actions_that_do_not_fit_are_refused():
    with pytest.raises(UserError, match="Use DQN"):
        trained(CartPole, SAC, 0)
    with pytest.raises(UserError, match="finite bounds"):
        SAC(OBSERVATION, specs.BoundedTensorSpec([1], tf.float32, 0, np.inf))
