"""What a worker does on a cluster's node, with or without a disk that it shares with the study."""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from rl_train.configuration import relocation
from rl_train.errors import TrainingError, UserError
from rl_train.mirror import copies
from rl_train.mirror.client import Client, Unreachable
from rl_train.study import packing
from rl_train.study.copies import NODE_PATIENCE_SECONDS
from rl_train.study.gpu_shares import LocalShare
from rl_train.study.tasks import Outcome, Recipe, Tasks, reported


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
