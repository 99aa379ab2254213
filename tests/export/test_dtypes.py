"""Policies over other dtypes than float32, exported and called."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from harness import built

from rl_train import MLP, UserError, specs
from rl_train.agents import DQN, SAC, Uniform
from rl_train.export import exporter
from rl_train.export.policy import Policy
from rl_train.loop.signature import Signature
from rl_train.specs import BoundedTensorSpec


def untrained(agent, signature, **settings):
    def build(signature):
        made = built(agent, signature.observation_spec, signature.action_spec, **settings)
        policy = Policy(made, signature, 0)
        policy._rebuild = build
        return policy

    return build(signature)


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_tflite_takes_every_dtype_and_keeps_actions_within_their_bounds(dtype):
    kinds = ("bool", "int16", "uint16", "uint32", "uint64", "float16", "float64")
    observation = {kind: BoundedTensorSpec([1], kind, 0, 1) for kind in kinds}
    action = BoundedTensorSpec([2], dtype, -0.1, 0.1)
    policy = untrained(SAC, Signature(observation, action), actor=MLP(()), critic=MLP(()))
    exporter.export(policy, "tflite", Path("policy"))  # It raises if the two act differently.

    with warnings.catch_warnings(action="ignore"):
        runner = tf.lite.Interpreter("policy").get_signature_runner()
    inputs = {
        name: np.zeros((2, 1), each["dtype"]) for name, each in runner.get_input_details().items()
    }
    inputs["float64"][:] = [[-1e6], [1e6]]
    actions = np.abs(runner(**inputs)["action"].astype(float))
    assert ((actions > 0.099) & (actions <= float(action.maximum))).all()


def test_a_policy_that_tflite_cannot_hold_is_refused_by_its_op():
    class Odd(DQN):
        def scores(self, observation, dtype=None):
            return tf.math.digamma(super().scores(observation))

    policy = untrained(Odd, Signature(tf.TensorSpec([1]), specs.discrete_spec(2)), network=MLP(()))
    with pytest.raises(UserError, match=r"uses Digamma.*saved_model"):
        exporter.export(policy, "tflite", Path("policy"))
    assert not Path("policy").exists()


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"pixels": [0.5]}, r"holds 0\.5, and its dtype is uint8"),
        ({"pixels": [256]}, "holds 256"),
        ({"day": 7}, "is 7, outside 0 to 6"),
        ({"action_mask": [0, 0]}, "allows no action"),
    ],
)
def test_a_loaded_policy_refuses_what_it_would_misread(part, message):
    spec = {
        "pixels": BoundedTensorSpec([1], tf.uint8, 0, 255),
        "day": BoundedTensorSpec((), tf.int64, 0, 6),
        "action_mask": BoundedTensorSpec([2], tf.int8, 0, 1),
    }
    actions = specs.discrete_spec(2)
    policy = Policy(Uniform(spec, actions), Signature(spec, actions), 0)
    with pytest.raises(UserError, match=message):
        policy({"pixels": [255.0], "day": 6, "action_mask": [True, False]} | part)
