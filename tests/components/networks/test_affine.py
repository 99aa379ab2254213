"""Each quick form of a product gives what the plain one does."""

import numpy as np
import tensorflow as tf

from rl_train.components.networks.affine import affine, product
from rl_train.runtime.xla import compiled

# (rows, terms, outputs): thin, narrow, tiny, and none of those.
SHAPES = [(5, 3, 6), (50, 12, 2), (4, 12, 5), (40, 12, 9)]


def test_values_and_gradients_are_those_of_a_plain_product():
    random = np.random.default_rng(0)
    cases = [
        [tf.constant(random.normal(size=shape)) for shape in ((rows, terms), (terms, out), (out,))]
        for rows, terms, out in SHAPES
    ]

    def results(case):
        with tf.GradientTape() as tape:
            tape.watch(case)
            outputs = tf.sin(affine(*case))
        return [outputs, *tape.gradient(outputs, case), product(*case[:2])]

    def of_all(cases):
        return tf.nest.flatten(list(map(results, cases)))

    for quick, plain in zip(compiled(of_all)(cases), of_all(cases), strict=True):
        np.testing.assert_allclose(quick, plain, atol=1e-12)
