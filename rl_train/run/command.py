"""Trains and evaluates one experiment. The same command again continues it.

examples:
  python -m rl_train.run --gin_file=dqn_cartpole
  python -m rl_train.run --gin_file=sac_gym --gin_bindings="GymEnv.id='Pendulum-v1'" --seed=1
"""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path

from rl_train import cli
from rl_train.configuration import catalog, gin_files
from rl_train.configuration.checks import local_path
from rl_train.errors import UserError
from rl_train.mirror.copies import is_url
from rl_train.run.arguments import GIN_MODES, MODES, TRAINING_MODES, check_arguments, default_parent
from rl_train.runtime import signals, startup
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.stored_run import RECOMMENDED, StoredRun


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("run", __doc__)
    add = parser.add_argument
    cli.add_repeated(
        parser, "--gin_file", "F", "a path or a shipped experiment's name, where later ones win"
    )
    cli.add_repeated(parser, "--gin_bindings", "B", "a line of gin that overrides the files")
    add("--root_dir", metavar="D", help="the run's folder (default: runs/<experiment>/seed_<N>)")
    add("--seed", type=int, metavar="N", help="default: train_eval.seed, which is 0 unless bound")
    add("--threads", type=int, metavar="N", help="default: 1, or what the run began with")
    add("--mode", choices=MODES, default="train_eval", help="default: train_eval")
    add(
        "--checkpoint",
        metavar="C",
        help="recommended (default to evaluate), latest (default to warm-start), best or a step",
    )
    add("--source_dir", metavar="D", help="the run to warm-start from, or to follow and fine-tune")
    add(
        "--timeout",
        type=float,
        metavar="S",
        help="continuous modes: seconds to wait for a checkpoint (default: 3600)",
    )
    add("--video", metavar="P", help="with --mode=eval: write an episode to this .gif or .mp4")
    add("--mirror", metavar="URL", help="keep a copy of the run here, such as s3://bucket/name")
    add("--accept_changes", action="store_true", help="go on though code or data has been edited")
    add("--list", action="store_true", help="list the shipped experiments")
    return cli.execute(parser, _run, arguments)


def _run(flags: argparse.Namespace) -> None:
    if flags.list:
        for name, description in catalog.shipped_experiments().items():
            print(f"{name:<24}{description}")
        return
    check_arguments(flags.mode, flags.gin_file, vars(flags))
    paths = [catalog.find_experiment(name) for name in flags.gin_file]
    if flags.mirror is None and (flags.mode in TRAINING_MODES or not is_url(flags.root_dir)):
        _check_files(flags, paths)
    else:  # Whether the run is new, and what it holds, is known only once it has been fetched.
        gin_files.proofread([], flags.gin_bindings)

    startup.import_tensorflow()  # It takes seconds, so only now.
    from rl_train.run.api import run_experiment

    options = {
        name: value
        for name, value in vars(flags).items()
        if name not in ("gin_file", "gin_bindings", "list")
    }
    with signals.stop_deadline():
        run_experiment(paths, flags.gin_bindings, **options)


def _check_files(flags: argparse.Namespace, paths: list[Path]) -> None:
    """Refuses now what the run would refuse later."""
    if flags.root_dir is None:  # Which seed's folder it will be may be written in the gin files.
        root = local_path(default_parent(paths) / f"seed_{flags.seed or 0}")
        is_new = not root.parent.exists()
    else:
        root = local_path(flags.root_dir)
        is_new = not (RunFolder(root).header_path.exists() or any(root.glob("hosts/*/run.json")))
    gin_files.proofread(paths if flags.mode in GIN_MODES else [], flags.gin_bindings)
    source = None if flags.source_dir is None else StoredRun(flags.source_dir)
    with warnings.catch_warnings(action="ignore"):  # The run will give them.
        if flags.mode in ("eval", "eval_all"):
            default = RECOMMENDED if flags.mode == "eval" else "latest"
            StoredRun(root).find(default if flags.checkpoint is None else flags.checkpoint)
        elif source and is_new and flags.mode != "continuous_finetune":
            source.find("latest" if flags.checkpoint is None else flags.checkpoint)
    if flags.mode in TRAINING_MODES and any(path.is_file() for path in (root, *root.parents)):
        raise UserError(f"{root} cannot be a run's folder: a file is in the way.")
