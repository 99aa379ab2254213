import numpy as np
import pytest
import tensorflow as tf

from rl_train import CNN, MLP, Keys
from rl_train.runtime.xla import compiled


@pytest.mark.parametrize("architecture", [MLP((20, 3)), CNN([(3, 2, 1), (12, 2, 1)], (5,))])
def test_the_compiled_forms_give_the_plain_ones_outputs_and_gradients(architecture):
    network = architecture.build(tf.TensorSpec([4, 5, 2]), 2)
    network.initialize(Keys(0))

    def outputs_and_gradients(inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = tf.sin(network(inputs))
        return tf.nest.flatten([outputs, tape.gradient(outputs, [inputs, network.variables])])

    inputs = Keys(1).normal([7, 4, 5, 2])
    fast, plain = compiled(outputs_and_gradients)(inputs), outputs_and_gradients(inputs)
    for got, expected in zip(fast, plain, strict=True):
        assert np.any(expected)
        np.testing.assert_allclose(got, expected, atol=1e-5)
