"""The study command, with real worker processes."""

import csv
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import is_alive, rows, run, wait_until

from rl_train import study
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.study_folder import StudyFolder

pytestmark = pytest.mark.slow

SUPPORT = Path(__file__).parents[1] / "support"
HELD = """
import held
include 'lints_linear.gin'
train_eval.num_steps = 2_560
train_eval.checkpoint_every = 640
"""
TRAPPED = """
train_eval.env = @GymEnv
train_eval.agent = @LinTS
train_eval.num_steps = 60
train_eval.log_every = 10
train_eval.checkpoint_every = 20
train_eval.eval_episodes = 0
GymEnv.id = 'toy_envs:Trapped-v0'
"""


@pytest.fixture(autouse=True)
def workers_find_the_toy_environments(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT), prepend=os.pathsep)


def table(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def trapped(name, **kwargs):
    Path(f"{name}.gin").write_text(f"{TRAPPED}GymEnv.kwargs = {kwargs}", encoding="utf-8")
    return f"{name}.gin"


def test_a_study_sweeps_confirms_resumes_and_repeats_no_run(capsys, forked_workers):
    flags = ["lints_wheel", "uniform_linear", "--root_dir=s", "--fresh_seeds=2"]
    flags.append("--gin_bindings=train_eval.num_steps=640")
    assert study.main([*flags, "--seeds=2", "--sweep=LinTS.alpha=[10]"]) == 0
    finished = {path: path.stat().st_mtime_ns for path in Path("s").rglob("summary.json")}
    assert len(finished) == 4
    assert study.main([*flags, "--seeds=3", "--sweep=LinTS.alpha=[10.0,1000]"]) == 0
    assert "4 of 9 runs had already finished" in capsys.readouterr().err
    assert all(path.stat().st_mtime_ns == then for path, then in finished.items())

    results = table("s/results.csv")
    assert sorted((row["experiment"], row["LinTS.alpha"], row["seed"]) for row in results) == [
        (name, alpha, seed)
        for name, alpha in (
            ("lints_wheel", "10.0"),
            ("lints_wheel", "1000"),
            ("uniform_linear", ""),
        )
        for seed in "012"
    ]
    assert {row["seed"] for row in table("s/confirmation.csv")} == {"1000000", "1000001"}
    # Rivals met the same contexts, and a worker's third seed equals that run on its own.
    rivals = [row for row in results if (row["experiment"], row["seed"]) == ("lints_wheel", "2")]
    assert rivals[0]["uniform_regret"] == rivals[1]["uniform_regret"]
    alone = run("lints_wheel", "train_eval.num_steps = 640", seed=2)
    assert alone["parameters_sha256"] == rivals[0]["parameters_sha256"]

    changed = [
        *flags,
        "--seeds=3",
        "--sweep=LinTS.alpha=[5]",
        "--gin_bindings=LinTS.intercept=False",
    ]
    assert study.main(changed) == 2
    assert "LinTS.intercept: True there, False here" in capsys.readouterr().err


def test_a_failed_run_stops_no_other_and_a_killed_workers_run_resumes(
    capsys, tmp_path, forked_workers
):
    odd = "<b>$é$=1"
    files = [
        trapped("raises", trap="raise"),
        trapped(odd, trap="kill", flag=str(tmp_path / "flag")),
    ]
    assert study.main([*files, "--seeds=1", "--root_dir=s"]) == 1
    assert (
        "Failed: runs/raises/seed_0: ZeroDivisionError: the simulator broke"
        in capsys.readouterr().err
    )
    assert "Traceback" in Path("s/runs/raises/seed_0/failure.txt").read_text()
    assert Path("flag").exists()
    (result,) = table("s/results.csv")
    assert (result["experiment"], result["parameters_sha256"]) == (
        odd,
        run(trapped("calm"))["parameters_sha256"],
    )
    assert rows(f"s/runs/{odd}/seed_0") == rows("run")


def test_an_exit_fails_its_run_and_a_dead_workers_simulator_holds_nothing_up(
    capsys, tmp_path, forked_workers
):
    files = trapped("exits", trap="exit"), trapped("dies", trap="orphan", flag=str(tmp_path / "f"))
    assert study.main([*files, "--seeds=1", "--workers=1", "--root_dir=s"]) == 1
    assert "Failed: runs/exits/seed_0: The run did not finish" in capsys.readouterr().err
    assert [row["experiment"] for row in table("s/results.csv")] == ["dies"]


def test_a_killed_study_leaves_no_worker_and_resumes_to_an_unbroken_ones_results(forked_workers):
    shutil.copy(SUPPORT / "held.py", ".")
    Path("mine.gin").write_text(HELD)
    Path("hold").touch()
    flags = ["mine.gin", "--seeds=2", "--root_dir=s"]
    process = subprocess.Popen(
        [sys.executable, "-m", "rl_train.study", *flags],
        env=os.environ | {"HOLD": str(Path("hold").absolute())},
    )
    folder = RunFolder("s/runs/mine/seed_0")
    wait_until(lambda: len(folder.checkpointer.steps()) > 1 or process.poll() is not None)
    workers = psutil.Process(process.pid).children()
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert folder.summary() is None
    wait_until(lambda: not any(map(is_alive, workers)))

    assert study.main(flags) == 0
    assert folder.summary()["parameters_sha256"] == run("mine.gin")["parameters_sha256"]
    assert rows(folder.path) == rows("run")


def test_a_sweep_with_no_effect_is_refused_before_any_training(capsys, forked_workers):
    assert study.main(["linucb_wheel", "--seeds=1", "--root_dir=s", "--sweep=LinTS.alpha=[1]"]) == 2
    assert (
        "no effect in any of these experiments. Did you mean LinUCB.alpha"
        in capsys.readouterr().err
    )
    assert StudyFolder("s").variants() == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seeds=0"], "--seeds must be"),
        (["--seeds=1000000"], "at most 100,000 runs"),
        (["--seeds=1", "--sweep=train_eval.seed=[1]"], "Use --seeds"),
    ],
)
def test_bad_flags_get_one_line(flags, message, capsys):
    assert study.main(["linucb_wheel", "--root_dir=s", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
