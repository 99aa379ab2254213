"""Whole runs on batches and games."""

import re
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers
from harness import rows
from toy_rows import Leavers, counters

import rl_train
from rl_train.agents import DQN, PPO, SAC, Uniform
from rl_train.errors import RunWarning, UserError

SMALL_PPO = partial(
    PPO, rollout_length=16, epochs=2, minibatches=1, learning_rate=0.01, discount=0.2
)


def train(env, agent, root_dir="run", **settings):
    return rl_train.train_eval(env, agent, root_dir=root_dir, quiet=True, **settings)


def test_agents_that_leave_learn_one_policy_and_a_restart_has_the_same_bits():
    settings = {"num_envs": 5, "budget": 1_920, "log_every": 96, "eval_episodes": 2}
    settings |= {"eval_every": 960, "info_metrics": ["cost"], "baseline": lambda seen: 0}
    whole = train(Leavers, SMALL_PPO, "whole", num_steps=1_920, **settings)
    assert (whole["eval_return"], whole["baseline_return"]) == (4, 3)
    last = rows("whole")[-1]
    assert (last["episodes"], last["episode_length"], last["eval_cost_sum"]) == (480, 2, 2)
    assert rl_train.load_policy("whole")(np.float32([2, 0])) == 1

    train(Leavers, SMALL_PPO, num_steps=606, **settings)
    again = train(Leavers, SMALL_PPO, num_steps=1_920, **settings)
    assert again["parameters_sha256"] == whole["parameters_sha256"]
    assert rows("run") == rows("whole")


def test_a_batch_with_masks_keeps_to_its_budget_and_counts_every_step():
    steps = []

    class Counted(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            steps.append(self.num_envs)
            return super().step(actions)

    summary = train(lambda: Counted(counters()), DQN, num_steps=900, info_metrics=["cost"])
    assert summary["simulator_steps"] == sum(steps) <= 2 * summary["steps"]
    last = rows("run")[-1]
    assert last["return"] == last["episode_length"] == last["cost_sum"] / 2
    assert (last["eval_return"], last["eval_is_success"]) == (3, 1 / 3)
    assert "train_eval.num_envs = 3\n" in Path("run/config.gin").read_text("utf-8")


@pytest.mark.usefixtures("without_compiling")
def test_a_batch_sets_the_number_of_environments():
    with pytest.raises(UserError, match="num_envs is 8, but Counter is made as a batch of 3"):
        train(counters, Uniform, num_envs=8)
    with pytest.raises(UserError, match=r"Workers\.processes is not for Counter"):
        train(counters, Uniform, workers=rl_train.Workers(2))
    with pytest.raises(UserError, match="NormalizeObservation changes observations"):
        train(lambda: wrappers.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2)), Uniform)


@pytest.mark.usefixtures("fake_driver")
def test_a_games_default_length_is_for_each_agent_and_holds_when_it_goes_on(monkeypatch):
    monkeypatch.setitem(PPO.loop_defaults, "train_eval.num_steps", 2_200)
    train(Leavers, PPO, eval_episodes=0, num_steps=3_300, budget=6_600)
    assert train(Leavers, PPO, eval_episodes=0)["steps"] == 6_600


@pytest.mark.usefixtures("without_compiling")
def test_gin_names_the_function_and_check_env_plays_it(capsys):
    Path("mine.py").write_text(
        "import gin, toy_rows\ngame = gin.external_configurable(toy_rows.Leavers, 'leavers')"
    )
    Path("game.gin").write_text(
        "import mine\ntrain_eval.env = @GymFunction\nGymFunction.make = @leavers\n"
        "train_eval.agent = @PPO"
    )
    rl_train.run_experiment("game.gin", mode="check_env", root_dir="run")
    assert "leavers fits PPO, and showed no fault" in capsys.readouterr().out


class Alternating:
    """It plays 1 at an episode's first step, and then 0."""

    def reset(self):
        self.time = 0

    def __call__(self, observation):
        self.time += 1
        return int(self.time == 1)


@pytest.mark.usefixtures("without_compiling")
def test_each_row_has_its_own_copy_of_a_controller_with_memory():
    [found] = rl_train.evaluate(Alternating(), Leavers, episodes=2, quiet=True)
    assert found["value"] == (1 + 6.5 + 3) / 3
    calls = [0]

    def counting(observation):
        calls[0] += 1
        return calls[0] % 2

    with pytest.raises(rl_train.UserError, match="changes calls as it plays, and all rows would"):
        rl_train.evaluate(counting, Leavers, episodes=2, quiet=True)


@pytest.mark.usefixtures("without_compiling")
def test_a_recording_has_the_episodes_of_each_row_in_turn():
    def rule(observation):
        return 5 + (int(observation["time"][0]) + 1) % 3

    rl_train.record(rule, counters, "log.csv", episodes=5)
    table = np.genfromtxt("log.csv", delimiter=",", names=True)
    assert np.bincount(table["episode"].astype(int)).tolist() == [1, 2, 6, 1, 2]
    np.testing.assert_array_equal(table["action"], 5 + (table["step"] + 1) % 3)


@pytest.mark.slow
def test_sac_repeats_on_processes_with_wrappers():
    def make(**options):
        batch = gymnasium.make_vec("Pendulum-v1", 2, "async", max_episode_steps=20, **options)
        return wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(batch))

    with pytest.warns(RunWarning, match="NormalizeReward keeps statistics"):
        one, two = (train(make, SAC, name, num_steps=600) for name in ("one", "two"))
    assert one["parameters_sha256"] == two["parameters_sha256"]
    assert one["eval_return"] < -20
    assert rl_train.load_policy("one")(np.float32([1, 0, 0])).shape == (1,)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "agent", "cost"), [(Leavers, SMALL_PPO, 2), (counters, DQN, 6)])
def test_a_limit_is_on_the_mean_over_rows(env, agent, cost):
    summary = train(env, agent, num_steps=3_000, num_envs=3, limits={"cost": 7})
    assert summary["within_limits"] and summary["eval_cost_sum"] == pytest.approx(cost, rel=0.1)
    assert summary["simulator_steps"] <= 2 * summary["steps"]


@pytest.mark.slow
def test_the_page_runs_as_it_stands():
    page = (Path(__file__).parents[2] / "docs" / "batches.md").read_text("utf-8")
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    assert names["summary"]["eval_return"] >= 475
