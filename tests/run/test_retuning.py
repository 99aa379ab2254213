"""What has begun keeps its settings when a shipped gin file is retuned."""

import shutil
import warnings
from functools import partial
from pathlib import Path

import pytest
from harness import run, study_in_this_process

from rl_train import UserError, train_eval
from rl_train.agents import Uniform
from rl_train.configuration import catalog
from rl_train.errors import RunWarning
from rl_train.storage.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("without_compiling")

BASE = """
train_eval.env = @LinearBandit
train_eval.agent = @Uniform
train_eval.eval_episodes = 0
train_eval.num_envs = 2
"""
BEFORE = "include 'base/old.gin'\ntrain_eval.num_steps = 4\n"
AFTER = f"{BASE}train_eval.num_envs = 3\ntrain_eval.num_steps = 9\nLinearBandit.num_arms = 3\n"
SAYS_SO = "began with other defaults than today's"


@pytest.fixture(autouse=True)
def retune(tmp_path, monkeypatch):
    """Ships tuned.gin. Calling this rewrites it, and takes away the file that it included."""
    monkeypatch.setattr(catalog, "__file__", str(tmp_path / "package/configuration/catalog.py"))
    folder = catalog.shipped_folder()
    (folder / "base").mkdir(parents=True)
    (folder / "base/old.gin").write_text(BASE)
    (folder / "tuned.gin").write_text(BEFORE)
    Path("mine.gin").write_text("include 'tuned.gin'\nRounds.steps = 2\n")

    def rewrite():
        shutil.rmtree(folder / "base")
        (folder / "tuned.gin").write_text(AFTER)

    return rewrite


def num_envs(root):
    return int(RunFolder(root).header()["settings"]["train_eval.num_envs"])


def test_a_run_keeps_its_settings_and_its_length_and_still_refuses_the_users_changes(retune):
    first = run("mine.gin", root_dir=None)
    retune()
    with pytest.warns(RunWarning, match=SAYS_SO):
        assert run("mine.gin", root_dir=None) == first
    with pytest.warns(RunWarning, match=SAYS_SO):
        assert run("mine.gin", "train_eval.num_steps = 8", root_dir=None)["steps"] == 8
    warnings.simplefilter("ignore", RunWarning)
    with pytest.raises(UserError, match=r"train_eval\.num_envs: 2 there, 3 here"):
        run("mine.gin", "train_eval.num_envs = 3", root_dir=None)
    Path("mine.gin").write_text("include 'tuned.gin'\n")
    with pytest.raises(UserError, match=r"Rounds\.steps: 2 there, 1 here"):
        run("mine.gin", root_dir=None)
    run("mine.gin", root_dir="new")
    assert num_envs("new") == 3


def test_a_new_comment_is_no_retuning():
    run("tuned")
    (catalog.shipped_folder() / "tuned.gin").write_text(f"# Better words.\n{BEFORE}")
    warnings.simplefilter("error", RunWarning)
    assert run("tuned")["steps"] == 4


def test_stages_that_are_added_keep_the_settings_too(retune):
    staged = partial(run, "tuned", "train_eval.agent = @LinUCB", "Stage.num_steps = 2")
    staged("train_eval.stages = [@Stage()]")
    retune()
    with pytest.warns(RunWarning, match=SAYS_SO):
        staged("train_eval.stages = [@Stage(), @Stage()]")
    assert num_envs("run/stages/2") == 2


def test_a_studys_new_seeds_keep_the_settings_even_once_its_manifest_is_lost(retune):
    study_in_this_process("study", "tuned", 1)
    retune()
    Path("study/study.json").unlink()
    with pytest.warns(RunWarning, match=SAYS_SO):
        (variant,) = study_in_this_process("study", "tuned", 2)
    assert (variant.steps, num_envs("study/runs/tuned/seed_1")) == (4, 2)


def test_a_run_from_python_keeps_the_defaults_that_its_agent_had(monkeypatch):
    monkeypatch.setattr(Uniform, "loop_defaults", {"train_eval.num_envs": 2})
    settings = {"root_dir": "run", "num_steps": 12, "eval_episodes": 0, "quiet": True}
    first = train_eval("CartPole-v1", Uniform, **settings)
    monkeypatch.setattr(Uniform, "loop_defaults", {"train_eval.num_envs": 3})
    with pytest.warns(RunWarning, match=SAYS_SO):
        assert train_eval("CartPole-v1", Uniform, **settings) == first


def test_another_shipped_experiment_is_not_taken_for_a_retuned_one():
    run("tuned")
    (catalog.shipped_folder() / "other.gin").write_text(AFTER)
    with pytest.raises(UserError, match=r"train_eval\.num_envs: 2 there, 3 here"):
        run("other")
