from functools import partial

import pytest
import tensorflow as tf
from harness import run
from toy_envs import Forever

from rl_train import UserError
from rl_train.agents import Uniform
from rl_train.envs import GymEnv
from rl_train.loop.display import Display
from rl_train.loop.settings import Plan
from rl_train.run.check_env import check_env


class WrongShape(Forever):
    observation_spec = tf.TensorSpec([2])


class LeavesTheGraph(Forever):
    def observe(self, state):
        return super().observe(state).numpy()


@pytest.mark.parametrize(
    "experiment",
    [
        ["linucb_wheel"],
        ["sac_pendulum"],
        ["dqn_gym", "GymEnv.id = 'toy_envs:Forbidden-v0'", "GymEnv.mask_in_info = True"],
        ["dqn_gym", "GymEnv.id = 'CartPole-v1'", "GymEnv.frame_stack = 2"],
    ],
)
def test_sound_environments_pass(experiment, tmp_path):
    warnings = run(*experiment, mode="check_env")["warnings"]
    assert all(warning.startswith("Gymnasium's checker") for warning in warnings)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (partial(GymEnv, "toy_envs:Unrepeatable-v0"), "(?s)restart would not.*Gymnasium's checker"),
        (partial(GymEnv, "toy_envs:HostCounter-v0", kwargs={"nan_at": 9}), "reward was NaN"),
        (partial(GymEnv, "toy_envs:Trapped-v0", kwargs={"trap": "raise"}), "the simulator broke"),
        (WrongShape, r"observation the shape \(4, 1\), .* has \(4, 2\)"),
        (LeavesTheGraph, "does not run in a compiled loop"),
    ],
)
def test_faults_are_named(env, message):
    with pytest.raises(UserError, match=message):
        check_env(Plan(env, Uniform), Display())
