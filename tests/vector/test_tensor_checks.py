"""A tensor environment that breaks its own specs is named, in every run."""

import numpy as np
import pytest
import tensorflow as tf
from harness import trained
from toy_envs import Forever

import rl_train
from rl_train import TrainingError, UserError, specs
from rl_train.agents import Uniform
from rl_train.loop.signature import Signature

MASKED = {"observation": tf.TensorSpec([1]), "action_mask": tf.TensorSpec([2], tf.bool)}


def variant(**members):
    return type("Mine", (Forever,), members)


def stepping(change):
    return variant(step=lambda self, *given: change(*Forever.step(self, *given)))


def play(env, steps=8):
    driver = trained(env, Uniform, steps, num_envs=2).driver
    driver.metrics.faults.check()
    return driver.totals()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (variant(observation_spec=tf.TensorSpec([2])), r"Mine.observe gave .* shape \(2, 1\)"),
        (variant(observation_spec=MASKED), "observation_spec has .*action_mask"),
        (variant(action_spec=None), "Mine.action_spec must be set"),
        (stepping(lambda s, r, t: (s, r[:, None], t)), r"reward from Mine.step .* \(2,\)"),
        (stepping(lambda s, r, t: (s, r, r)), "`terminated` from Mine.step must be bool"),
        (stepping(lambda s, r, t: (r, r, t)), "state was int32 .* became float32"),
        (stepping(lambda s, r, t: (s, r, t, t)), r"must return \(state, reward, terminated\)"),
        (
            variant(observation_spec=specs.discrete_spec(2), observe=lambda _, state: state),
            "At step 5, the observation was outside its spec, which has only 0 to 1",
        ),
        (
            variant(
                observation_spec=tf.TensorSpec([1], tf.uint8),
                observe=lambda self, state: Forever.observe(self, state) / 2,
            ),
            "At step 3, the observation held a value that its spec's dtype uint8 cannot hold",
        ),
        (
            variant(
                observation_spec=MASKED,
                observe=lambda self, state: {
                    "observation": Forever.observe(self, state),
                    "action_mask": state[:, None] < [1, 1],
                },
            ),
            "At step 3, the action_mask allowed no action",
        ),
    ],
)
def test_the_part_at_fault_is_named(env, message):
    with pytest.raises(UserError, match=message):
        play(env)


def test_actions_keep_to_a_spec_that_does_not_start_at_zero():
    def step(self, state, action, keys):
        return state, tf.cast(action, tf.float32), state >= 0

    env = variant(action_spec=rl_train.BoundedTensorSpec((), tf.int32, -3, -2), step=step)
    assert play(env, 400)["return"] / 400 == pytest.approx(-2.5, abs=0.1)
    assert Signature.of(env()).first_action == -3


class Offers(rl_train.Bandit):
    observation_spec = MASKED | {"action_mask": tf.TensorSpec([3], tf.bool)}
    action_spec = specs.discrete_spec(3)

    def __init__(self, pay):
        self.pay = tf.constant([pay] * 2, tf.float64)

    def draw(self, state, steps, keys):
        mask = tf.constant([[True, False, True]] * 2)
        context = {"observation": keys.uniform([1]), "action_mask": mask}
        rewards = tf.zeros_like(self.pay)
        return state, rl_train.Draw(context=context, expected_rewards=self.pay, rewards=rewards)


@pytest.mark.parametrize("forbidden", [9.0, np.nan])
def test_regret_is_against_the_best_arm_that_was_allowed(forbidden):
    totals = play(lambda: Offers([0.25, forbidden, 0.75]), 100)
    assert totals["uniform_regret"] == 25
    assert totals["regret"] == totals["suboptimal"] / 2 > 0


def test_an_allowed_arm_needs_an_expected_reward():
    with pytest.raises(TrainingError, match="At step 1, an arm's expected reward was NaN"):
        play(lambda: Offers([np.nan, 0, 0]))
