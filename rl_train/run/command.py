"""Trains and evaluates one experiment. The same command again continues it.

examples:
  python -m rl_train.run --gin_file=dqn_cartpole
  python -m rl_train.run --gin_file=sac_gym --gin_bindings="GymEnv.id='Pendulum-v1'" --seed=1
"""

import argparse
from collections.abc import Sequence

from rl_train import cli
from rl_train.configuration import catalog
from rl_train.run.arguments import MODES, check_arguments
from rl_train.runtime import signals, startup


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("run", __doc__)
    add = parser.add_argument
    add(
        "--gin_file",
        action="append",
        default=[],
        metavar="F",
        help="a path or a shipped experiment's name; if repeated, later files win",
    )
    add(
        "--gin_bindings",
        action="append",
        default=[],
        metavar="B",
        help="a line of gin that overrides the files; may be repeated",
    )
    add("--root_dir", metavar="D", help="the run's folder (default: runs/<experiment>/seed_<N>)")
    add("--seed", type=int, metavar="N", help="default: train_eval.seed, which is 0 unless bound")
    add("--threads", type=int, metavar="N", help="default: 1, or what the run began with")
    add("--mode", choices=MODES, default="train_eval", help="default: train_eval")
    add(
        "--checkpoint",
        metavar="C",
        help="to evaluate or warm-start from: latest (default), best or a step",
    )
    add("--source_dir", metavar="D", help="the run to warm-start from, or to follow and fine-tune")
    add(
        "--timeout",
        type=float,
        metavar="S",
        help="continuous modes: seconds to wait for a checkpoint (default: 3600)",
    )
    add("--video", metavar="P", help="with --mode=eval: write an episode to this .gif or .mp4")
    add("--list", action="store_true", help="list the shipped experiments")
    return cli.execute(parser, _run, arguments)


def _run(flags: argparse.Namespace) -> None:
    if flags.list:
        for name, description in catalog.shipped_experiments().items():
            print(f"{name:<24}{description}")
        return
    check_arguments(flags.mode, flags.gin_file, vars(flags))
    paths = [catalog.find_experiment(name) for name in flags.gin_file]

    startup.import_tensorflow()  # It takes seconds, so only now.
    from rl_train.run.api import run_experiment

    options = {
        name: value
        for name, value in vars(flags).items()
        if name not in ("gin_file", "gin_bindings", "list")
    }
    with signals.stop_deadline():
        run_experiment(paths, flags.gin_bindings, **options)
