"""What release 2 stored must open in every later one. Never rewrite the files in stored/."""

import importlib
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from harness import assert_final_policy_as_released, rows, run, study_in_this_process

from rl_train import MLP, Checkpoints, UserError, load_policy, logged, report, train_eval
from rl_train.agents import PPO
from rl_train.serving import DecisionLog, Server


@pytest.fixture(autouse=True)
def copy_of_release_2(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored" / "2", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def corridor(tmp_path, monkeypatch):
    """The user's module, from this test's copy."""
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("corridor")
    del sys.modules["corridor"], gymnasium.registry["Corridor-v0"]


def figures(name):
    """What release 2 gave when it went on from what it had stored."""
    return json.loads(Path(f"{name}.json").read_bytes())


def assert_rows(root, released):
    for row, expected in zip(rows(root), released, strict=True):
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-4)


def assert_ended_as_released(root):
    assert_rows(root, figures(root)["rows"])
    assert_final_policy_as_released(root)


@pytest.mark.parametrize("root", ["function", "lambda", "with_key"])
def test_an_unfinished_run_acts_as_it_did(root):
    released = figures(root)
    assert load_policy(root, "latest")(released["observations"]).tolist() == released["actions"]


def test_an_unfinished_run_with_memory_acts_and_remembers_as_it_did():
    released, policy, state = figures("ppo_gru_gym"), load_policy("ppo_gru_gym", "latest"), None
    for observation, expected in zip(released["observations"], released["actions"], strict=True):
        action, state = policy(observation, state)
        assert action == expected
    np.testing.assert_allclose(state, released["state"], atol=1e-5)


@pytest.mark.filterwarnings("ignore:This run began with")
@pytest.mark.parametrize("root", ["ppo_gru_gym", "with_key"])
def test_an_unfinished_run_goes_on_under_the_same_command(root, corridor):
    released, logged_now = figures(root), []
    options = {"root_dir": root, "seed": released["seed"], "on_row": logged_now.append}
    run(released["gin_file"], *released["gin_bindings"], **options)
    assert [row["step"] for row in logged_now] == [192, 256]
    assert_ended_as_released(root)


@pytest.mark.filterwarnings("ignore:This run began with")
@pytest.mark.parametrize("root", ["function", "lambda"])
def test_an_unfinished_run_from_python_goes_on_under_the_same_call(root, corridor):
    logged_now = []
    train_eval(
        corridor.make if root == "function" else corridor.with_fee(0.3),
        partial(PPO, rollout_length=24, minibatches=2, epochs=1, network=MLP((4,))),
        root_dir=root,
        num_envs=2,
        num_steps=256,
        log_every=64,
        eval_every=128,
        eval_episodes=2,
        checkpoints=Checkpoints(keep=1),
        on_row=logged_now.append,
        quiet=True,
    )
    assert [row["step"] for row in logged_now] == [192, 256]
    assert_ended_as_released(root)


@pytest.mark.filterwarnings("ignore:This run began with")
def test_sac_goes_on_with_a_bound_that_a_new_run_is_refused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    released = figures("large_bound")
    with pytest.raises(UserError, match="finite bounds"):
        run(released["gin_file"], *released["gin_bindings"], root_dir="new")
    run(released["gin_file"], *released["gin_bindings"], root_dir="large_bound")
    assert_ended_as_released("large_bound")
    assert load_policy("large_bound")([0.0]) > 1e8


@pytest.mark.filterwarnings("ignore:This run began with", "ignore:This study began with")
def test_an_unfinished_study_is_reported_and_goes_on_with_one_more_seed(corridor):
    released = figures("study")
    assert report.main(["study"]) == 0
    assert "'fee': 0.1" in Path("study/results.csv").read_text("utf-8")
    study_in_this_process("study", "mine.gin", 2, swept=released["sweeps"])
    assert len(released["rows"]) == len(list(Path("study").glob("runs/*/*/seed_*"))) == 4
    for folder, expected in released["rows"].items():
        assert_rows(f"study/{folder}", expected)


@pytest.mark.filterwarnings("ignore:This run began with")
def test_a_mirror_of_a_run_with_memory_that_stopped_inside_a_rollout_goes_on(tmp_path):
    released = figures("mirrored")
    logged_now = []
    options = {"mirror": f"file://{tmp_path}/mirrored", "on_row": logged_now.append}
    run(released["gin_file"], *released["gin_bindings"], **options)
    assert [row["step"] for row in logged_now] == [192, 256]
    assert_rows("run", released["rows"])


def test_a_model_of_arms_with_features_serves_and_learns_from_its_decision_log():
    before = Server("model").scores({"x": 1.0})["b"]
    assert before == pytest.approx((0.69010337, 0.04767053))
    assert DecisionLog("decisions.sqlite", window=5).export("served.jsonl") == 1
    flags = ["--log=served.jsonl", "--action=arm", "--reward=reward", "--model=model"]
    assert logged.main(["update", *flags]) == 0
    assert Server("model").scores({"x": 1.0})["b"][0] > before[0]
