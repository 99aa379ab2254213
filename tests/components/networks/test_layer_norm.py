"""The quick form of layer normalisation gives what its definition does."""

import numpy as np
import pytest
import tensorflow as tf

from rl_train.components.networks.layer_norm import centred_affine, scaled
from rl_train.runtime.xla import compiled


def by_definition(inputs, kernel, bias):
    mean, variance = tf.nn.moments(values := inputs @ kernel + bias, [1], keepdims=True)
    return (values - mean) / tf.sqrt(variance + 1e-5)


@pytest.mark.parametrize("rows", [3, 40])
def test_values_slopes_and_curvatures_are_those_of_the_definition(rows):
    random = np.random.default_rng(0)
    case = [tf.constant(random.normal(3, size=shape)) for shape in ((rows, 12), (12, 9), (9,))]

    def results(layer):
        with tf.GradientTape() as outer:
            outer.watch(case)
            with tf.GradientTape() as tape:
                tape.watch(case)
                outputs = tf.sin(layer(*case))
            slopes = tape.gradient(outputs, case)
            penalty = tf.reduce_sum(slopes[0] ** 2)
        return [outputs, *slopes, *outer.gradient(penalty, case)]

    def ours():
        return results(lambda *given: scaled(centred_affine(*given)))

    for found in (ours(), compiled(ours)()):
        for each, expected in zip(found, results(by_definition), strict=True):
            np.testing.assert_allclose(each, expected, atol=1e-10)
