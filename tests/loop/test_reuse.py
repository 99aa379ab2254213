"""A trainer that has served one seed starts the next as a new trainer would."""

import weakref
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from harness import trained
from toy_envs import Parity

from rl_train import Architecture, HostEnv, Network, Replay, specs
from rl_train.agents import NeuralEpsilonGreedy, Uniform
from rl_train.envs import GymEnv
from rl_train.errors import RunWarning
from rl_train.loop.settings import Plan
from rl_train.loop.trainer import Trainer


class OneLayer(Architecture):
    def __init__(self, when_built, when_initialized=None):
        self.draws = when_built, when_initialized

    def build(self, input_spec, num_outputs):
        return OneLayerNetwork(*self.draws)


class OneLayerNetwork(Network):
    def __init__(self, when_built, when_initialized):
        self.draw = when_initialized
        self.variables = {"kernel": tf.Variable(when_built((2, 2)), dtype=tf.float32)}
        self.calls = tf.Variable(0.0, trainable=False)  # State that it tells nobody of.

    def initialize(self, keys):
        if self.draw:
            self.variables["kernel"].assign(self.draw((2, 2)))

    def __call__(self, inputs):
        return tf.cast(inputs, tf.float32) @ self.variables["kernel"] + self.calls.assign_add(0.01)


def untrained(*draws, seed=0):
    agent = partial(NeuralEpsilonGreedy, network=OneLayer(*draws))
    trainer = Trainer(Plan(Parity, agent, eval_episodes=0, replay=Replay(100)))
    trainer.initialize(seed)
    return trainer


class Curriculum(HostEnv):
    observation_spec = tf.TensorSpec([1])
    action_spec = specs.discrete_spec(2)
    level = 0

    def reset(self, seed):
        self.level += 1
        return np.float32([self.level])

    def step(self, action):
        return np.float32([0]), float(self.level), True, False


def test_variables_that_initialize_misses_go_back_to_what_they_were_built_with():
    trainer = untrained(np.ones, seed=1)
    trainer.driver.run(20)
    alone = trainer.parameters_sha256()
    for seed in (0, 1):
        trainer.initialize(seed)
        trainer.driver.run(20)
        assert (trainer.parameters_sha256() == alone) == (seed == 1)


@pytest.mark.parametrize(
    "draws", [[np.random.random], [tf.random.normal], [np.zeros, np.random.random]]
)
def test_weights_from_global_generators_follow_the_seed(draws):
    trainer = untrained(*draws)
    first = trainer.parameters_sha256()
    trainer.initialize(1)
    assert first != trainer.parameters_sha256() == untrained(*draws, seed=1).parameters_sha256()


def test_a_network_that_no_seed_reaches_is_named():
    with pytest.warns(RunWarning, match="with OneLayer draws reward/kernel from a generator"):
        untrained(np.random.default_rng().random)


def test_host_environments_forget_the_seed_before_and_the_old_replay_is_freed():
    trainer = trained(Curriculum, Uniform, 3, eval_episodes=1)
    first, replay = trainer.evaluate(0), weakref.ref(trainer.driver.replay)
    trainer.initialize(1)
    assert (trainer.env.level, trainer.evaluate(1), replay()) == (1, first, None)


def test_only_environments_that_are_known_to_forget_are_kept():
    class Counting(gymnasium.Wrapper):
        pass

    assert GymEnv("CartPole-v1", frame_stack=2).forgets_at_reset
    assert not GymEnv("CartPole-v1", wrappers=(Counting,)).forgets_at_reset
    assert not GymEnv("toy_envs:Sign-v0").forgets_at_reset
