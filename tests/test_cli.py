"""What every command shares."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import rl_train
from rl_train.cli import COMMANDS

VERSIONS = """
import contextlib, sys
sys.modules["tensorflow"] = None
from rl_train import cli
for words in sys.argv[1:]:
    sys.argv = ["rl-train", *words.split(), "--version"]
    with contextlib.suppress(SystemExit):
        cli.main()
"""


def test_every_command_gives_the_version_without_tensorflow():
    commands = ["", *COMMANDS, "logged fit"]
    done = subprocess.run(
        [sys.executable, "-c", VERSIONS, *commands], capture_output=True, text=True
    )
    assert done.stdout.splitlines() == [f"rl_train {rl_train.__version__}"] * len(commands)


def test_the_changelog_begins_with_this_version():
    text = (Path(__file__).parents[1] / "CHANGELOG.md").read_text("utf-8")
    assert re.findall("^## (.*)", text, re.MULTILINE)[0] == rl_train.__version__


WINDOWS = """
import os, sys
import filelock, numpy  # These ask for Windows' own modules once the platform is named.
sys.platform = "win32"
sys.modules.update(resource=None, fcntl=None, tensorflow=None)
del os.fork, os.register_at_fork
"""


def on_windows(code):
    return subprocess.run([sys.executable, "-c", WINDOWS + code], capture_output=True, text=True)


@pytest.mark.parametrize(
    "code",
    [f"import runpy; runpy.run_module('rl_train.{name}', run_name='__main__')" for name in COMMANDS]
    + ["from rl_train import cli; sys.argv[1:] = ['run']; cli.main()"],
)
def test_on_windows_a_command_says_in_one_line_what_to_do(code):
    done = on_windows(code)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith("Error: ") and "WSL" in line


@pytest.mark.parametrize("use", ["rl_train.train_eval", "from rl_train.agents import PPO"])
def test_on_windows_a_program_is_told_the_same(use):
    code = f"import rl_train\ntry: {use}\nexcept rl_train.UserError as error: print(error)"
    assert "WSL" in on_windows(code).stdout


def test_on_windows_a_fitted_bandit_is_not_refused():
    model = Path(__file__).parent / "stored/2/model"
    done = on_windows(
        f"from rl_train.serving import Server; Server({str(model)!r}).scores({{'x': 1}})"
    )
    assert done.returncode == 0, done.stderr
