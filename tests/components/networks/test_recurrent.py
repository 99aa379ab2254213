import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from rl_train import GRU, Keys, UserError
from rl_train.components.networks.recurrent import History

RANDOM = np.random.default_rng(0)
SEEN = tf.constant(RANDOM.normal(size=(2, 5, 3)), tf.float32)
FIRST = tf.constant(RANDOM.normal(size=(2, 4)), tf.float32)
ENDED = tf.constant([[False, True, False, False, False], [False] * 5])


@pytest.fixture(scope="module")
def network():
    network = GRU(4, (6,), ()).build(tf.TensorSpec([3]), 2)
    network.initialize(Keys(0))
    return network


def step_by_step(network):
    state, outputs = FIRST, []
    for time in range(5):
        output, state = network.step(SEEN[:, time], state)
        outputs.append(output)
        state = tf.where(ENDED[:, time, None], 0.0, state)
    return tf.reshape(tf.stack(outputs, axis=1), [-1, 2])


def test_a_history_gives_the_outputs_and_gradients_of_single_steps_with_resets(network):
    results = []
    for outputs_of in (step_by_step, lambda network: network(History(SEEN, FIRST, ENDED))):
        with tf.GradientTape() as tape:
            outputs = outputs_of(network)
            loss = tf.reduce_sum(tf.sin(3 * outputs))
        results.append([outputs, *tape.gradient(loss, network.variables).values()])
    for expected, found in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_next_observation_is_seen_after_the_steps_that_lead_to_it(network):
    expected = tf.reshape(step_by_step(network), [2, 5, 2])[1]
    later = History(SEEN, FIRST, ENDED, next_observation=tf.roll(SEEN, -2, axis=1))
    later = dataclasses.replace(later, after=tf.constant([[1, 2, 3, 4, 4]] * 2))
    np.testing.assert_allclose(network(later)[5:8], expected[2:], atol=1e-6)


def test_an_agent_with_no_memory_is_told_so(network):
    with pytest.raises(UserError, match="GRU is for the agents that can have memory"):
        network(SEEN[:, 0])
