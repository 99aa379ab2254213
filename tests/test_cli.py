"""What every command shares."""

import re
import subprocess
import sys
from pathlib import Path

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
