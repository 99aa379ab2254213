"""The `rl-train` console script: `rl-train COMMAND ...` is `python -m rl_train.COMMAND ...`."""

import argparse
import importlib
import sys

COMMANDS = ("run", "study", "report", "export", "logged")


def main() -> int:
    parser = argparse.ArgumentParser(prog="rl-train", description=__doc__)
    parser.add_argument("command", choices=COMMANDS, help="add --help after it for its flags")
    command = parser.parse_args(sys.argv[1:2]).command
    return importlib.import_module(f"rl_train.{command}").main(sys.argv[2:])
