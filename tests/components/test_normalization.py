"""Inputs that are constant, barely vary or lie far from 0, and bounds that stand for none."""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from harness import built

from rl_train import MLP, Keys, specs
from rl_train.agents import DQN, NeuralLinear
from rl_train.components import wrappers
from rl_train.components.normalization import Normalizer, is_quantity
from rl_train.export import exporter
from rl_train.export.policy import Policy
from rl_train.interfaces import Transition
from rl_train.loop.signature import Signature
from rl_train.specs import BoundedTensorSpec


def fitted(*batches):
    """As a compiled function of rows, after these batches of [rows, inputs]."""
    normalizer = Normalizer(tf.TensorSpec(batches[0].shape[1:], batches[0].dtype), is_quantity)
    normalizer.initialize()

    @tf.function(jit_compile=True, autograph=False)
    def add(rows):
        normalizer.add(rows)
        normalizer.renew()

    for rows in batches:
        add(rows)
    compiled = tf.function(normalizer, jit_compile=True, autograph=False)
    return lambda rows: compiled(np.array(rows, batches[0].dtype)).numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_change_to_an_input_that_was_constant_or_only_jittered_does_not_show(dtype):
    rows = np.tile([9.81, 0, 9.81, 0], (300, 1))
    rows[:, 2:] += np.tile([[1e-6, 1], [-1e-6, -1]], (150, 1))
    normalize = fitted(rows.astype(dtype), rows.astype(dtype))
    found = normalize([[9.80665, 0.01, 9.80665, 0.5]])
    np.testing.assert_allclose(found, [[0, 0, 0, 0.5]], atol=1e-20)


def test_an_input_that_was_constant_counts_once_it_varies():
    normalize = fitted(np.full((6, 1), 5, np.float32), np.float32([[3], [7]] * 3))
    np.testing.assert_allclose(normalize([[7], [4]]), [[2**0.5], [-(0.5**0.5)]], rtol=1e-6)


@pytest.mark.parametrize(
    ("offset", "dtype"),
    [(1.7e9, np.float64), (2**30, np.int32), (1_700_000_000_123, np.int64), (-1e12, np.float64)],
)
def test_the_offset_is_taken_off_before_rounding_to_float32(offset, dtype):
    normalize = fitted(np.array([[offset - 2], [offset + 2]] * 50, dtype))
    np.testing.assert_allclose(normalize([[offset + 1], [offset - 4]]), [[0.5], [-2]], atol=1e-3)


def test_statistics_that_were_stored_in_float32_give_what_they_gave():
    normalizer = Normalizer(tf.TensorSpec([1], tf.float64), is_quantity)
    specs.assign(
        normalizer.transforms["observation"],
        {"shift": np.float32([1000.1]), "scale": np.float32([1e4])},
    )
    assert normalizer(np.array([[1000.1]])).numpy() == 0


def test_neural_linear_keeps_its_raw_window_unrounded():
    make = partial(NeuralLinear, action_spec=specs.discrete_spec(2), window=1)
    agent = wrappers.normalized(make, tf.TensorSpec([1], tf.float64), True)
    agent.initialize(Keys(0))
    time, no = tf.constant([[1.7e9 + 1]], tf.float64), tf.constant([False])
    step = Transition(time, tf.constant([0]), tf.zeros([1], tf.float64), time, no, no)
    agent.observe(step, tf.constant(0, tf.int64))
    assert agent.learner_variables()["recent/raw_observation"].numpy().item() == 1.7e9 + 1


def test_tflite_tells_large_integers_apart():
    spec = {"time": tf.TensorSpec([1], tf.int64), "unchanging": tf.TensorSpec([1])}
    actions = specs.discrete_spec(2)
    plain = {"network": MLP(()), "dueling": False, "normalize_values": False}
    agent = wrappers.normalized(lambda seen: DQN(seen, actions, **plain), spec, "auto")
    agent.initialize(Keys(0))
    weights, now = agent.policy_variables(), 1_700_000_000_000
    weights["normalizer/observation/time/shift"].assign([now + 0.5])
    weights["normalizer/observation/unchanging/scale"].assign([0])
    specs.assign(
        [weights["q/output/kernel"], weights["q/output/bias"]], [np.eye(2, 2, 1), np.zeros(2)]
    )
    exporter.export(Policy(agent, Signature(spec, actions), 0), "tflite", Path("policy"))
    with warnings.catch_warnings(action="ignore"):
        runner = tf.lite.Interpreter("policy").get_signature_runner()
    inputs = {"time": np.array([[now], [now + 1]]), "unchanging": np.ones((2, 1), np.float32)}
    assert runner(**inputs)["action"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("low", "high", "dtype", "given", "seen"),
    [
        (-1e9, 1e9, tf.float32, 3, 3),
        (0, sys.maxsize, tf.int64, 3, 3),
        (0, 2**31 - 1, tf.int32, 3, 3),
        (0, 4e9, tf.float32, 3e9, 0.5),
        (1.7e9, 1.7e9 + 60, tf.float64, 1.7e9 + 45, 0.5),
    ],
)
def test_rescale_takes_only_bounds_that_are_meant(low, high, dtype, given, seen):
    spec = BoundedTensorSpec([1], dtype, low, high)
    agent = built(DQN, spec, specs.discrete_spec(2), network=MLP((), rescale=True))
    assert agent._online.features(tf.constant([[given]], dtype)).numpy() == pytest.approx(seen)
