"""A run from gin files, in any mode."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl_train.configuration import catalog
from rl_train.configuration.catalog import warn_if_retuned
from rl_train.configuration.checks import Count, CountOrZero, NonNegative, checked, local_path
from rl_train.errors import UserError
from rl_train.mirror import copies
from rl_train.run import evaluating, hosting
from rl_train.run.arguments import TRAINING_MODES, check_arguments, default_parent
from rl_train.run.fine_tuning import FineTuner, beginning_of
from rl_train.runtime import machine
from rl_train.storage.beginning import Beginning
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.stored_run import RECOMMENDED, StoredRun
from rl_train.training.display import OnRow, display_for
from rl_train.training.gin_plan import GinPlan
from rl_train.training.loop import OnEvaluation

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
    on_evaluation: OnEvaluation | None = None,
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
    display = display_for(quiet, on_row)

    def folder_for(seed: int) -> RunFolder:
        return RunFolder(default_parent(paths) / f"seed_{seed}" if root_dir is None else root_dir)

    if mode == "check_env":
        from rl_train.run.check_env import check_env

        with GinPlan.open(paths, bindings) as gin_plan:
            return check_env(gin_plan.plan, display)

    if mode not in TRAINING_MODES:
        if threads is not None:
            machine.use_threads(checked("The thread count", threads, Count))
        place = folder_for(seed or 0).path if paths and root_dir is None else root_dir
        with (
            copies.readable(place, mirror, follows=mode == "continuous_eval") as path,
            contextlib.closing(
                evaluating.CheckpointEvaluator(
                    StoredRun(path), bindings, seed, display, on_evaluation
                )
            ) as evaluator,
        ):
            if mode == "eval":
                return evaluating.evaluate_one(
                    evaluator, RECOMMENDED if checkpoint is None else checkpoint, video
                )
            return (
                evaluating.evaluate_all(evaluator)
                if mode == "eval_all"
                else evaluating.follow(evaluator, timeout, accept_changes)
            )

    if source_dir is not None and mode != "continuous_finetune":
        bindings.append(f"WarmStart.source_dir = {str(local_path(source_dir))!r}")
    if checkpoint is not None:
        bindings.append(f"WarmStart.checkpoint = {checkpoint!r}")
    if seed is None and root_dir is None:
        with GinPlan.open(paths, bindings) as gin_plan:
            seed = gin_plan.plan.seed

    def find_hosts() -> int:
        with GinPlan.open(paths, bindings) as gin_plan:
            return gin_plan.plan.devices.hosts

    host = hosting.host_index(find_hosts)
    with hosting.own_folder(folder_for(seed or 0), host, mirror) as folder:
        beginning = beginning_of(folder) if mode == "continuous_finetune" else Beginning.of(folder)
        if source_dir is not None and beginning == Beginning():
            # The source's weights fit the networks that the shipped files made in its day.
            beginning = dataclasses.replace(Beginning.of(RunFolder(source_dir)), budget=None)
        with GinPlan.open(paths, bindings, (), beginning) as gin_plan:
            plan = gin_plan.plan
            if checkpoint is not None and plan.warm_start.source_dir is None:
                raise UserError(
                    "--checkpoint goes with --mode=eval, or with --source_dir to warm-start."
                )
            seed = plan.seed if seed is None else seed
            if mode == "continuous_finetune" and plan.devices.hosts > 1:
                raise UserError("Mode continuous_finetune runs on one host. Set Devices.hosts = 1.")
            threads, on_evaluation = threads_for(folder, threads), None if host else on_evaluation
            with (
                hosting.among_hosts(plan.devices.hosts, threads, display) as display,
                contextlib.closing(
                    gin_plan.build(threads, evaluates=mode != "train")
                ) as experiment,
            ):
                warn_if_retuned(experiment.beginning.shipped, "run", source_dir is not None)
                experiment.accepts_changes = accept_changes
                if mode != "continuous_finetune":
                    return experiment.run(folder, seed, display, on_evaluation)
                assert source_dir is not None
                tuner = FineTuner(experiment, plan, folder, seed, display, on_evaluation)
                return tuner.follow(StoredRun(source_dir), timeout)


def threads_for(folder: RunFolder, asked: int | None) -> int:
    """Large matrix products round differently with the count, so a run keeps its own."""
    if asked is not None:
        return checked("The thread count", asked, Count)
    return (folder.header() or {}).get("threads", machine.DEFAULT_THREADS)
