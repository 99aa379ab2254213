"""The user's code or data is edited between two commands."""

import importlib
import sys
import warnings
from pathlib import Path

import gymnasium
import pytest
from harness import PoolInThisProcess, run, study_in_this_process

from rl_train import UserError, report
from rl_train.errors import RunWarning
from rl_train.storage.study_folder import StudyFolder
from rl_train.study.planning import plan_study
from rl_train.study.runner import Runner

pytestmark = pytest.mark.usefixtures("without_compiling")

FILES = {
    "shop.py": '''
import gymnasium, numpy as np
import tariff

PRICES = np.loadtxt("prices.txt")
UNUSED = 1

class Shop(gymnasium.Env):
    """Sells."""
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, jackpot):
        self.fee, self.jackpot = float(open("fee.txt").read()), jackpot

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        reward = PRICES[0] - self.fee
        if action == 7:  # No probe gets here.
            reward = tariff.bonus() + self.jackpot + PRICES[-1]
        return np.float32([0]), reward, True, False, {}

    def render(self):
        return "plain"

gymnasium.register("Shop-v0", Shop, kwargs={"jackpot": 100})
''',
    "tariff.py": "RATE = 2\ndef bonus():\n    return 3 * RATE\ndef other():\n    return 4\n",
    "prices.txt": "5 6 7",
    "fee.txt": "1",
    "mine.gin": """
train_eval.env = @GymEnv
GymEnv.id = 'shop:Shop-v0'
train_eval.agent = @Uniform
train_eval.num_steps = 4
train_eval.eval_episodes = 1
""",
}
LONGER = "train_eval.num_steps = 8"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    yield
    as_in_a_new_process()


def as_in_a_new_process():
    for name in ("shop", "tariff"):
        sys.modules.pop(name, None)
    gymnasium.registry.pop("Shop-v0", None)
    importlib.invalidate_caches()


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))
    as_in_a_new_process()


def test_an_edit_that_bears_on_the_run_is_refused_by_name_and_no_other():
    run("mine.gin")
    for name, old, new, words in [
        ("shop.py", "+ self.jackpot", "- self.jackpot", "the code of shop.Shop"),
        ("tariff.py", "RATE = 2", "RATE = 20", "the code of tariff.RATE"),
        ("prices.txt", "7", "8", "PRICES in the environment"),
        ("fee.txt", "1", "1.01", "what the environment plays"),
        ("shop.py", '"jackpot": 100', '"jackpot": 50', "kwargs.jackpot in the environment"),
        ("shop.py", "Box(0, 9", "Box(0, 8", "observation space"),
    ]:
        edit(name, old, new)
        with pytest.raises(UserError, match=words):
            run("mine.gin", LONGER)
        edit(name, new, old)
    edit("shop.py", '"""Sells."""', '"""Sells things."""  # A comment.')
    edit("shop.py", "UNUSED = 1", "UNUSED = 2")
    edit("shop.py", '"plain"', '"pretty"')
    edit("shop.py", "        if action == 7", "        print(action)\n        if action == 7")
    edit("tariff.py", "return 4", "return 5")
    with warnings.catch_warnings(action="error", category=RunWarning):
        assert "accepted_changes" not in run("mine.gin", LONGER)


def test_an_accepted_edit_goes_on_and_is_told_by_the_summary_and_the_report(capsys):
    run("mine.gin")
    edit("fee.txt", "1", "2")
    with pytest.warns(RunWarning, match="what the environment plays. These results are for"):
        assert run([], mode="eval")["eval_return"] == 3
    with pytest.raises(UserError, match="accept_changes=True"):
        run([], mode="continuous_eval")
    summary = run("mine.gin", LONGER, accept_changes=True)
    assert summary["accepted_changes"] == [{"step": 4, "changed": ["what the environment plays"]}]
    assert run("mine.gin", LONGER) == summary
    assert report.main(["run"]) == 0
    assert "before and after a change in: what the env" in " ".join(capsys.readouterr().out.split())


def test_a_study_does_not_average_two_tasks_unless_told_to_and_then_says_so():
    study_in_this_process("study", "mine.gin", 1)
    edit("fee.txt", "1", "2")
    with pytest.raises(UserError, match="since runs of mine began: what the environment plays"):
        study_in_this_process("study", "mine.gin", 2)
    study, pool = StudyFolder("study"), PoolInThisProcess()
    planned = plan_study(study, pool, {"mine": "mine.gin"}, [{}], [], 1, accepts_changes=True)
    Runner(study, pool, *planned).run_seeds(range(2))
    study_in_this_process("study", "mine.gin", 2)
    assert report.main(["study"]) == 0
    assert "mix runs from before and after a change" in Path("study/report.html").read_text()


def test_a_report_keeps_apart_loose_runs_of_two_tasks(capsys):
    run("mine.gin", root_dir="runs/seed_0")
    edit("fee.txt", "1", "3")
    run("mine.gin", root_dir="runs/seed_1", seed=1)
    assert report.main(["runs"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "±" not in said.replace("Mean ± 95%", "")
    assert "after a change in" in said


def test_a_tensor_environment_is_probed_too(tmp_path):
    Path("tariff.py").write_text(
        "import gin, toy_envs\n"
        "@gin.configurable\n"
        "class Paid(toy_envs.Forever):\n"
        "    def step(self, *given):\n"
        "        state, reward, ended = super().step(*given)\n"
        "        return state, reward * float(open('fee.txt').read()), ended\n"
    )
    bindings = "import tariff", "train_eval.env = @Paid", "train_eval.eval_episodes = 0"
    Path("mine.gin").write_text("train_eval.agent = @Uniform\ntrain_eval.num_steps = 4")
    run("mine.gin", *bindings)
    Path("fee.txt").write_text("2")
    with pytest.raises(UserError, match="what the environment plays"):
        run("mine.gin", *bindings)
