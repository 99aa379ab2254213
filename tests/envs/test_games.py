import numpy as np
import pytest
from harness import rows, run

from rl_train import UserError, export, load_policy
from rl_train.envs import Atari, MinAtar
from rl_train.storage.run_folder import RunFolder

pytestmark = pytest.mark.slow


def test_pong_trains_restarts_and_exports_with_each_frame_stored_once():
    small = ["Replay.capacity = 64", "Rounds.warmup_steps = 40", "train_eval.num_envs = 2"]
    small += ["train_eval.eval_episodes = 0", "train_eval.log_every = 40", "DQN.batch_size = 4"]
    small += ["Atari.max_episode_steps = 25", "CNN.layers = (16,)"]
    unbroken = run("dqn_pong", *small, "train_eval.num_steps = 120", root_dir="unbroken")
    for steps in (80, 120):
        summary = run("dqn_pong", *small, f"train_eval.num_steps = {steps}")
    assert summary["parameters_sha256"] == unbroken["parameters_sha256"]
    assert rows("run") == rows("unbroken")
    assert (summary["updates"], rows("run")[-1]["episode_length"]) == (20, 25)

    replay = RunFolder("run").checkpointer.load(120).parts["replay"]
    assert replay["frames/ring"].dtype == np.uint8
    assert sum(array.nbytes for array in replay.values()) < 1.5 * 64 * 84 * 84
    assert load_policy("run")(np.zeros((84, 84, 4), np.uint8)) in range(6)
    assert export.main(["--root_dir=run", "--format=tflite", "--output=pong.tflite"]) == 0


def test_an_unknown_game_is_refused_with_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'SpaceInvaders'"):
        Atari("space_invaders")


def test_a_minatar_episode_depends_on_its_seed_alone():
    def episode(env):
        return [env.reset(3)] + [env.step(np.int32(action))[0] for action in (2, 2, 0, 1, 2)]

    used = MinAtar(sticky_actions=0.9)
    episode(used)
    np.testing.assert_array_equal(episode(used), episode(MinAtar(sticky_actions=0.9)))
    assert used.render().shape == (240, 240, 3)
