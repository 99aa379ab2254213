"""Bandits on a log of past decisions: evaluate policies, fit one to serve, and add new rows to it.

examples, where LOG is --log=log.csv --action=offer --reward=clicked --propensity=p:
  python -m rl_train.logged evaluate LOG --agents=Uniform,LinUCB --root_dir=verdict
  python -m rl_train.logged fit LOG --agent=LinUCB --model=model
  python -m rl_train.logged update --log=new.jsonl --action=arm --reward=reward --model=model
"""

import argparse
from collections.abc import Sequence
from typing import Any

from rl_train import cli
from rl_train.linear_model.probabilities import DEFAULT_FLOOR

_REPEATED: dict[str, Any] = {"action": "append", "default": []}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("logged", __doc__)
    actions = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, purpose: str) -> Any:
        own = actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        _add_log_flags(own, required=name != "update")
        if name != "update":
            words = "an agent's setting, like LinUCB.alpha=0.5; may be repeated"
            own.add_argument("--gin_bindings", metavar="B", help=words, **_REPEATED)
        return own.add_argument

    add = add_command("evaluate", "say whether candidates beat the policy that wrote the log")
    add(
        "--agents",
        default="Uniform,LinUCB,LinTS",
        metavar="A,B",
        help="agents' names or gin files (default: %(default)s)",
    )
    add("--sweep", metavar="S", help="Name.setting=[values]; repeat it for a grid", **_REPEATED)
    add("--root_dir", required=True, metavar="D", help="where the results go")
    add(
        "--floor",
        type=float,
        default=DEFAULT_FLOOR,
        metavar="F",
        help="the exploration floor that you will serve with (default: %(default)s)",
    )
    add(
        "--replay_steps",
        type=int,
        default=10_000,
        metavar="N",
        help="a replay ends when it has kept this many rows; 0 for none (default: %(default)s)",
    )
    add("--seed", type=int, default=0, metavar="N", help="for the folds and replay (default: 0)")

    add = add_command("fit", "fit a model that rl_train.serving can serve")
    add("--agent", default="LinUCB", metavar="A", help="LinUCB (default), LinTS or a gin file")
    add("--model", required=True, metavar="P", help="the new model's folder")

    add = add_command("update", "add a log's new rows to a model, or change its arms")
    add("--model", required=True, metavar="P", help="the model's folder")
    add("--add_arm", metavar="ARM", help="a new or retired arm; may be repeated", **_REPEATED)
    add("--retire_arm", metavar="ARM", help="an arm to stop serving; may be repeated", **_REPEATED)
    return cli.execute(parser, _run, arguments)


def _add_log_flags(parser: argparse.ArgumentParser, required: bool) -> None:
    group = parser.add_argument_group("the log and its columns")
    group.add_argument(
        "--log",
        required=required,
        action="extend",
        nargs="+",
        metavar="L",
        help="a CSV, TSV, Parquet or JSON Lines file, compressed or not, or a folder of them; "
        "may be repeated",
    )

    def add(flag: str, words: str, **options: Any) -> None:
        group.add_argument(flag, metavar="COL", help=words, **options)

    add("--action", "the arm that was played", required=required)
    add("--reward", "what it earned", required=required)
    add("--propensity", "the chance that this arm had (default: `propensity`, if there is one)")
    add("--decision_id", "an id that counts once (default: `decision_id`, if there is one)")
    add("--allowed", "the arms on offer, like a|b|c (default: `allowed_arms`, if there is one)")
    add("--time", "when the decision was made (default: a column that is plainly that)")
    add("--feature", "may be repeated (default: all other columns)", **_REPEATED)
    add("--ignore", "a column that is no feature; may be repeated", **_REPEATED)
    add(
        "--categorical",
        "a column of codes, to take as they are spelt; may be repeated",
        **_REPEATED,
    )


def _run(flags: argparse.Namespace) -> None:
    from rl_train.logged import subcommands  # `--help` need not wait for DuckDB.

    getattr(subcommands, flags.command)(flags)
