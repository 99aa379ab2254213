"""Bandit runs that release 1 stopped at step 64, and the rows that it gave up to step 128."""

import json
import shutil
from pathlib import Path

import pytest
import shelf
from harness import rows, run

from rl_train import load_policy, run_experiment

pytestmark = pytest.mark.filterwarnings("ignore:This run began with")


@pytest.fixture(autouse=True)
def copy_of_the_runs(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/1/bandits", tmp_path, dirs_exist_ok=True)


def goes_on_as_release_1_did(name, *lengths):
    released = json.loads(Path(f"{name}.json").read_bytes())
    for steps in lengths:
        bindings = [*released["gin_bindings"], f"train_eval.num_steps = {steps}"]
        run(released["gin_file"], *bindings, root_dir=name)
    for row, expected in zip(rows(name), released["rows"], strict=True):
        assert {figure: row[figure] for figure in expected} == pytest.approx(expected, rel=1e-3)
    return released["rows"][-1]


def test_a_run_of_the_table_template_keeps_its_fixed_alpha():
    goes_on_as_release_1_did("dataset", 128)
    assert "LinUCB.alpha = 1.0" in Path("dataset/config.gin").read_text("utf-8")


def test_arm_features_stay_context_to_a_linear_agent_through_two_restarts():
    goes_on_as_release_1_did("shelf", 96, 128)
    assert load_policy("shelf")(shelf.Shelf().reset(seed=0)[0]) in range(4)


def test_arm_features_stay_context_to_a_network_and_its_normaliser():
    last = goes_on_as_release_1_did("neural", 128)
    evaluated = run_experiment(root_dir="neural", mode="eval", quiet=True)
    assert evaluated["eval_return"] == pytest.approx(last["eval_return"], rel=1e-3)
