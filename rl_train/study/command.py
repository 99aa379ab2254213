"""Trains experiments × swept values × seeds, and reports. The same command again resumes it.

examples:
  python -m rl_train.study linucb_wheel lints_wheel --seeds=20 --root_dir=runs/wheel
  python -m rl_train.study linucb_digits --seeds=5 --sweep='LinUCB.alpha=[0.1,1]' --root_dir=runs/a
"""

import argparse
import contextlib
import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from rl_train import cli
from rl_train.configuration import catalog, gin_files, secret_values, sweeps
from rl_train.configuration.checks import Count, CountOrZero, NonNegative, checked
from rl_train.errors import Interrupted, TrainingError, UserError
from rl_train.mirror import copies
from rl_train.mirror.copies import Client
from rl_train.storage.run_folder import locked
from rl_train.storage.study_folder import StudyFolder
from rl_train.study import packing, ray_workers
from rl_train.study.local_workers import local_pool
from rl_train.study.planning import plan_study
from rl_train.study.pool import Pool
from rl_train.study.runner import FIRST_FRESH_SEED, RunCopies, Runner, SentByStudy, SentByWorkers

MAX_RUNS = 100_000


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("study", __doc__)
    add = parser.add_argument
    add("experiments", nargs="+", metavar="F", help="a gin file or a shipped experiment's name")
    add("--seeds", type=int, required=True, metavar="N", help="how many seeds for each variant")
    add("--root_dir", required=True, metavar="D", help="the study's folder")
    cli.add_repeated(parser, "--sweep", "S", "Name.setting=[values], for each axis of a grid")
    cli.add_repeated(parser, "--gin_bindings", "B", "a line of gin for all experiments")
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
    add("--gpus", type=float, metavar="N", help="for each worker (default: shared out among them)")
    add("--mirror", metavar="URL", help="keep a copy of the study here, such as s3://bucket/name")
    add("--accept_changes", action="store_true", help="go on though code or data has been edited")
    return cli.execute(parser, _study, arguments)


def _study(flags: argparse.Namespace) -> None:
    request, study = _StudyRequest(flags), StudyFolder(flags.root_dir)
    if flags.mirror is None:
        return _train_and_report(request, study, None)
    has_others = bool(flags.ray_address)
    with copies.kept(study.path, flags.mirror, is_study=True, has_others=has_others) as mirror:
        return _train_and_report(request, study, mirror)


class _StudyRequest:
    """The flags, checked as far as they can be without the study's folder."""

    def __init__(self, flags: argparse.Namespace) -> None:
        first = checked("--first_seed", flags.first_seed, CountOrZero)
        self.seeds = seeds = range(first, first + checked("--seeds", flags.seeds, Count))
        fresh = checked("--fresh_seeds", flags.fresh_seeds, CountOrZero | None)
        self.fresh_seeds = len(seeds) if fresh is None else fresh
        self.workers = checked("--workers", flags.workers, Count | None)
        self.threads = checked("--threads", flags.threads, Count | None)
        self.gpus = checked("--gpus", flags.gpus, NonNegative | None)
        if self.gpus and (self.gpus < 0.001 or (self.gpus > 1 and self.gpus % 1)):
            raise UserError("--gpus must be a whole number, or a fraction from 0.001 to 1.")
        self.experiments = _by_name(flags.experiments)
        self.bindings, self.ray_address = flags.gin_bindings, flags.ray_address
        self.accepts_changes = flags.accept_changes
        self.combinations = sweeps.combinations(flags.sweep)
        variants = len(self.experiments) * len(self.combinations)
        self.most_runs = variants * max(len(seeds), self.fresh_seeds)
        if self.most_runs > MAX_RUNS or seeds.stop > FIRST_FRESH_SEED:
            raise UserError(
                f"A study has at most {MAX_RUNS:,} runs, with seeds under {FIRST_FRESH_SEED:,}."
            )
        if any("train_eval.seed" in text for text in (*flags.sweep, *self.bindings)):
            raise UserError("A study sets train_eval.seed itself. Use --seeds and --first_seed.")
        if self.ray_address and importlib.util.find_spec("ray") is None:
            raise UserError("--ray_address needs Ray. Install this package with '.[ray]'.")

    def paths(self) -> list[Path]:
        return [catalog.find_experiment(name) for name in self.experiments.values()]


def _train_and_report(request: _StudyRequest, study: StudyFolder, mirror: Client | None) -> None:
    threads = request.threads or study.threads() or 1
    read = gin_files.proofread(request.paths(), request.bindings)
    texts = map(catalog.text_of, read or request.paths())
    secret_values.check_sweeps(request.combinations, [*texts, *request.bindings])
    run_copies = RunCopies()
    if mirror:
        run_copies = (SentByWorkers if request.ray_address else SentByStudy)(mirror, study.path)
    try:
        with locked(study.path), _pool(request, study, threads, mirror) as pool:
            planned = plan_study(
                study,
                pool,
                request.experiments,
                request.combinations,
                request.bindings,
                threads,
                request.accepts_changes,
            )
            runner = Runner(study, pool, *planned, run_copies)
            runner.run_seeds(request.seeds)
            runner.confirm_winners(request.fresh_seeds)
    except KeyboardInterrupt:
        raise Interrupted("Stopped. The same command goes on.") from None
    finally:
        run_copies.close()

    from rl_train.report.build import write_report

    report = write_report([study.path])
    print(f"{report.text()}\nReport: {report.html_path}")
    if runner.failures:
        raise TrainingError(
            f"{runner.failures:,} of the runs failed; each has a failure.txt. "
            "The same command tries them again."
        )


def _pool(
    request: _StudyRequest, study: StudyFolder, threads: int, mirror: Client | None
) -> contextlib.AbstractContextManager[Pool]:
    size = request.workers, threads, request.most_runs, request.gpus
    if not request.ray_address:
        return local_pool(*size)
    swept = {" = ".join(item) for each in request.combinations for item in each.items()}
    bindings = [*request.bindings, *sorted(swept)]
    pack = functools.partial(packing.pack, request.paths(), bindings)
    return ray_workers.ray_pool(request.ray_address, *size, study.path, mirror, pack)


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
