"""What a release stored must open in every later one. Never rewrite the files in stored/."""

import shutil
from pathlib import Path

import pytest
from harness import rows, run

from rl_train import load_policy, logged, report
from rl_train.serving import DecisionLog, Server
from rl_train.studies.manifest import StudyFolder

RUN = "study/runs/s/seed_0"


@pytest.fixture(autouse=True)
def copy_of_version_1(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored" / "1", tmp_path, dirs_exist_ok=True)


@pytest.mark.filterwarnings("ignore:This run began with versions")
def test_a_study_is_reported_and_its_run_acts_and_goes_on():
    assert [variant.experiment for variant in StudyFolder("study").variants()] == ["s"]
    assert report.main(["study"]) == 0
    assert load_policy(RUN)([0.0, 0.0, 0.1, 0.0]) in (0, 1)
    before = rows(RUN)
    assert run(f"{RUN}/config.gin", "train_eval.num_steps = 60", root_dir=RUN)["updates"] == 25
    assert rows(RUN)[:-1] == before


def test_a_model_serves_and_learns_from_its_decision_log():
    scores = Server("model").scores({"x": 1, "plan": "pro"})
    assert scores["a"] == pytest.approx((0.87734723, 0.82757132))
    assert DecisionLog("decisions.sqlite", window=5).export("served.jsonl") == 1
    flags = ["--log=served.jsonl", "--action=arm", "--reward=reward", "--model=model"]
    assert logged.main(["update", *flags]) == 0
    assert Server("model").scores({"x": 1, "plan": "pro"})["b"][0] > scores["b"][0]
