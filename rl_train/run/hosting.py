"""This process's part in a run that may span several hosts."""

import contextlib
from collections.abc import Callable, Iterator

from rl_train.distributed import cluster, multi_worker
from rl_train.errors import warn
from rl_train.loop.display import Display
from rl_train.mirror import copies
from rl_train.mirror.urls import checked_url
from rl_train.storage.run_folder import Row, RunFolder


def host_index(find_hosts: Callable[[], int]) -> int:
    """0 for the chief, and for a run on one host. `find_hosts` reads `Devices.hosts`, and is called
    only if the answer depends on it.
    """
    named = cluster.named()
    if named is None or named.index == 0 or (hosts := find_hosts()) == 1:
        return 0
    return cluster.for_hosts(hosts).index


@contextlib.contextmanager
def own_folder(root: RunFolder, host: int, mirror: str | None) -> Iterator[RunFolder]:
    """This host's part of the run's folder, fetched from its part of the mirror and kept there."""
    below = cluster.subfolder(host)
    folder = RunFolder(root.path / below)
    if mirror is None:
        yield folder
        return
    with copies.kept(folder.path, "/".join([checked_url(mirror, root.path), *below.parts])):
        yield folder


@contextlib.contextmanager
def among_hosts(count: int, display: Display) -> Iterator[Display]:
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
