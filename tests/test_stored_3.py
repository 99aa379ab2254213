"""What release 3 stored must open in every later one. Never rewrite the files in stored/."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from harness import assert_final_policy_as_released, rows, study_in_this_process

from rl_train import load_policy, logged, report
from rl_train.serving import DecisionLog, Server

RUNS = ["dqn", "c51_batch", "crossq", "limits", "iql", "head_start"]
pytestmark = pytest.mark.filterwarnings("ignore:This run began with", "ignore:This study began")


@pytest.fixture(autouse=True)
def tank(tmp_path, monkeypatch):
    """The user's module, from this test's copy."""
    shutil.copytree(Path(__file__).parent / "stored" / "3", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("tank")
    del sys.modules["tank"]


def figures(name):
    """What release 3 gave when it went on from what it had stored."""
    return json.loads(Path(f"{name}.json").read_bytes())


def assert_rows(root, released):
    for row, expected in zip(rows(root), released, strict=True):
        for name, value in expected.items():
            assert row[name] == (None if value is None else pytest.approx(value, 1e-3, 1e-4)), name


def assert_acts(policy, released):
    actions = tf.nest.flatten(policy(released["observations"]))
    for part, expected in zip(actions, released["actions"], strict=True):
        np.testing.assert_allclose(part, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The policy of step 128 has not been shown")
@pytest.mark.parametrize("root", RUNS)
def test_an_unfinished_run_acts_as_it_did(root):
    assert_acts(load_policy(root, "latest"), figures(root))


@pytest.mark.parametrize(
    "root", [RUNS[0], *(pytest.param(name, marks=pytest.mark.slow) for name in RUNS[1:])]
)
def test_an_unfinished_run_goes_on_under_the_same_call(root, tank):
    logged_now = []
    tank.call(root, on_row=logged_now.append)
    assert [row["step"] for row in logged_now] == [192, 256]
    assert_rows(root, figures(root)["rows"])
    assert_final_policy_as_released(root)


def test_a_mirror_gives_its_policy(tmp_path):
    assert_acts(load_policy(f"file://{tmp_path}/mirrored", "latest"), figures("mirrored"))


def test_a_study_is_reported_and_goes_on_with_more_steps_and_seeds():
    assert report.main(["study"]) == 0
    study_in_this_process("study", "mine.gin", 2, "train_eval.num_steps = 192")
    released = figures("study")
    assert len(released) == 2
    for folder, expected in released.items():
        assert_rows(f"study/{folder}", expected)


@pytest.mark.parametrize("model", ["linear", "trees"])
def test_a_model_serves_and_learns_from_its_decision_log(model):
    released = figures(model)
    scores = Server(model).scores(released["request"])
    assert scores == {arm: pytest.approx(tuple(each)) for arm, each in released["scores"].items()}
    assert DecisionLog(f"{model}.sqlite", window=5).export("served.jsonl") == 40
    served = [json.loads(line) for line in Path("served.jsonl").read_bytes().splitlines()]
    assert sum(row["reward"] for row in served) == released["earned"]
    flags = ["--log=served.jsonl", "--action=arm", "--reward=reward", f"--model={model}"]
    assert logged.main(["update", *flags]) == 0
    assert Server(model).scores(released["request"])["b"][0] > scores["b"][0]
