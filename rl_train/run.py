"""Trains and evaluates one experiment. The same command again continues it.

examples:
  python -m rl_train.run --gin_file=dqn_cartpole
  python -m rl_train.run --gin_file=sac_gym --gin_bindings="GymEnv.id='Pendulum-v1'" --seed=1
"""

import argparse
import sys
from collections.abc import Sequence

from rl_train import command
from rl_train.configuration import catalog
from rl_train.errors import UserError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = command.new_parser("run", __doc__)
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
    add("--list", action="store_true", help="list the shipped experiments")
    return command.execute(parser, _run, arguments)


def _run(flags: argparse.Namespace) -> None:
    if flags.list:
        for name, description in catalog.shipped_experiments().items():
            print(f"{name:<24}{description}")
        return
    if not flags.gin_file:
        raise UserError("Name an experiment with --gin_file. `--list` shows the shipped ones.")
    paths = [catalog.find_experiment(name) for name in flags.gin_file]

    from rl_train.experiment import run_experiment  # TensorFlow takes seconds to import.

    run_experiment(
        paths, flags.gin_bindings, root_dir=flags.root_dir, seed=flags.seed, threads=flags.threads
    )


if __name__ == "__main__":
    sys.exit(main())
