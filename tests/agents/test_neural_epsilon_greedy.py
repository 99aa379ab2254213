from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import STEP, batch_of, built, row_keys, trained
from toy_envs import Parity

from rl_train import MLP, Adam, Keys, specs
from rl_train.agents import NeuralEpsilonGreedy


@pytest.fixture
def agent():
    """Predicts 1, 5 and 2 for the observation [1]."""
    agent = built(
        NeuralEpsilonGreedy,
        tf.TensorSpec([1]),
        specs.discrete_spec(3),
        network=MLP(()),
        epsilon=0.3,
    )
    specs.assign(agent.policy_variables(), [np.zeros(3), np.array([[1.0, 5.0, 2.0]])])
    return agent


def test_hand_computed_loss_and_only_played_arms_learn(agent):
    batch = batch_of(np.ones((2, 1), np.float32), [0, 2], [4, 1], discount=0.9)
    gradients, update = agent.gradients(batch, Keys(0))
    assert update.statistics["loss"].numpy() == (9 + 1) / 2
    np.testing.assert_array_equal(gradients["output/bias"], [-3, 0, 1])


def test_probabilities_are_totals_and_acting_is_greedy_unless_asked(agent):
    act = partial(agent.act, tf.ones([5000, 1]), row_keys(5000), STEP)
    decision = act(explore=True)
    np.testing.assert_allclose(
        decision.probability, np.take([0.1, 0.8, 0.1], decision.action), rtol=1e-6
    )
    assert np.mean(decision.action == 1) == pytest.approx(0.8, abs=0.02)
    np.testing.assert_array_equal(act().action, 1)


def test_learns_rewards_that_are_not_linear():
    learner = partial(NeuralEpsilonGreedy, optimizer=Adam(0.01))
    trainer = trained(Parity, learner, 1000, eval_episodes=500)
    assert trainer.evaluator.evaluate(0, 1000)["eval_return"] > 0.9
