import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import rows, run

import rl_train
from rl_train import UserError, load_policy
from rl_train.errors import RunWarning
from rl_train.storage.run_folder import RunFolder

STAGED = """
include 'lints_wheel.gin'
train_eval.log_every = 32
train_eval.stages = [@easy/Stage(), @hard/Stage()]
easy/Stage.num_steps = 64
easy/Stage.bindings = ['WheelBandit.delta = 0.5']
hard/Stage.num_steps = 96
"""


@pytest.mark.usefixtures("without_compiling")
def test_the_shipped_stages_carry_weights_and_steps_and_are_ordinary_runs():
    lengths = [f"{name}/Stage.num_steps = 64" for name in ("short", "wide", "long_pole")]
    summary = run(
        "dqn_cartpole_stages", *lengths, "Rounds.warmup_steps = 16", "train_eval.eval_episodes = 0"
    )
    assert (summary["steps"], summary["updates"]) == (192, 9)
    assert [row["step"] for row in rows("run")] == [64, 128, 192]
    observations = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    narrow, wide = (load_policy(f"run/stages/{number}", 64)._agent for number in (1, 2))
    assert (narrow.network.layers, wide.network.layers) == ((32, 32), (64, 64))
    np.testing.assert_allclose(wide.scores(observations), narrow.scores(observations), atol=1e-6)
    last = load_policy("run")
    assert (last.step, type(last._agent.optimizer).__name__) == (192, "RMSProp")


@pytest.mark.usefixtures("without_compiling")
def test_totals_run_on_over_stages_and_only_the_last_stage_may_grow():
    Path("staged.gin").write_text(STAGED)
    summary = run("staged.gin")
    regrets = [stage.summary()["cumulative_regret"] for stage in RunFolder("run").stages()]
    assert summary["cumulative_regret"] == rows("run")[-1]["cumulative_regret"] == sum(regrets)
    assert (
        run("run/config.gin", root_dir="again")["parameters_sha256"] == summary["parameters_sha256"]
    )
    for change in ("easy/Stage.num_steps = 128", "easy/Stage.num_steps = 32", "LinTS.alpha = 1"):
        with pytest.raises(UserError, match="holds a different run"):
            run("staged.gin", change)
    assert run("staged.gin") == summary
    assert run("staged.gin", "hard/Stage.num_steps = 128")["steps"] == 192
    results = rl_train.run_experiment(root_dir="run", mode="eval_all", quiet=True)["results"]
    assert [row["step"] for row in results] == [0, 64, 160, 192]

    Path("again/stages/1/summary.json").write_text("")
    with pytest.warns(RunWarning, match="written again"):
        assert run("staged.gin", root_dir="again")["cumulative_regret"] == sum(regrets)
    shutil.rmtree("again/stages")
    with pytest.raises(UserError, match=r"run\.json is missing"):
        run("staged.gin", root_dir="again", seed=1)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("hard/Stage.bindings = ['LinTS.alfa = 1']", "Did you mean 'alpha'"),
        ("hard/Stage.bindings = ['LinUCB.alpha = 1']", "has no effect"),
        ("LinUCB.alpha = 1", "has no effect"),
        (
            "hard/Stage.bindings = ['WheelBandit.delta = 0.9']\nWheelBandit.delta = 0.1",
            "every stage sets it",
        ),
        ("train_eval.num_steps = 5", "each Stage has its own"),
    ],
)
def test_a_mistake_in_any_stage_is_refused_before_the_first_trains(binding, message):
    Path("staged.gin").write_text(STAGED)
    with pytest.raises(UserError, match=message):
        run("staged.gin", binding)
    assert not Path("run").exists()


@pytest.mark.usefixtures("without_compiling")
def test_a_stage_that_stops_early_hands_over_and_a_late_signal_is_heard():
    Path("staged.gin").write_text(STAGED)
    rule = ["EarlyStopping.metric = 'episodes'", "EarlyStopping.target = 1"]
    bindings = [f"easy/Stage.bindings = {rule}", "train_eval.eval_episodes = 1"]
    with pytest.raises(KeyboardInterrupt):  # At the first stage's closing evaluation.
        run("staged.gin", *bindings, on_evaluation=lambda row: signal.raise_signal(signal.SIGTERM))
    assert len(RunFolder("run").stages()) == 1
    summary = run("staged.gin", *bindings)
    assert (summary["steps"], summary["stopped_early"][:8]) == (32 + 96, "stage 1:")


@pytest.mark.slow
def test_kills_at_random_moments_and_a_full_disk_leave_an_unbroken_runs_bits():
    script = Path(__file__).parents[2] / "benchmarks/crashes.py"
    done = subprocess.run([sys.executable, script, "--short"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "same parameters and rows" in done.stdout


def test_a_stage_that_would_make_no_update_is_refused_before_the_first_has_trained():
    with pytest.raises(UserError, match=r"nothing in 640 steps.*num_steps of stage 2"):
        run("dqn_cartpole_stages", "wide/Stage.num_steps = 640")
    assert not Path("run/stages").exists()


def test_a_stage_that_repeats_a_tables_rows_leaves_its_score_as_it_was():
    Path("t.csv").write_text("x,y\n1,a\n2,b\n3,a\n4,b\n")
    table = ["DatasetBandit.path = 't.csv'", "DatasetBandit.label = 'y'", "Stage.num_steps = 4"]
    summary = run("linucb_dataset", *table, "train_eval.stages = [@Stage(), @Stage()]")
    assert summary["uniform_regret"] == 2
    assert summary["suboptimal_arm_rate"] == summary["cumulative_regret"] / 4 > 0
