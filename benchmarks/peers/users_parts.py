"""What a user might write: an agent, a network, and a slow simulator."""

import itertools
import time

import gin
import gymnasium
import tensorflow as tf

import rl_train
from rl_train import specs
from rl_train.agents import DQN


class OwnAgent(DQN):
    """It has code and a variable of its own."""

    def __post_init__(self):
        super().__post_init__()
        self.applied = tf.Variable(0)

    def apply(self, gradients, step):
        super().apply(gradients, step)
        self.applied.assign_add(1)

    def learner_variables(self):
        return super().learner_variables() | {"applied": self.applied}


class OwnArchitecture(rl_train.Architecture):
    """dqn_small's network, in plain TensorFlow."""

    def build(self, input_spec, num_outputs):
        return OwnNetwork([input_spec.shape[0], 64, 64, num_outputs])


class OwnNetwork(rl_train.Network):
    def __init__(self, widths):
        self.layers = [
            {"kernel": tf.Variable(tf.zeros(shape)), "bias": tf.Variable(tf.zeros(shape[1]))}
            for shape in itertools.pairwise(widths)
        ]
        self.variables = specs.named("", self.layers)

    def initialize(self, keys):
        for name, variable in self.variables.items():
            variable.assign(0.1 * keys.fold(name).normal(variable.shape))

    def __call__(self, inputs):
        for layer in self.layers[:-1]:
            inputs = tf.nn.relu(inputs @ layer["kernel"] + layer["bias"])
        return inputs @ self.layers[-1]["kernel"] + self.layers[-1]["bias"]


class Slow(gymnasium.Wrapper):
    """Each step keeps Python busy for `seconds`."""

    def __init__(self, env, seconds):
        super().__init__(env)
        self._seconds = seconds

    def step(self, action):
        end = time.perf_counter() + self._seconds
        result = self.env.step(action)
        while time.perf_counter() < end:
            pass
        return result


for each in (OwnAgent, OwnArchitecture, Slow):
    gin.configurable(each)
