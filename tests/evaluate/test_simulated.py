"""`evaluate` and `record` in a simulator."""

import inspect
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import rl_train
from rl_train import EpisodeDataset, UserError, evaluate, record
from rl_train.agents import DQN
from rl_train.envs import CartPole
from rl_train.errors import RunWarning
from rl_train.vector import host_envs


class Shop(gymnasium.Env):
    """Pays the action, from 1 to 3, and a day's luck. Its days differ in length."""

    action_space = spaces.Discrete(3, start=1)
    observation_space = spaces.Dict(luck=spaces.Box(-99, 99, (2,)), hour=spaces.Discrete(9))

    def __init__(self, seeds=None):
        self._seeds = [] if seeds is None else seeds

    def reset(self, *, seed=None, options=None):
        self._seeds.append(seed)
        self._hour, self._end = 0, np.random.randint(2, 6)
        return self._look(), self._info()

    def step(self, action):
        assert self.action_space.contains(action)
        self._hour += 1
        reward, is_over = action + self._luck[0], self._hour == self._end
        return self._look(), reward, is_over and self._end > 3, is_over, self._info()

    def _look(self):
        self._luck = np.random.normal(0, 10, 2).astype(np.float32)
        return {"luck": self._luck, "hour": self._hour}

    def _info(self):
        return {"action_mask": np.array([self._hour % 2, 1, 1 - self._hour % 2], np.int8)}


class Tank(gymnasium.Env):
    """It never ends."""

    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return [0.5], {}

    def step(self, action):
        return [0.5], action.sum(), False, False, {}


def test_policies_meet_the_same_luck_though_one_draws_noise_from_the_same_generator():
    def noisy(seen):
        np.random.random(random.randrange(9))
        return 2

    np.random.seed(1), random.seed(1)
    before = np.random.get_state()[1].tolist(), random.getstate()
    policies = {"high": lambda _: 3, "same": noisy, "low": lambda _: 1, "today": lambda _: 2}
    high, same, low, today = evaluate(policies, Shop, baseline="today", episodes=20)
    assert (np.random.get_state()[1].tolist(), random.getstate()) == before
    verdicts = [each["verdict"] for each in (high, same, low, today)]
    assert verdicts == ["better", "no detectable difference", "worse", None]
    assert same["difference_low"] == same["difference_high"] == 0
    assert high["difference"] == pytest.approx(high["value"] - today["value"])
    assert high["low"] < today["value"] and high["difference_low"] > 2


def test_a_verdict_allows_for_the_number_of_candidates():
    from rl_train.comparisons.means import Mean
    from rl_train.evaluate.comparison import Comparison, Result

    result = Result("a", difference=Mean(1.01 * stats.t.isf(0.025, 99), 1, 100))
    assert Comparison("", [], [result, Result("the baseline")]).verdict(result) == "better"
    assert Comparison("", [], [result] * 2).verdict(result) == "no detectable difference"


def test_the_episodes_are_new_to_training_and_to_a_recording():
    evaluated, recorded = [], []
    evaluate(lambda _: 2, Shop, env_kwargs={"seeds": evaluated}, episodes=5)
    record(lambda _: 2, Shop, "log.csv", env_kwargs={"seeds": recorded}, episodes=5)
    used = {host_envs.evaluation_seed(0, n) for n in range(50)}
    used |= {host_envs.training_seed(0, 0, n) for n in range(50)}
    assert len(set(evaluated[-5:]) - used - set(recorded)) == 5


def test_a_policy_with_memory_and_masks_plays_side_by_side_as_it_does_alone():
    agent = partial(DQN, network=rl_train.GRU(8))
    rl_train.train_eval(
        Shop,
        agent,
        root_dir="run",
        num_steps=200,
        num_envs=1,
        eval_episodes=0,
        replay=rl_train.Replay(200),
        rounds=rl_train.Rounds(100, 1, 100),
    )
    policy = rl_train.load_policy("run")

    class Alone:
        def reset(self):
            self.state = None

        def __call__(self, seen):
            mask = [seen["hour"] % 2, 1, 1 - seen["hour"] % 2]
            action, self.state = policy({"observation": seen, "action_mask": mask}, self.state)
            return action

    loaded, _ = evaluate("run", Shop, baseline=Alone(), episodes=13, root_dir="verdict")
    assert loaded["difference_low"] == loaded["difference_high"] == 0
    assert "at 0.0% of the steps" in Path("verdict/report.html").read_text()
    with pytest.raises(UserError, match="'run' cannot act: The observation must have the parts"):
        evaluate("run", "CartPole-v1")


def test_the_report_says_where_the_policies_differ_and_keeps_names_as_text():
    def new(seen):
        return 3 if seen["luck"][1] > 0 else 2

    evaluate({"<b>=new": new}, Shop, baseline=lambda _: 2, root_dir="verdict")
    page = Path("verdict/report.html").read_text()
    assert "<b>" not in page and "it plays 3 at 100% of the steps, in place of 0%" in page
    first = Path("verdict/changes.csv").read_text().splitlines()[1]
    assert first.startswith("<b>=new,observation_luck_1,")


def test_a_function_plays_a_tensor_environment():
    policies = {"lean": lambda seen: seen[2] > 0, "left": lambda _: 0}
    lean, left = evaluate(policies, CartPole, baseline="left", episodes=5)
    assert 8 <= left["value"] <= 11 and lean["value"] > 25 and lean["verdict"] == "better"


def test_an_endless_episode_is_cut_off_and_amounts_are_clipped(capsys):
    (row,) = evaluate(lambda _: [5, 0.5], Tank, episodes=2, max_episode_steps=30)
    printed = capsys.readouterr().out
    assert row["value"] == 45 and "after 30 steps, and were cut off" in printed
    assert "clipped" in printed
    with pytest.warns(RunWarning, match="cut off"):
        record(lambda _: [0, 0], Tank, "log.csv", episodes=1, max_episode_steps=30)


@pytest.mark.parametrize(
    ("env", "action", "words"),
    [
        (Shop, 0, "0. An action here is a whole number from 1 to 3"),
        (Shop, 1.5, "1.5"),
        (Shop, None, "None"),
        (Shop, "up", "'up'"),
        (Tank, 0.5, r"0.5. An action here is finite numbers of shape \(2,\)"),
        (Tank, [0, np.nan], r"\[0, nan\]"),
    ],
)
def test_an_invalid_action_names_the_policy(env, action, words):
    with pytest.raises(UserError, match=f"The policy 'mine' played {words}"):
        evaluate({"mine": lambda _: action}, env)


def test_a_misspelt_baseline_gets_the_nearest_name():
    with pytest.raises(UserError, match="Did you mean 'today'"):
        evaluate({"new": print, "today": print}, Shop, baseline="todya")


def test_a_recording_is_read_back_exactly_from_either_format():
    seen = []

    def watching(observation):
        seen.append([observation["hour"], *observation["luck"], action := np.random.randint(1, 4)])
        observation["luck"][:] = 0
        return action

    logs = []
    for path in ("it's [1]/log.csv", "log.parquet"):
        seen.clear()
        keywords = record(watching, Shop, path, episodes=12)
        logs += [log := EpisodeDataset(path, **keywords).recording]
        assert np.column_stack([*log.observation.values(), log.action]).tolist() == seen
    assert list(log.observation) == ["observation_hour", "observation_luck_0", "observation_luck_1"]
    assert log.terminated[log.starts[1:] - 1].tolist() == (np.diff(log.starts) > 3).tolist()
    logs.append(EpisodeDataset(path, time="step", terminated="terminated").recording)
    assert len({each.fingerprint for each in logs}) == 1


def test_a_recording_overwrites_nothing_and_leaves_no_half_file():
    Path("log.csv").write_text("mine")
    with pytest.raises(UserError, match="overwrite=True"):
        record(lambda _: 2, Shop, "log.csv")
    with pytest.raises(ZeroDivisionError):
        record(lambda _: 1 / 0, Shop, "log.csv", overwrite=True)
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [("log.csv", "mine")]
    record(lambda _: 2, Shop, "log.csv", episodes=1, overwrite=True)
    assert Path("log.csv").read_text().startswith("episode,step,observation_hour,")


def test_the_command_takes_functions_by_name(capsys):
    Path("rules.py").write_text("def lean(seen): return seen[2] > 0\ndef left(seen): return 0")
    flags = ["--policy=new=rules:lean", "--env=CartPole-v1", "--episodes=5"]
    assert evaluate.main([*flags, "--baseline=rules:left"]) == 0
    assert capsys.readouterr().out.endswith("Verdict: new is better than rules:left.\n")
    assert evaluate.main([*flags, "--baseline=rules:lift"]) == 2
    assert "rules:lift cannot be imported" in capsys.readouterr().err


@pytest.mark.parametrize("first", ["import rl_train.evaluate.command", "rl_train.evaluate"])
def test_the_package_is_the_function_whichever_is_imported_first(first):
    code = f"import rl_train, sys; {first}; import rl_train.evaluate.public; "
    code += "from rl_train import evaluate; assert callable(evaluate) and "
    code += "callable(rl_train.evaluate) and 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert next(iter(inspect.signature(evaluate).parameters)) == "policies"
