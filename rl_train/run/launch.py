"""The one way into training, for a gin file and for `train_eval` alike."""

import contextlib
from pathlib import Path
from typing import Any

from rl_train.configuration.checks import Count, checked
from rl_train.configuration.gin_files import Command
from rl_train.errors import UserError
from rl_train.experiment.gin_plan import GinPlan
from rl_train.loop.display import Display
from rl_train.loop.outer import OnEvaluation
from rl_train.run import hosting
from rl_train.run.arguments import default_parent
from rl_train.run.fine_tuning import FineTuner, beginning_of
from rl_train.runtime import machine
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.stored_defaults import StoredDefaults
from rl_train.storage.stored_run import StoredRun


def train(
    command: Command,
    root_dir: str | Path | None,
    display: Display,
    *,
    seed: int | None = None,
    threads: int | None = None,
    mirror: str | None = None,
    accept_changes: bool = False,
    evaluates: bool = True,
    on_evaluation: OnEvaluation | None = None,
    follows: tuple[StoredRun, float] | None = None,
) -> dict[str, Any]:
    """Returns the summary. With `follows`, a source and a timeout, it fine-tunes each of the
    source's checkpoints instead.
    """
    if root_dir is None:
        seed = GinPlan.glance(command).seed if seed is None else seed
        root_dir = default_parent(command.paths) / f"seed_{seed}"
    host = hosting.host_index(lambda: GinPlan.glance(command).devices.hosts)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(hosting.own_folder(RunFolder(root_dir), host, mirror))
        # Large matrix products round differently with the count, so a run keeps its own.
        threads = checked("The thread count", threads, Count | None)
        threads = threads or (folder.header() or {}).get("threads", machine.DEFAULT_THREADS)
        threads = machine.use_threads(threads)
        beginning = beginning_of(folder) if follows else StoredDefaults.of(folder)
        gin_plan = stack.enter_context(GinPlan.open(command, beginning))
        plan = gin_plan.plan
        if follows and plan.devices.hosts > 1:
            raise UserError("Mode continuous_finetune runs on one host. Set Devices.hosts = 1.")
        display = stack.enter_context(hosting.among_hosts(plan.devices.hosts, display))
        experiment = stack.enter_context(contextlib.closing(gin_plan.build(threads, evaluates)))
        experiment.accepts_changes = accept_changes
        seed, on_evaluation = plan.seed if seed is None else seed, None if host else on_evaluation
        if follows:
            return FineTuner(experiment, plan, folder, seed, display, on_evaluation).follow(
                *follows
            )
        return experiment.run(folder, seed, display, on_evaluation)
