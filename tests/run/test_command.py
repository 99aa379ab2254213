"""The command, as a user types it."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from rl_train import run
from rl_train.storage.run_folder import RunFolder

COMMAND = [sys.executable, "-m", "rl_train.run"]


@pytest.mark.parametrize(("flag", "shown"), [("--help", "--gin_file"), ("--list", "sac_pendulum")])
def test_help_and_list_answer_without_tensorflow(flag, shown):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], flag],
        capture_output=True,
        text=True,
        check=True,
    )
    assert shown in done.stdout
    assert "tensorflow" not in done.stderr


def test_a_users_module_runs_with_no_noise_and_keeps_its_thread_count():
    Path("envs").mkdir()
    Path("envs/mine.py").write_text(
        "import gym, gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv', 10)\n"
    )
    flags = [
        "--gin_file=dqn_gym",
        "--gin_bindings=train_eval.eval_episodes=2",
        "--gin_bindings=GymEnv.id='envs.mine:Mine-v0'",
        "--seed=2",
    ]
    clean = {name: value for name, value in os.environ.items() if name[:3] not in ("TF_", "XLA")}
    for more in (
        ["--threads=2", "--gin_bindings=train_eval.num_steps=20"],
        ["--gin_bindings=train_eval.num_steps=40"],
    ):
        done = subprocess.run([*COMMAND, *flags, *more], capture_output=True, text=True, env=clean)
        assert done.returncode == 0, done.stderr
        assert all("steps/s" in line and " left" in line for line in done.stderr.splitlines())
    assert done.stdout.startswith("Going on from step 20.\nDQN on envs.mine:Mine-v0, seed 2\n")
    assert RunFolder("runs/dqn_gym/seed_2").summary()["threads"] == 2


@pytest.mark.usefixtures("fake_driver")
def test_a_terminal_gets_a_bar(monkeypatch):
    reader, writer = pty.openpty()
    with os.fdopen(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        monkeypatch.setenv("TERM", "xterm")
        assert (
            run.main(["--gin_file=uniform_linear", "--gin_bindings=train_eval.num_steps=800"]) == 0
        )
        screen = os.read(reader, 100_000).decode()
    os.close(reader)
    assert "━" in screen


@pytest.mark.usefixtures("fake_driver")
def test_a_finished_run_says_so(capsys):
    flags = ["--gin_file=uniform_linear", "--root_dir=run"]
    assert run.main(flags) == run.main(flags) == 0
    assert capsys.readouterr().out.count("already finished") == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Name an experiment"),
        (["--gin_file=dqn_cartpol"], "Did you mean 'dqn_cartpole'"),
        (["--gin_file=dqn_gym"], "GymEnv.id is not set"),
        (["--gin_file=dqn_gym", "--gin_bindings=GymEnv.id='Pendulum-v1'"], "Use SAC"),
        (["--gin_file=dqn_cartpole", "--seed=-1"], "The seed must be a whole number"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_makes_no_folder(flags, message, capsys):
    assert run.main(flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()
