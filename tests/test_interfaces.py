from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from harness import built, trained

import rl_train
from rl_train.agents import Uniform
from rl_train.interfaces import Env
from rl_train.loop.driver import HostDriver
from rl_train.loop.settings import Plan
from rl_train.loop.signature import Signature
from rl_train.loop.time_limits import time_limit


class Levers(Env):
    observation_spec = tf.TensorSpec([1], tf.float32)
    action_spec = rl_train.discrete_spec(2)


class HasOwnNames(Levers):
    """Each of these is something of the user's own."""

    arms = first_action = time_limit = num_rows = info_metrics = cautions = 3
    encoder = make = inner = wrappers = last_info = takes_matrix = describes_arms = "mine"
    use_masks = offered_mask = made_by_function = True


@dataclass(frozen=True)
class OwnHost(HasOwnNames, rl_train.HostEnv):
    def reset(self, seed):
        return np.zeros(1)

    def step(self, action):
        return np.zeros(1), 1.0, True, False


class OwnBandit(HasOwnNames, rl_train.Bandit):
    def draw(self, state, steps, keys):
        ones = tf.ones([steps.shape[0], 2], tf.float64)
        context = tf.zeros([steps.shape[0], 1])
        return state, rl_train.Draw(context=context, expected_rewards=ones, rewards=ones)


@pytest.mark.parametrize("env", [OwnHost, OwnBandit])
def test_an_environments_own_attributes_mean_nothing_to_the_run(env):
    trainer = trained(env, Uniform, 8, eval_episodes=2)
    assert Signature.of(trainer.env) == Signature.of(Levers())
    assert time_limit(trainer.env) is None and trainer.info_names() == []
    assert trainer.driver.totals()["scored_steps"] == 8
    assert trainer.evaluate(0)["eval_return"] == 1


class AllAtOnce(rl_train.VectorEnv):
    """A step pays its row's number, and an episode has two. It can restore none."""

    single_env = Levers()

    def initialize(self, seed):
        self.observation = np.zeros((3, 1), np.float32)

    def step(self, actions):
        before, after = self.observation, self.observation + 1
        self.observation, ended = after % 2, after[:, 0] == 2
        return rl_train.Transition(before, actions, np.arange(3.0), after, ended, ended & False)

    def snapshot(self):
        return {}

    def restore(self, arrays):
        self.initialize(0)
        return np.ones(3, bool)


def test_the_driver_needs_no_more_of_a_vector_than_its_interface():
    agent = built(Uniform, Levers.observation_spec, Levers.action_spec)
    driver = HostDriver(AllAtOnce(), agent, Plan(Levers, Uniform, num_envs=3))
    driver.initialize(0)
    driver.run(9)
    with pytest.warns(rl_train.errors.RunWarning, match="3 of 3 open episodes"):
        driver.restore(driver.snapshot())
    driver.run(6)
    assert (driver.totals()["episodes"], driver.totals()["return"]) == (6, 12)
