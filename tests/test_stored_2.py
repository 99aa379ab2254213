"""What release 2 stored must open in every later one. Never rewrite the files in stored/."""

import json
import shutil
from pathlib import Path

import pytest
from harness import rows, run

from rl_train import logged
from rl_train.serving import DecisionLog, Server


@pytest.fixture(autouse=True)
def copy_of_release_2(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored" / "2", tmp_path, dirs_exist_ok=True)


@pytest.mark.filterwarnings("ignore:This run began with")
def test_a_mirror_of_a_run_with_memory_that_stopped_inside_a_rollout_goes_on(tmp_path):
    released = json.loads(Path("mirrored.json").read_bytes())
    logged_now = []
    options = {"mirror": f"file://{tmp_path}/mirrored", "on_row": logged_now.append}
    run(released["gin_file"], *released["gin_bindings"], **options)
    assert [row["step"] for row in logged_now] == [192, 256]
    for row, expected in zip(rows("run"), released["rows"], strict=True):
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_a_model_of_arms_with_features_serves_and_learns_from_its_decision_log():
    before = Server("model").scores({"x": 1.0})["b"]
    assert before == pytest.approx((0.69010337, 0.04767053))
    assert DecisionLog("decisions.sqlite", window=5).export("served.jsonl") == 1
    flags = ["--log=served.jsonl", "--action=arm", "--reward=reward", "--model=model"]
    assert logged.main(["update", *flags]) == 0
    assert Server("model").scores({"x": 1.0})["b"][0] > before[0]
