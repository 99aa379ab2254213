"""A run from gin files, in any mode."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl_train.configuration import catalog
from rl_train.configuration.checks import Count, CountOrZero, NonNegative, checked, local_path
from rl_train.configuration.gin_files import Command
from rl_train.errors import UserError
from rl_train.experiment.gin_plan import GinPlan
from rl_train.loop.display import OnRow, display_for
from rl_train.mirror import copies
from rl_train.run import evaluating, launch
from rl_train.run.arguments import TRAINING_MODES, check_arguments, default_parent
from rl_train.runtime import machine
from rl_train.storage.stored_run import RECOMMENDED, StoredRun

DEFAULT_TIMEOUT = 3600.0


def run_experiment(
    gin_files: str | Path | Sequence[str | Path] = (),
    gin_bindings: str | Sequence[str] = (),
    *,
    root_dir: str | Path | None = None,
    seed: int | None = None,
    threads: int | None = None,
    mode: str = "train_eval",
    checkpoint: str | int | None = None,
    source_dir: str | Path | None = None,
    timeout: float | None = None,
    video: str | Path | None = None,
    mirror: str | None = None,
    accept_changes: bool = False,
    on_row: OnRow | None = None,
    on_evaluation: OnRow | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Does what `python -m rl_train.run` does, with its flags as arguments.

    Training returns the content of `summary.json`, mode `eval` the result, `check_env`
    `{"warnings": [...]}`, and the other modes `{"results": [...]}`, with `best_step` too for
    `eval_all`. `on_row` is called with every metric row of training, and `on_evaluation` with each
    evaluation's row.

    The caller's own gin configuration is set aside meanwhile.
    """
    names = [gin_files] if isinstance(gin_files, str | os.PathLike) else gin_files
    check_arguments(mode, names, locals())
    paths = [catalog.find_experiment(name) for name in names]
    bindings = [gin_bindings] if isinstance(gin_bindings, str) else list(gin_bindings)
    seed = checked("The seed", seed, CountOrZero | None)
    timeout = checked("The timeout", DEFAULT_TIMEOUT if timeout is None else timeout, NonNegative)
    if on_row is not None and mode not in TRAINING_MODES:
        raise UserError(f"on_row has no effect in mode {mode}, which does not train.")
    display = display_for(quiet, on_row, on_evaluation)

    if mode == "check_env":
        from rl_train.run.check_env import check_env

        with GinPlan.open(Command(paths, bindings)) as gin_plan:
            return check_env(gin_plan.plan, display)

    if mode not in TRAINING_MODES:
        if threads is not None:
            machine.use_threads(checked("The thread count", threads, Count))
        place = (
            default_parent(paths) / f"seed_{seed or 0}" if paths and root_dir is None else root_dir
        )
        with copies.readable(place, mirror, follows=mode == "continuous_eval") as path:
            evaluator = evaluating.CheckpointEvaluator(StoredRun(path), bindings, seed, display)
            with contextlib.closing(evaluator):
                if mode == "eval":
                    which = RECOMMENDED if checkpoint is None else checkpoint
                    return evaluating.evaluate_one(evaluator, which, video)
                if mode == "eval_all":
                    return evaluating.evaluate_all(evaluator)
                return evaluating.follow(evaluator, timeout, accept_changes)

    follows = None
    if mode == "continuous_finetune" and source_dir is not None:
        follows = StoredRun(source_dir), timeout
    elif source_dir is not None:
        bindings.append(f"WarmStart.source_dir = {str(local_path(source_dir))!r}")
    if checkpoint is not None:
        if GinPlan.glance(Command(paths, bindings)).warm_start.source_dir is None:
            raise UserError(
                "--checkpoint goes with --mode=eval, or with --source_dir to warm-start."
            )
        bindings.append(f"WarmStart.checkpoint = {checkpoint!r}")
    return launch.train(
        Command(paths, bindings, source_dir=source_dir),
        root_dir,
        display,
        seed=seed,
        threads=threads,
        mirror=mirror,
        accept_changes=accept_changes,
        evaluates=mode != "train",
        follows=follows,
    )
