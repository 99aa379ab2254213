"""Bandits on a log of past decisions: evaluate policies, fit one to serve, watch it and update it.

examples, where LOG is --log=log.csv --action=offer --reward=clicked --propensity=p:
  python -m rl_train.logged evaluate LOG --policy=my_offer --root_dir=verdict
  python -m rl_train.logged fit LOG --model=model
  python -m rl_train.logged init --arm=email --arm=call --like=visitors.csv --model=model
  python -m rl_train.logged update --log=new.jsonl --action=arm --reward=reward --model=model
  python -m rl_train.logged monitor --log=decisions.sqlite --root_dir=health
"""

import argparse
from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any

from rl_train import cli
from rl_train.logged.options import COMMANDS, Columns

_OTHER_LOGS = {"init": "a sample of visitors: ", "monitor": "a decision log, a folder of them, or "}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("logged", __doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    shared = {field.name for field in fields(Columns)}
    for name, options in COMMANDS.items():
        purpose = options.__doc__
        own = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        group = own.add_argument_group("the log and its columns")
        group.add_argument(
            "--like" if name == "init" else "--log",
            dest="log",
            required=name != "update",
            action="extend",
            nargs="+",
            metavar="L",
            help=_OTHER_LOGS.get(name, "")
            + "a CSV, TSV, Parquet or JSON Lines file, compressed or not, or a folder of them; "
            "may be repeated",
        )
        for field in options.flags():
            is_required = field.default is MISSING
            default = None if is_required or field.default == () else field.default
            settings = {"required": is_required, "default": default, **field.metadata}
            (group if field.name in shared else own).add_argument(f"--{field.name}", **settings)
    results: list[Any] = []
    status = cli.execute(parser, lambda flags: results.append(_run(flags)), arguments)
    has_alarm = any(isinstance(each, dict) and each.get("alarms") for each in results)
    return cli.ALARM if has_alarm else status


def _run(flags: argparse.Namespace) -> Any:
    from rl_train.logged import subcommands  # `--help` need not wait for DuckDB.

    values = dict(vars(flags))
    name, log = values.pop("command"), values.pop("log")
    return getattr(subcommands, name)(log, COMMANDS[name].of(values, "--"))
