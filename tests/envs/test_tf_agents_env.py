from functools import partial

import numpy as np
import pytest
from harness import rows, run
from tf_agents.bandits.environments.wheel_py_environment import WheelPyEnvironment
from tf_agents.environments import suite_gym

from rl_train import UserError
from rl_train.envs import TFAgentsEnv, WheelMeans

WHEEL = partial(WheelPyEnvironment, 0.5, [1.2, 1, 1, 1, 1], [0] * 5, 50, 0)


def test_their_wheel_is_learned_with_its_regret_and_restarts_exactly():
    before = np.random.get_state()[1].copy()
    unbroken = run("linucb_tf_agents_wheel", "train_eval.num_steps = 3200", root_dir="unbroken")
    assert 0 < unbroken["cumulative_regret"] < 0.25 * unbroken["uniform_regret"]
    for steps in (640, 3200):
        run("linucb_tf_agents_wheel", f"train_eval.num_steps = {steps}")
    assert rows("run") == rows("unbroken")
    np.testing.assert_array_equal(np.random.get_state()[1], before)


def test_wheel_means_are_what_their_wheel_pays():
    env = TFAgentsEnv(WHEEL, arm_means=WheelMeans(0.5))
    for seed in range(100):
        env.reset(seed)
        expected = env.expected_rewards()[seed % 5]
        assert env.step(np.int32(seed % 5))[1:] == (pytest.approx(expected), True, False)


@pytest.mark.parametrize(
    ("name", "limit", "ending"),
    [
        ("CartPole-v1", 3, (False, True)),
        ("CartPole-v1", None, (True, False)),
        ("MountainCar-v0", None, (False, True)),
    ],
)
def test_their_time_limits_are_truncations(name, limit, ending):
    env = TFAgentsEnv(partial(suite_gym.load, name, max_episode_steps=limit))
    first = env.reset(7)
    while not any(result := env.step(np.int32(0))[2:]):
        pass
    assert result == ending
    np.testing.assert_array_equal(env.reset(7), first)


def test_a_batch_of_several_is_refused():
    with pytest.raises(UserError, match=r"batch of 8\. Give it 1, and set train_eval\.num_envs"):
        TFAgentsEnv(partial(WHEEL, batch_size=8))


def test_a_time_limit_that_would_not_hold_is_refused():
    with pytest.raises(UserError, match="time limit above 200"):
        TFAgentsEnv(partial(suite_gym.load, "MountainCar-v0", max_episode_steps=500))
