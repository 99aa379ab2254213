import numpy as np
import pytest
import tensorflow as tf
from episode_logs import log, read

from rl_train import BoundedTensorSpec, UserError
from rl_train.actions import ContinuousActions


def actions(values, **settings):
    return read(log(1, len(values)).assign(action=values), **settings)


def test_names_are_sorted():
    recording = actions(["off", "none", "boost", "off", "-"])
    assert recording.table_arm_names == ["boost", "none", "off"]
    assert recording.action[recording.is_step].tolist() == [2, 1, 0, 2]
    assert actions([0.5, 1.0], categorical="action").table_arm_names == ["0.5", "1"]


@pytest.mark.parametrize(
    ("values", "settings", "spec"),
    [
        ([-1, 3, 2.0], {}, ((), tf.int32, -1, 3)),
        ([True, False], {}, ((), tf.int32, 0, 1)),
        (
            [5, 7],
            {"action": ["action", "episode"], "episode": ""},
            ((2,), tf.int32, [5, 0], [7, 0]),
        ),
        ([0, 5000], {}, ((1,), tf.float32, 0, 5000)),
        ([0.5, 1], {}, ((1,), tf.float32, 0.5, 1)),
        (range(100), {}, ((1,), tf.float32, 0, 99)),
        (range(100), {"discrete": True}, ((), tf.int32, 0, 99)),
        ([0, 1], {"discrete": False}, ((1,), tf.float32, 0, 1)),
    ],
)
def test_the_spec_follows_the_values(values, settings, spec):
    recording = actions(values, **settings)
    assert recording.action_spec == BoundedTensorSpec(*spec)
    assert recording.table_arm_names is None
    assert recording.action.reshape(len(values), -1)[:, 0].tolist() == list(values)


@pytest.mark.parametrize("values", [[-0.1, 0.1], [0.7, 1e9]])
def test_bounds_are_meant_and_never_beyond_what_was_recorded(values):
    recording = actions(values)
    space = ContinuousActions.of(recording.action_spec)
    assert values[0] <= space.low.item() < space.high.item() <= values[1]
    assert np.array_equal(recording.action, [space.low, space.high])


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (["on", "off"], {"discrete": False}, "cannot be continuous"),
        ([0.5, 1], {"discrete": True}, "whole numbers"),
        (["boost", "Boost"], {}, "another spelling"),
        (["on", "off"], {"action": ["action", "x"]}, "or else one column"),
        (["1", "2", "off"], {}, "row 3.*not a plain number"),
        ([1e200, 1], {}, "too large"),
    ],
)
def test_actions_that_fit_no_space_are_refused(values, settings, message):
    with pytest.raises(UserError, match=message):
        actions(values, **settings)
