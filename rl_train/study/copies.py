"""How a study's runs reach its mirror, if it has one."""

from collections.abc import Iterable
from pathlib import Path

from rl_train.errors import TrainingError
from rl_train.mirror.client import Client, Unreachable
from rl_train.storage.run_folder import RunFolder

NODE_PATIENCE_SECONDS = 600.0
"""How long a store may fail when results have no other way home."""


class RunCopies:
    """With no mirror: the workers train in the study's folder, and nothing is copied."""

    notice = ""

    def before(self, runs: Iterable[RunFolder]) -> None:
        """`study.json` has been written with these runs, and training is about to start."""

    def during(self, training: Iterable[RunFolder]) -> None:
        """Called every moment."""

    def after(self, run: RunFolder) -> None:
        """The run has finished or failed."""

    def settle(self) -> None:
        """Returns once the study's folder holds all results."""

    def close(self) -> None:
        """The workers have stopped, perhaps in the middle of runs."""


class _Mirrored(RunCopies):
    def __init__(self, client: Client, study: Path) -> None:
        self._client, self._study = client, study
        self._seen: set[Path] = set()
        self._watched: dict[Path, RunFolder] = {}

    def during(self, training: Iterable[RunFolder]) -> None:
        self._client.check()

    def _send_once(self, runs: Iterable[RunFolder]) -> None:
        """The folder may have got further than the mirror, or have been trained without one."""
        for run in runs:
            if run.path not in self._seen and run.header_path.exists():
                self._client.keep(run.path, self._below(run), is_released=True)
            self._seen.add(run.path)

    def _below(self, run: RunFolder) -> str:
        return run.path.relative_to(self._study).as_posix()


class SentByStudy(_Mirrored):
    """The workers train in the study's folder, and never wait for the store."""

    def before(self, runs: Iterable[RunFolder]) -> None:
        self._send_once(runs)

    def during(self, training: Iterable[RunFolder]) -> None:
        super().during(training)
        for run in training:
            if run.path not in self._watched:
                self._watched[run.path] = run
                self._client.keep(run.path, self._below(run))

    def after(self, run: RunFolder) -> None:
        self._watched.pop(run.path, None)
        self._client.keep(run.path, self._below(run), is_released=True)

    def close(self) -> None:
        for run in list(self._watched.values()):
            self.after(run)


class SentByWorkers(_Mirrored):
    """The workers train on their own disks, and the study fetches each run when it has ended."""

    notice = "A run counts here once it has ended. A report on the mirror shows those under way."

    def before(self, runs: Iterable[RunFolder]) -> None:
        self._send_once(runs)
        self._client.keep(self._study, is_lead=True, is_flushing=True)
        self.settle()

    def after(self, run: RunFolder) -> None:
        self._client.fetch(run.path, "train", self._below(run))

    def settle(self) -> None:
        try:
            self._client.wait(NODE_PATIENCE_SECONDS)
        except Unreachable as error:
            raise TrainingError(
                f"The mirror at {self._client.url} cannot be reached: {error}. The same command "
                "goes on."
            ) from None
