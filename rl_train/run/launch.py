"""The one way into training, for a gin file and for `train_eval` alike, on one host or many."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rl_train.configuration.checks import Count, checked
from rl_train.configuration.gin_files import Command
from rl_train.distributed import cluster, multi_worker
from rl_train.errors import UserError, warn
from rl_train.experiment.gin_plan import GinPlan
from rl_train.loop.display import Display
from rl_train.mirror import copies
from rl_train.mirror.copies import checked_url
from rl_train.run.arguments import default_parent
from rl_train.run.fine_tuning import FineTuner, beginning_of
from rl_train.runtime import machine
from rl_train.storage.run_folder import Row, RunFolder, StoredDefaults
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
    follows: tuple[StoredRun, float] | None = None,
) -> dict[str, Any]:
    """Returns the summary. With `follows`, a source and a timeout, it fine-tunes each of the
    source's checkpoints instead.
    """
    if root_dir is None:
        seed = GinPlan.glance(command).seed if seed is None else seed
        root_dir = default_parent(command.paths) / f"seed_{seed}"
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(_own_folder(RunFolder(root_dir), command, mirror))
        # Large matrix products round differently with the count, so a run keeps its own.
        threads = checked("The thread count", threads, Count | None)
        threads = threads or (folder.header() or {}).get("threads", machine.DEFAULT_THREADS)
        threads = machine.use_threads(threads)
        beginning = beginning_of(folder) if follows else StoredDefaults.of(folder)
        gin_plan = stack.enter_context(GinPlan.open(command, beginning))
        plan = gin_plan.plan
        if follows and plan.devices.hosts > 1:
            raise UserError("Mode continuous_finetune runs on one host. Set Devices.hosts = 1.")
        display = stack.enter_context(_among_hosts(plan.devices.hosts, display))
        experiment = stack.enter_context(contextlib.closing(gin_plan.build(threads, evaluates)))
        experiment.accepts_changes = accept_changes
        seed = plan.seed if seed is None else seed
        if follows:
            return FineTuner(experiment, plan, folder, seed, display).follow(*follows)
        return experiment.run(folder, seed, display)


@contextlib.contextmanager
def _own_folder(root: RunFolder, command: Command, mirror: str | None) -> Iterator[RunFolder]:
    """This host's part of the run's folder, fetched from its part of the mirror and kept there."""
    index, named = 0, cluster.named()
    if named and named.index and (hosts := GinPlan.glance(command).devices.hosts) > 1:
        index = cluster.for_hosts(hosts).index
    below = cluster.subfolder(index)
    folder = RunFolder(root.path / below)
    url = None if mirror is None else "/".join([checked_url(mirror, root.path), *below.parts])
    with copies.kept(folder.path, url) if url else contextlib.nullcontext():
        yield folder


@contextlib.contextmanager
def _among_hosts(count: int, display: Display) -> Iterator[Display]:
    """Goes around building and training. Gives what this host is to show."""
    if count == 1:
        if (named := cluster.named()) and len(named.tasks) > 1:
            warn(
                f"TF_CONFIG names {len(named.tasks)} hosts, but Devices.hosts is 1, so this "
                "process trains alone."
            )
        yield display
        return
    members = cluster.for_hosts(count)
    display.say(f"This is {members.name(members.index)} of {count}. Waiting for the others.")
    with multi_worker.joined(members) as hosts:
        yield display if hosts.is_chief else _WorkerDisplay(display)


class _WorkerDisplay(Display):
    """Progress and rows are the chief's to show."""

    def __init__(self, display: Display) -> None:
        self.say = display.say  # type: ignore[method-assign]

    def start(self, step: int, end: int, resumed: bool) -> None:
        if resumed:
            self.say(f"Going on from step {step:,}.")

    def finish(self, folder: RunFolder, summary: Row, trained: bool) -> None:
        self.say(f"Finished at step {summary['steps']:,}. The chief has the results.")
