"""Bounds of continuous actions that are equal, or that stand for none."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from harness import STEP, built, row_keys

from rl_train import MLP, UserError
from rl_train.actions import RealActions
from rl_train.agents import PPO, SAC
from rl_train.export import exporter
from rl_train.export.policy import Policy
from rl_train.loop.signature import Signature
from rl_train.specs import BoundedTensorSpec

OBSERVATION = tf.TensorSpec([1])
FIXED = BoundedTensorSpec([3], tf.float32, [4, 15, 0], [4, 60, 0])


@pytest.mark.parametrize("high", [1e9, 2**31 - 1, sys.maxsize, 1e30, np.finfo(np.float32).max])
def test_a_bound_that_stands_for_none_is_none(high):
    spec = BoundedTensorSpec([1], tf.float32, 0, high)
    assert RealActions.of(spec).from_unit([[-2.0], [4.0]]).numpy().tolist() == [[0], [5]]
    with pytest.raises(UserError, match="finite bounds"):
        SAC(OBSERVATION, spec)


@pytest.mark.parametrize(("low", "high"), [(0, 6e6), (0, 2.4e9), (9e9, 1e10)])
def test_a_large_bound_can_be_meant(low, high):
    actions = RealActions.of(BoundedTensorSpec([1], tf.float32, low, high))
    assert actions.from_unit([[0.0]]).numpy() == pytest.approx((low + high) / 2)


def test_sac_leaves_fixed_parts_out_of_its_choice():
    agent = built(SAC, OBSERVATION, FIXED, actor=MLP(()), critic=MLP(()), random_steps=0)
    assert agent.policy_variables()["actor/output/bias"].shape == [2]
    action = agent.act(tf.ones([50, 1]), row_keys(50), STEP, explore=True).action.numpy()
    assert (action[:, [0, 2]] == [4, 0]).all()
    np.testing.assert_allclose(agent._unit(action)[:, 0], (action[:, 1] - 37.5) / 22.5, atol=1e-6)


@pytest.mark.parametrize("agent", [PPO, SAC])
def test_a_policy_with_a_fixed_part_is_exported(agent):
    policy = Policy(built(agent, OBSERVATION, FIXED), Signature(OBSERVATION, FIXED), 0)
    assert "nan" not in dict(exporter.export(policy, "saved_model", Path("policy")))["check"]


def test_a_stored_bound_stands_for_none_unless_the_run_began_with_it_as_written():
    def first_action(**beginning):
        signature = Signature(OBSERVATION, BoundedTensorSpec([1], tf.float32, 0, 1e9))
        header = {"signature": signature.to_json(), "beginning": beginning}
        stored = Signature.stored_in(mock.Mock(header=lambda: header))
        return Policy(built(PPO, OBSERVATION, stored.action_spec), stored, 0)([0.0])

    assert first_action(bounds_as_written=True) > 1e7
    with pytest.warns(match=r"1e\+09 is taken for none"):
        assert first_action() < 10
