"""A host environment that breaks its own spaces or interface is named, in every run."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rl_train
from rl_train import UserError, specs
from rl_train.envs.gym_adapter import GymAdapter
from rl_train.errors import RunWarning
from rl_train.runtime import global_random
from rl_train.vector.host_checks import CheckedEnv

BYTES = spaces.Box(0, 255, (2,), np.uint8)
UNIT = spaces.Box(0, 1, (2,))
MASKED = spaces.Dict(observation=UNIT, action_mask=spaces.MultiBinary(2))
PAIR = spaces.Tuple([UNIT, spaces.Discrete(3)])


class Scripted(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space, stepped, started=None):
        self.observation_space, self.stepped = space, stepped
        self.started = started

    def reset(self, *, seed=None, options=None):
        if self.started is not None:
            return self.started
        first = self.observation_space.sample()
        return first | {"action_mask": [1, 1]} if isinstance(first, dict) else first, {}

    def step(self, action):
        return self.stepped


class Adapted(GymAdapter):
    name = "Mine"

    def __init__(self, env):
        self._env = gymnasium.wrappers.TimeLimit(env, 9)
        self._open()

    def _make(self):
        return self._env


def one_step(env):
    checked = CheckedEnv(env if isinstance(env, rl_train.HostEnv) else Adapted(env), warns=True)
    with global_random.borrowed():
        checked.reset(0)
        return checked.step(np.int32(0))


def showing(space, observation, terminated=False):
    return Scripted(space, (observation, 0.0, terminated, False, {}))


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Discrete(7), 7, "observation was 7, and its space has only 0 to 6"),
        (spaces.Discrete(2, start=1), 0, "only 1 to 2"),
        (spaces.Discrete(7), 2.5, "held 2.5"),
        (BYTES, [0.2, 0.8], "held 0.2, which its space's dtype uint8"),
        (BYTES, [300, 0], "held 300"),
        (BYTES, np.array([0, -1]), "held -1"),
        (BYTES, [np.nan, 0], "held nan"),
        (UNIT, [0, 0, 0], r"had shape \(3,\)"),
        (UNIT, None, "was None"),
        (UNIT, ["a", "b"], "its space says numbers"),
        (UNIT, {"x": 1}, "its space says numbers"),
        (PAIR, ([0, 0], 3), r"observation\[1\] was 3"),
        (PAIR, ([0, 0],), "must have 2 parts"),
        (MASKED, {"observation": [0, 0]}, "must have the keys.*action_mask"),
        (MASKED, {"observation": [0, 0], "action_mask": [0, 0]}, "action_mask allowed no action"),
    ],
)
def test_an_observation_that_would_lose_its_meaning_is_refused(space, observation, message):
    with pytest.raises(UserError, match=message):
        one_step(showing(space, observation))


def test_whole_numbers_of_another_dtype_are_taken():
    observation = one_step(showing(BYTES, np.array([3.0, 255.0])))[0]
    assert (observation.tolist(), observation.dtype) == ([3, 255], np.uint8)


@pytest.mark.parametrize(
    ("space", "last"),
    [(spaces.Discrete(7), 7), (MASKED, {"observation": [0, 0], "action_mask": [0, 0]})],
)
def test_the_observation_after_the_end_may_lie_outside_its_space(space, last):
    assert one_step(showing(space, last, terminated=True))[2]


def test_leaving_a_box_earns_a_warning_with_the_place():
    with pytest.warns(RunWarning, match=r"was 40 at \[1\], outside its space's bounds of 0 to 1"):
        one_step(showing(UNIT, [0, 40]))


@pytest.mark.parametrize(
    ("stepped", "started", "message"),
    [
        (([0, 0], 1.0, False, {}), None, "step must return five values"),
        (None, ([0, 0], {}), "step must return five values"),
        (([0, 0], [1.0, 2.0], False, False, {}), None, "reward must be one number"),
        (([0, 0], False, 0.25, False, {}), None, "`terminated` must be True or False"),
        (([0, 0], 1.0, False, {"a": 1}, False), None, "`truncated` must be True or False"),
        (None, np.zeros(2), r"must return two values: \(observation, info\)"),
        (None, [0.0, 0.0], r"must return two values: \(observation, info\)"),
    ],
)
def test_a_broken_interface_is_named(stepped, started, message):
    with pytest.raises(UserError, match=message):
        one_step(Scripted(UNIT, stepped, started))


def test_a_reset_that_takes_no_seed_is_named_and_the_users_own_errors_are_left_alone():
    class Unseeded(Scripted):
        def reset(self):
            return [0, 0], {}

    class Buggy(Scripted):
        def step(self, action):
            _first, _second = range(3)

    with pytest.raises(UserError, match="seed=None"):
        one_step(Unseeded(UNIT, None))
    with pytest.raises(ValueError, match="too many values") as raised:
        one_step(Buggy(UNIT, None))
    assert raised.type is ValueError


def test_a_host_environment_gets_actions_within_its_own_spec():
    class Lever(rl_train.HostEnv):
        observation_spec = specs.discrete_spec(1)
        action_spec = rl_train.BoundedTensorSpec((), "int32", -1, 1)

        def reset(self, seed):
            return 0

        def step(self, action):
            return 0, action, False, False

    assert one_step(Lever())[1] == -1
