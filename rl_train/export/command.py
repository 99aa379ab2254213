"""Writes a run's greedy policy for serving, and checks it against the live one.

example:
  python -m rl_train.export --root_dir=runs/dqn_cartpole/seed_0 --format=tflite --output=pole.tflite
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rl_train import cli
from rl_train.export.output import FORMATS, checked_output
from rl_train.mirror import copies
from rl_train.runtime import startup
from rl_train.storage.stored_run import RECOMMENDED, StoredRun


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("export", __doc__)
    add = parser.add_argument
    add("--root_dir", metavar="D", help="the run's folder")
    add("--mirror", metavar="URL", help="the run's mirror, which is fetched to --root_dir if given")
    add("--format", required=True, choices=FORMATS)
    add("--output", required=True, metavar="P", help="a new file for tflite or onnx, else a folder")
    add(
        "--checkpoint",
        default=RECOMMENDED,
        metavar="C",
        help="recommended (default), latest, best or a step",
    )
    add("--accept_changes", action="store_true", help="also if it acts otherwise than in training")
    return cli.execute(parser, _export, arguments)


def _export(flags: argparse.Namespace) -> None:
    output = checked_output(flags.output, flags.format)
    with copies.readable(flags.root_dir, flags.mirror) as folder:
        _write(folder, flags, output)


def _write(folder: Path, flags: argparse.Namespace, output: Path) -> None:
    _, step = StoredRun(folder).find(flags.checkpoint)

    startup.import_tensorflow()  # It takes seconds, so only now.
    from rl_train.export import exporter, policy

    facts = exporter.export(
        policy.load(folder, step, None, flags.accept_changes), flags.format, output
    )
    print(f"Exported step {step:,} to {output}")
    for name, text in facts:
        print(f"  {name:<12}{text}")
