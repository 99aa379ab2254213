"""What a release stored must open in every later one. Never rewrite the files in stored/."""

import contextlib
import hashlib
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from harness import opened, rows, run, study_in_this_process

from rl_train import UserError, export, load_policy, logged, report, run_experiment
from rl_train.serving import DecisionLog, Server
from rl_train.storage.study_folder import StudyFolder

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


@pytest.fixture(params=["dqn_gym", "sac_gym", "priorities", "neural_bandit"])
def unfinished(request):
    """A run that was stopped half-way, and what its release gave from there."""
    root = f"unfinished/{request.param}"
    return root, json.loads(Path(f"{root}.json").read_text("utf-8"))


def arrays(root, step, part):
    with np.load(f"{root}/checkpoints/step_{step:012d}/{part}.npz") as stored:
        return dict(sorted(stored.items()))


def assert_rows(root, released):
    for row, expected in zip(rows(root), released, strict=True):
        for name, value in expected.items():
            assert row[name] == (None if value is None else pytest.approx(value, rel=1e-3)), name


def same_command(root, released, *more):
    bindings = [*released["gin_bindings"], *more]
    return run(released["gin_file"], *bindings, root_dir=root, seed=released["seed"])


@pytest.mark.filterwarnings("ignore:This run began with")
def test_an_unfinished_run_loads_exactly_and_goes_on_as_its_release_did(unfinished):
    root, released = unfinished
    digest = hashlib.sha256()
    for part in ("policy", "average", "learner"):
        for name, array in arrays(root, released["step"], part).items():
            digest.update(name.encode() + array.tobytes())
    shutil.copytree(root, "no_further")
    loaded = same_command("no_further", released, f"train_eval.num_steps = {released['step']}")
    assert loaded["parameters_sha256"] == digest.hexdigest()

    summary = same_command(root, released)
    assert_rows(root, released["rows"])
    policy = arrays(root, summary["steps"], "policy")
    with np.load(f"{root}.final_policy.npz") as expected:
        for name, array in expected.items():
            np.testing.assert_allclose(policy[name], array, rtol=1e-3, atol=1e-4)


def test_an_unfinished_run_is_evaluated_and_exported_as_its_release_did(unfinished):
    root, released = unfinished
    result = run_experiment(root_dir=root, mode="eval", quiet=True)
    assert result["eval_return"] == pytest.approx(released["eval_return"], rel=1e-4)
    assert export.main([f"--root_dir={root}", "--format=saved_model", "--output=exported"]) == 0
    model = tf.saved_model.load("exported")
    dtype = tf.float64 if "bandit" in root else tf.float32
    observation = tf.constant(released["observations"], dtype)
    served = model.signatures["serving_default"](observation=observation)
    for actions in (served["action"], load_policy(root)(released["observations"])):
        np.testing.assert_allclose(actions, released["actions"], atol=1e-5)


@pytest.mark.filterwarnings("ignore:This run began with", "ignore:This study began with")
def test_a_study_of_a_template_takes_more_steps_and_seeds_as_its_release_did():
    root = "template_study"
    study_in_this_process(root, f"{root}/mine.gin", 2, "train_eval.num_steps = 96")
    for seed, released in json.loads(Path(root, "rows_with_96_steps.json").read_bytes()).items():
        assert_rows(f"{root}/runs/mine/seed_{seed}", released)
    with pytest.raises(UserError, match=r"DQN\.double: False there, True here"):
        study_in_this_process(root, f"{root}/mine.gin", 2, "DQN.double = True")


@pytest.mark.parametrize("template", ["dqn_gym", "sac_gym"])
def test_a_template_takes_every_binding_that_it_took(template):
    def in_effect(bindings):
        with (
            mock.patch("rl_train.loop.driver.HostCall"),  # Nothing need be traced.
            mock.patch("rl_train.loop.host_programs.make"),
            opened(template, *bindings) as gin_plan,
            contextlib.closing(gin_plan.build(1, evaluates=False)) as experiment,
        ):
            return experiment.config.values

    lines = Path(f"unfinished/{template}/config.gin").read_text("utf-8").splitlines()
    released = dict(line.split(" = ") for line in lines if line)
    # Each on its own: today's file builds what it names, and under the same scope.
    today = in_effect([f"GymEnv.id = {released['GymEnv.id']}", "Replay.capacity = 400"])
    assert released.keys() - today.keys() == set()
    # All together: none is refused, and no binding of the template's wins over it.
    assert released.items() - in_effect(list(filter(None, lines))).items() == set()
