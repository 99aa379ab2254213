"""Workers as actors on a Ray cluster."""

import contextlib
import importlib.util
import logging
import os
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from unittest import mock

from rl_train.errors import UserError
from rl_train.study.local_workers import default_workers
from rl_train.study.pool import Pool, Worker
from rl_train.study.tasks import Outcome, Tasks


@contextlib.contextmanager
def no_outside_contact() -> Iterator[None]:
    """Keeps a cluster that is started inside the block to this machine. Ray must not have been
    imported yet, because it reads these variables then.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # On every system, this makes Ray use loopback. Otherwise it finds its own address by opening
    # a socket towards a public DNS server, and listens on it.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # The API server asks three clouds' metadata services where it is running, even with usage
    # statistics and the dashboard off. No setting stops that, and a study does not need it.
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


@contextlib.contextmanager
def ray_pool(
    address: str, workers: int | None, threads: int, most: int, folder: Path
) -> Iterator[Pool]:
    if importlib.util.find_spec("ray") is None:
        raise UserError("--ray_address needs Ray. Install this package with its extra, '.[ray]'.")
    with no_outside_contact() if address == "local" else contextlib.nullcontext():
        import ray

        # Given a count of TPUs, Ray does not ask Google's metadata service about them.
        local: dict[str, Any] = {"include_dashboard": False, "resources": {"TPU": 0}}
        try:
            ray.init(
                address,
                logging_level=logging.ERROR,
                log_to_driver=False,
                **(local if address == "local" else {}),
            )
        except (ConnectionError, ValueError) as error:
            raise UserError(f"No Ray cluster answers at {address!r}: {error}") from None
    try:
        room = sum(
            node["Resources"].get("CPU", 0) // threads for node in ray.nodes() if node["Alive"]
        )
        if not room and not workers:
            raise UserError(
                f"No node has {threads} CPUs. If the cluster grows on demand, give --workers."
            )
        actor_class = ray.remote(num_cpus=threads)(_ClusterTasks)
        if address == "local":  # Ray counts cores that this process may not run on.
            room = min(room, default_workers(threads))
        size = min(workers or int(room), most)
        with contextlib.closing(
            Pool(lambda _: RayWorker(actor_class.remote(folder)), size)
        ) as pool:
            yield pool
    finally:
        ray.shutdown()


class RayWorker(Worker):
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def call(self, method: str, *arguments: Any) -> Future[Outcome]:
        return getattr(self._actor, method).remote(*arguments).future()

    def stop(self) -> None:
        import ray

        ray.kill(self._actor)


class _ClusterTasks(Tasks):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def ready(self) -> Outcome:
        if not self._folder.is_dir():
            return Outcome(error=f"A node cannot see {self._folder}. Put it on shared storage.")
        return super().ready()
