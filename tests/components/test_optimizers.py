import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from rl_train import Adam, Linear, RMSProp
from rl_train.components.optimizers import Optimizer


@pytest.mark.parametrize(
    ("rule", "reference"),
    [
        (Adam(0.1, clip_norm=1.5), lambda: tf_keras.optimizers.Adam(0.1, global_clipnorm=1.5)),
        (RMSProp(0.1), lambda: tf_keras.optimizers.RMSprop(0.1, 0.95, epsilon=1e-5, centered=True)),
    ],
)
def test_steps_equal_those_of_keras(rule, reference):
    ours = {"a": tf.Variable([1.0, 2.0]), "b": tf.Variable([3.0, 4.0])}
    theirs = [tf.Variable(value) for value in ours.values()]
    optimizer, reference = Optimizer(rule, ours), reference()
    apply = tf.function(optimizer.apply, jit_compile=True)
    for gradients in np.random.default_rng(0).normal(size=(10, 2, 2)).astype(np.float32):
        apply(dict(zip(ours, gradients, strict=True)), np.array(0))
        reference.apply_gradients(zip(map(tf.constant, gradients), theirs, strict=True))
    np.testing.assert_allclose(list(ours.values()), theirs, rtol=1e-4)


def test_a_schedule_waits_moves_and_stays():
    schedule = Linear(1.0, 0.2, steps=100, delay=50)
    values = [schedule(np.int64(step)) for step in (0, 50, 75, 150, 2**40)]
    np.testing.assert_allclose(values, [1, 1, 0.8, 0.2, 0.2], rtol=1e-6)


def test_the_learning_rate_follows_steps_not_updates():
    weight = tf.Variable(0.0)
    Optimizer(Adam(Linear(1.0, 0.0, 100)), {"w": weight}).apply({"w": 5.0}, np.int64(75))
    assert weight.numpy() == pytest.approx(-0.25, rel=1e-4)  # Adam's first step is the rate.
