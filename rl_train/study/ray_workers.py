"""Workers as actors on a Ray cluster, with or without a disk that they share with the study."""

import contextlib
import json
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from rl_train.configuration import relocation
from rl_train.errors import TrainingError, UserError
from rl_train.mirror import copies
from rl_train.mirror.copies import Client, Unreachable
from rl_train.study import gpu_shares, packing
from rl_train.study.gpu_shares import LocalShare
from rl_train.study.local_workers import default_workers
from rl_train.study.pool import Pool, Worker
from rl_train.study.runner import NODE_PATIENCE_SECONDS
from rl_train.study.tasks import Outcome, Recipe, Tasks, reported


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
    address: str,
    workers: int | None,
    threads: int,
    most: int,
    gpus: float | None,
    folder: Path,
    mirror: Client | None,
    pack: Callable[[Path], None],
) -> Iterator[Pool]:
    """With a `mirror`, the nodes see none of the user's files but those that `pack` writes."""
    with _connected(address, pack if mirror else None) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        wanted = workers or (default_workers(threads) if address == "local" else most)
        room, share = gpu_shares.on_cluster(nodes, threads, gpus, min(wanted, most))
        if not room and not workers:
            needs = f"{threads} CPUs" + (f" and {share:g} GPUs" if share else "")
            raise UserError(f"No node has {needs}. If the cluster grows on demand, give --workers.")
        # Ray shows a worker the GPUs that it was given, but all of them if it asked for none.
        arguments: list[Any] = [LocalShare(each=None if share else 0), folder]
        if mirror:
            arguments += [mirror.url, mirror.epoch]
        tasks = MirroredTasks if mirror else SharedDiskTasks
        actor_class = ray.remote(num_cpus=threads, num_gpus=share)(tasks)
        size = min(workers or room, wanted, most)
        with contextlib.closing(
            Pool(lambda _: RayWorker(actor_class.remote(*arguments)), size)
        ) as pool:
            yield pool


@contextlib.contextmanager
def _connected(address: str, pack: Callable[[Path], None] | None) -> Iterator[Any]:
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    # Under `uv run`, Ray would upload the whole working folder.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    with contextlib.ExitStack() as stack:
        if pack:
            # `ray job submit` gives a working folder too, which the package replaces.
            os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"
            archive = Path(stack.enter_context(tempfile.TemporaryDirectory()), "study.zip")
            pack(archive)
            options["runtime_env"] = {"working_dir": str(archive)}
        if address == "local":
            stack.enter_context(no_outside_contact())
            # Given a count of TPUs, Ray does not ask Google's metadata service about them.
            options |= {"include_dashboard": False, "resources": {"TPU": 0}}
        import ray

        try:
            ray.init(address, **options)
        except ray.exceptions.AuthenticationError:
            raise UserError(
                f"The Ray cluster at {address!r} and this machine do not share a token. Run `ray "
                "get-auth-token` on its head, and put that in RAY_AUTH_TOKEN or ~/.ray/auth_token "
                "here. If it runs with RAY_AUTH_MODE=disabled, set that here too."
            ) from None
        except (ConnectionError, ValueError) as error:
            raise UserError(f"No Ray cluster answers at {address!r}: {error}") from None
    try:
        yield ray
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


class SharedDiskTasks(Tasks):
    def __init__(self, gpus: LocalShare, study: Path) -> None:
        super().__init__(gpus)
        self._study = study

    def ready(self) -> Outcome:
        if not self._study.is_dir():
            advice = "Put it on shared storage, or give --mirror."
            return Outcome(error=f"A node cannot see {self._study}. {advice}")
        return super().ready()


class MirroredTasks(Tasks):
    """Fetches each run from the mirror to a scratch folder, and keeps it there while it trains."""

    def __init__(self, gpus: LocalShare, study: Path, url: str, epoch: int) -> None:
        super().__init__(gpus)
        self._study, self._url, self._epoch = study, url, epoch
        self._client: Client | None = None
        # Ray starts a worker in its copy of the package.
        relocation.root = Path.cwd() / packing.COPIES
        index = json.loads(Path(packing.INDEX).read_bytes())
        relocation.links = index["links"]
        sys.path += [str(relocation.to_copy(Path(root))) for root in index["import_folders"]]

    def ready(self) -> Outcome:
        try:
            self._connected().probe(patience=copies.PATIENCE_SECONDS)
        except UserError as error:
            return Outcome(error=str(error))
        except Unreachable as error:  # This counts as a lost worker, and another is started.
            raise TrainingError(f"A node cannot use the mirror at {self._url}: {error}.") from None
        return super().ready()

    def train(self, recipe: Recipe, path: Path, seed: int) -> Outcome:
        below, trained = path.relative_to(self._study).as_posix(), Outcome()
        scratch = tempfile.TemporaryDirectory(prefix="rl_train-", ignore_cleanup_errors=True)
        with scratch, reported() as outcome:
            client, folder = self._connected(), Path(scratch.name, path.name)
            client.fetch(folder, "train", below)
            try:
                client.wait(NODE_PATIENCE_SECONDS)
            except Unreachable as error:
                raise TrainingError(f"It cannot be fetched from {self._url}: {error}.") from None
            with copies.copying(client, folder, below, NODE_PATIENCE_SECONDS, is_scratch=True):
                trained = super().train(recipe, folder, seed)
        if outcome.error and self._client:  # It may still be trying.
            self._client.close()
            self._client = None
        failure = outcome.error or trained.error
        names = scratch.name, str(path.parent)
        warnings = [each.replace(*names) for each in trained.warnings + outcome.warnings]
        return replace(trained, error=failure and failure.replace(*names), warnings=warnings)

    def _connected(self) -> Client:
        if self._client is None:
            self._client = Client(self._url)
            self._client.epoch = self._epoch
        return self._client
