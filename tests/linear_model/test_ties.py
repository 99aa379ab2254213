import numpy as np
import pytest
import tensorflow as tf

from rl_train import agents, specs
from rl_train.linear_model.ridge import LinearPolicy, Settings, Sums


def test_numpy_and_tensorflow_give_a_tie_to_the_same_arm():
    agent = agents.LinUCB(tf.TensorSpec([1], tf.float64), specs.discrete_spec(4))
    agent.initialize(None)
    # Arm 0 has done badly, and the three new arms tie above it.
    features, arms, rewards = np.ones((1, 2)), np.array([0]), np.array([-1.0])
    agent._ridge.add(*map(tf.constant, (features, arms, rewards)))
    sums = Sums.zeros(4, 2)
    sums.append(features, arms, rewards, 1.0)
    allowed = np.array([[1, 1, 1, 1], [1, 0, 1, 1], [1, 0, 0, 1], [1, 0, 0, 0]], bool)

    observations, mask = tf.ones((4, 1), tf.float64), tf.constant(allowed)
    played = agent.act(observations, None, 0, explore=True, mask=mask).action.numpy()
    chances = LinearPolicy("LinUCB", Settings(), sums).probabilities(np.ones((4, 2)), allowed, 0.2)
    assert played.tolist() == [1, 2, 3, 0]
    floor = 0.2 * allowed / allowed.sum(axis=1, keepdims=True)
    assert chances == pytest.approx(0.8 * np.eye(4)[played] + floor)
