"""Trains experiments × swept values × seeds, and reports. The same command again resumes it.

examples:
  python -m rl_train.study linucb_wheel lints_wheel --seeds=20 --root_dir=runs/wheel
  python -m rl_train.study linucb_digits --seeds=5 --sweep='LinUCB.alpha=[0.1,1]' --root_dir=runs/a
"""

import argparse
from collections.abc import Sequence

from rl_train import cli
from rl_train.configuration import catalog, gin_files, sweeps
from rl_train.configuration.checks import Count, CountOrZero, checked
from rl_train.errors import Interrupted, TrainingError, UserError
from rl_train.storage.run_folder import locked
from rl_train.storage.study_folder import StudyFolder
from rl_train.study.local_workers import local_pool
from rl_train.study.planning import plan_study
from rl_train.study.runner import FIRST_FRESH_SEED, Runner

MAX_RUNS = 100_000


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("study", __doc__)
    add = parser.add_argument
    add("experiments", nargs="+", metavar="F", help="a gin file or a shipped experiment's name")
    add("--seeds", type=int, required=True, metavar="N", help="how many seeds for each variant")
    add("--root_dir", required=True, metavar="D", help="the study's folder")
    add(
        "--sweep",
        action="append",
        default=[],
        metavar="S",
        help="Name.setting=[values]; repeat it for a grid",
    )
    add(
        "--gin_bindings",
        action="append",
        default=[],
        metavar="B",
        help="a line of gin for all experiments; may be repeated",
    )
    add("--first_seed", type=int, default=0, metavar="N", help="default: 0")
    add(
        "--fresh_seeds",
        type=int,
        metavar="N",
        help="to confirm a sweep's winner (default: as --seeds)",
    )
    add("--workers", type=int, metavar="N", help="default: as many as cores and memory allow")
    add("--threads", type=int, metavar="N", help="for each run (default: 1, or as before)")
    add(
        "--ray_address",
        metavar="A",
        help="a Ray cluster's address, 'auto', or 'local' to start one",
    )
    return cli.execute(parser, _study, arguments)


def _study(flags: argparse.Namespace) -> None:
    first = checked("--first_seed", flags.first_seed, CountOrZero)
    seeds = range(first, first + checked("--seeds", flags.seeds, Count))
    fresh_seeds = checked("--fresh_seeds", flags.fresh_seeds, CountOrZero | None)
    workers = checked("--workers", flags.workers, Count | None)
    study = StudyFolder(flags.root_dir)
    threads = checked("--threads", flags.threads, Count | None) or study.threads() or 1
    experiments = _by_name(flags.experiments)
    combinations = sweeps.combinations(flags.sweep)
    most_runs = len(experiments) * len(combinations) * max(len(seeds), fresh_seeds or 0)
    if most_runs > MAX_RUNS or seeds.stop > FIRST_FRESH_SEED:
        raise UserError(
            f"A study has at most {MAX_RUNS:,} runs, with seeds under {FIRST_FRESH_SEED:,}."
        )
    if any("train_eval.seed" in text for text in (*flags.sweep, *flags.gin_bindings)):
        raise UserError("A study sets train_eval.seed itself. Use --seeds and --first_seed.")
    # A study that goes on may have stored shipped files that today's package lacks.
    paths = [] if study.threads() else list(map(catalog.find_experiment, flags.experiments))
    gin_files.proofread(paths, flags.gin_bindings)

    if flags.ray_address:
        from rl_train.study.ray_workers import ray_pool

        open_pool = ray_pool(flags.ray_address, workers, threads, most_runs, study.path)
    else:
        open_pool = local_pool(workers, threads, most_runs)
    try:
        with locked(study.path), open_pool as pool:
            planned = plan_study(
                study, pool, experiments, combinations, flags.gin_bindings, threads
            )
            runner = Runner(study, pool, *planned)
            runner.run_seeds(seeds)
            runner.confirm_winners(len(seeds) if fresh_seeds is None else fresh_seeds)
    except KeyboardInterrupt:
        raise Interrupted("Stopped. The same command goes on.") from None

    from rl_train.report.build import write_report

    report = write_report([study.path])
    print(f"{report.text()}\nReport: {report.html_path}")
    if runner.failures:
        raise TrainingError(
            f"{runner.failures:,} of the runs failed; each has a failure.txt. "
            "The same command tries them again."
        )


def _by_name(names: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for gin_file in names:
        path = catalog.find_experiment(gin_file)
        if path.stem in found:
            raise UserError(
                f"Two experiments are named {path.stem!r}. Give each its own file name."
            )
        found[path.stem] = gin_file
    return found
