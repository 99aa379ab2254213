import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from harness import trained

from rl_train import Adam, UserError
from rl_train.agents import DQN, Uniform
from rl_train.envs import GymEnv
from rl_train.errors import RunWarning


@pytest.mark.parametrize("library", ["gymnasium", "gym"])
def test_a_longer_time_limit_replaces_the_registered_one(library):
    env = GymEnv("MountainCar-v0", max_episode_steps=500, library=library)
    env.reset(0)
    assert [env.step(1)[2:] for _ in range(500)] == [(False, False)] * 499 + [(False, True)]


def test_an_old_gym_environment_is_seeded_and_tells_its_endings_apart():
    env = GymEnv("toy_envs:OldWalk-v0")
    assert env.reset(1) == env.reset(1) != env.reset(2)
    assert [env.step(0)[2:] for _ in range(4)][-1] == (False, True)
    env.reset(0)
    assert env.step(1)[2:] == (True, False)


def test_dqn_learns_from_nested_observations_on_parallel_environments():
    agent = partial(DQN, epsilon=1.0, optimizer=Adam(0.01))
    trainer = trained(partial(GymEnv, "toy_envs:Sign-v0"), agent, 400, num_envs=4, eval_episodes=50)
    assert trainer.evaluator.evaluate(0, 400)["eval_return"] == 1
    assert trainer.driver.replay.snapshot(400)["observation/noise/0"].dtype == np.uint8


@pytest.mark.parametrize(("name", "library"), [("FrozenLake-v1", None), ("CartPole-v1", "gym")])
def test_stock_environments_finish_episodes(name, library):
    totals = trained(partial(GymEnv, name, library=library), DQN, 200).driver.totals()
    assert totals["episodes"] > 1
    assert totals["updates"] == 200


def test_kwargs_and_wrappers_reach_the_environment():
    double = partial(gymnasium.wrappers.TransformReward, func=lambda reward: 2 * reward)
    env = GymEnv("toy_envs:HostCounter-v0", kwargs={"lengths": [1]}, wrappers=[double])
    env.reset(0)
    assert env.step(0)[1:] == (2, True, False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "GymEnv.id is not set"),
        ({"id": "Cartpole-v1"}, "Did you mean 'CartPole-v1'"),
        ({"id": "highway-v0"}, "import that first, or write 'the_module:highway-v0'"),
        ({"id": "no_such_module:Env-v0"}, "No module named 'no_such_module'"),
        ({"id": "CartPole-v1", "kwargs": {"mass": 1}}, "could not be made.*mass"),
        ({"id": "toy_envs:Joystick-v0"}, "No agent fits the action space Text"),
    ],
)
def test_an_environment_that_cannot_be_used_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        trained(partial(GymEnv, **settings), Uniform, 0)


def test_mujoco_warns_of_instability_alone_and_leaves_no_log_file(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(RunWarning) as caught:
        env = GymEnv("HalfCheetah-v5")
        env.reset(0)
        env.step(np.full(6, np.nan))
    assert ["unstable" in str(each.message) for each in caught] == [True]
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.glob("*.TXT"))


def test_stacked_frames_survive_an_environment_that_reuses_its_array():
    theirs = partial(gymnasium.wrappers.FrameStackObservation, stack_size=3)
    for settings in ({"frame_stack": 3}, {"wrappers": [theirs]}):
        env = GymEnv("toy_envs:HostCounter-v0", **settings)
        env.reset(0)
        assert [env.step(0)[0] for _ in range(3)][-1].ravel().tolist() == [1, 2, 3]


def test_falling_back_on_the_old_gym_is_said_unless_it_was_asked_for():
    assert "Gymnasium's is Taxi-v4" in GymEnv("Taxi-v3").startup_warnings[0]
    assert GymEnv("Taxi-v3", library="gym").startup_warnings == []
    assert GymEnv("toy_envs:OldWalk-v0").startup_warnings == []


def test_a_minigrid_id_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    with pytest.raises(UserError, match=r"needs minigrid.*\[minigrid\]"):
        GymEnv("MiniGrid-Absent-v0")


def test_an_id_that_both_libraries_know_as_different_tasks_is_refused(monkeypatch):
    import gym

    monkeypatch.setattr(gym.spec("CartPole-v1"), "entry_point", "toy_envs:OldWalk")
    with pytest.raises(UserError, match="Say which is meant"):
        GymEnv("CartPole-v1")
