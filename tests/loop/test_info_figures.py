"""Figures from `info`, from the environment to the rows, the summary and the evaluating modes."""

import json
from functools import partial
from pathlib import Path

import gym
import gymnasium
import numpy as np
import pytest
from harness import rows, run, trained

import rl_train
from rl_train import UserError
from rl_train.agents import DQN, Uniform
from rl_train.envs import GymEnv
from rl_train.storage.run_folder import RunFolder


class Errand(gymnasium.Env):
    """Three steps. The cost is drawn at the start, and only a cheap errand says `is_success`."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.cost = 3, self.np_random.random()
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        info = {"cost": 99 if self.left else self.cost, "cheap": self.cost < 0.5}
        if self.cost < 0.5:
            info["is_success"] = True
        return np.zeros(1, np.float32), 0.0 if self.left else self.cost, not self.left, False, info


class OldErrand(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None):
        return 0

    def step(self, action):
        return 0, 0.0, True, {"cost": 4}


gymnasium.register("Errand-v0", Errand)
gym.register("OldErrand-v0", entry_point=OldErrand)
ERRAND = [
    "train_eval.env = @GymEnv",
    "GymEnv.id = 'Errand-v0'",
    "train_eval.num_envs = 4",
    "train_eval.log_every = 64",
    "train_eval.eval_every = 96",
    "train_eval.eval_episodes = 13",
]
LISTED = "GymEnv.info_metrics = ['cost', 'cheap']"


def errand(steps, *bindings, **options):
    return run("uniform_linear", *ERRAND, f"train_eval.num_steps = {steps}", *bindings, **options)


def test_figures_are_means_of_last_values_and_of_sums_whatever_the_workers_and_restarts():
    summary = errand(256, LISTED, root_dir="alone")
    for row in rows("alone"):
        assert row["cost"] == pytest.approx(row["return"])
        assert row["cost_sum"] == pytest.approx(198 + row["return"])
        assert 0 < row["is_success"] == row["cheap"] < 1
    assert summary["eval_cost"] == pytest.approx(summary["eval_return"])
    assert summary["eval_cost_sum"] == pytest.approx(198 + summary["eval_return"])
    assert 0 < summary["eval_is_success"] == summary["eval_cheap"] < 1
    errand(160, LISTED, "Workers.processes = 3")
    errand(256, LISTED)
    assert rows("run") == rows("alone")


def test_a_key_added_to_a_run_can_choose_its_best_checkpoint_and_stop_it(capsys):
    assert "eval_cost" not in errand(64)
    later = rl_train.run_experiment((), [LISTED], root_dir="run", mode="eval", quiet=True)
    assert later["eval_cost"] == pytest.approx(later["eval_return"])
    summary = errand(
        960,
        LISTED,
        "Checkpoints.best_metric = 'eval_cost'",
        "Checkpoints.best_direction = 'min'",
        "EarlyStopping.metric = 'cost'",
        "EarlyStopping.direction = 'min'",
        "EarlyStopping.target = 0.9",
    )
    assert (summary["steps"], summary["stopped_early"]) == (96, "cost reached the target of 0.9")
    header = json.loads(Path("run/run.json").read_text())
    assert header["ranked_by"] == {"metric": "eval_cost", "direction": "min"}
    found = rl_train.run_experiment(root_dir="run", mode="eval_all")
    assert found["results"][-1]["eval_cost"] == RunFolder("run").rows()[-1]["eval_cost"]
    again = rl_train.run_experiment(root_dir="run", mode="eval", quiet=True)
    assert again["eval_cost"] == summary["eval_cost"]
    assert ", by eval_cost." in capsys.readouterr().out


def test_old_gym_gives_its_info_and_no_success_that_it_never_set():
    env = partial(GymEnv, "OldErrand-v0", info_metrics=["cost"])
    assert trained(env, Uniform, 3).driver.info.means() == {"cost": 4.0, "cost_sum": 4.0}


def test_a_key_that_the_agent_logs_too_is_refused():
    with pytest.raises(UserError, match="the run logs its own 'loss'"):
        trained(partial(GymEnv, "Errand-v0", info_metrics=["loss"]), DQN, 0)
