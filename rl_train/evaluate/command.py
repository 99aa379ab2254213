"""Says whether policies beat the one that runs today: in a simulator, or from its log alone.

A POLICY is a run's folder or module:function, after NAME= if you want to name it.

examples:
  python -m rl_train.evaluate --policy=runs/sac --baseline=plant:controller --env=Pendulum-v1
  python -m rl_train.evaluate --policy=runs/iql --dataset=month.csv --episode=day --action=heat \\
      --reward=reward --root_dir=verdict
"""

import argparse
import ast
import os
from collections.abc import Sequence
from typing import Any

from rl_train import cli
from rl_train.errors import UserError
from rl_train.evaluate import public
from rl_train.runtime import startup

_COLUMNS = {
    "reward": "what followed the action",
    "terminated": "whether the step was a true end",
    "truncated": "whether it reached a time limit",
    "time": "what orders an episode's rows",
}
_LISTS = {
    "episode": "what tells episodes apart",
    "observation": "what a policy sees (default: the columns with no other role)",
    "action": "what was done",
    "categorical": "a column of codes, to take as they are spelt",
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("evaluate", __doc__)
    cli.add_repeated(parser, "--policy", "POLICY", "a policy to judge")
    parser.add_argument("--root_dir", metavar="D", help="where the report goes")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    add = parser.add_argument_group("with a simulator").add_argument
    add("--env", metavar="E", help="an environment's id, or module:function that makes one")
    add("--env_kwargs", metavar="K", help="its keywords, like \"{'g': 9.8}\"")
    add("--baseline", metavar="POLICY", help="the policy to beat, or the name of one")
    add("--episodes", type=int, metavar="N", help=f"default: {public.DEFAULT_EPISODES}")
    add("--max_episode_steps", type=int, metavar="N", help="where an episode is cut off")
    log: Any = parser.add_argument_group("with a log alone")
    cli.add_repeated(
        log, "--dataset", "PATH", "a table with a row for each step, or a Minari folder"
    )
    for name, words in _LISTS.items():
        cli.add_repeated(log, f"--{name}", "COL", words)
    for name, words in _COLUMNS.items():
        log.add_argument(f"--{name}", metavar="COL", help=words)
    log.add_argument(
        "--discrete", type=str.lower, choices=("true", "false"), help="whether the actions are"
    )
    return cli.execute(parser, _evaluate, arguments)


def _evaluate(flags: argparse.Namespace) -> None:
    given = dict(vars(flags))
    texts, paths = given.pop("policy"), given.pop("dataset")
    columns = {
        name: value for name in (*_LISTS, *_COLUMNS, "discrete") if (value := given.pop(name))
    }
    if not texts or bool(paths) == bool(flags.env):
        raise UserError("Give --policy, and either --env or --dataset.")
    for name in () if paths else columns:
        raise UserError(f"--{name} goes with --dataset.")
    if flags.discrete:
        columns["discrete"] = flags.discrete == "true"
    if flags.baseline and "=" in flags.baseline and flags.baseline not in texts:
        texts.append(flags.baseline)
    if len(policies := dict(map(_named, texts))) < len(texts):
        raise UserError("Two policies have the same name.")
    given["baseline"] = flags.baseline and _named(flags.baseline)[0]
    try:
        given["env_kwargs"] = flags.env_kwargs and ast.literal_eval(flags.env_kwargs)
    except (ValueError, SyntaxError):
        raise UserError("--env_kwargs must be a Python dict, like \"{'g': 9.8}\".") from None

    startup.import_tensorflow()  # It takes seconds, so only now.
    from rl_train.datasets.episode_dataset import EpisodeDataset
    from rl_train.playing.controllers import imported, is_import

    if flags.env and is_import(flags.env):  # An id such as module:Name-v0 is none.
        given["env"] = imported(flags.env)
    dataset = EpisodeDataset(paths, **columns) if paths else None
    public.compare(policies, dataset, quiet=False, **given)


def _named(text: str) -> tuple[str, str]:
    """A sweep's folders have = in their own names."""
    name, _, policy = text.partition("=")
    is_named = policy and os.sep not in name and not os.path.exists(text)  # noqa: PTH110
    return (name, policy) if is_named else (text, text)
