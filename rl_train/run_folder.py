"""A run's folder: its lock, what it is a run of, its metric rows and its summary."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from rl_train import files
from rl_train.checkpoints import Checkpointer
from rl_train.configuration.checks import local_path
from rl_train.errors import UserError

FORMAT_VERSION = 1


@contextlib.contextmanager
def locked(path: Path, name: str = ".lock", doing: str = "training") -> Iterator[None]:
    """Held by the one process that trains in a folder. Readers need no lock."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / name, blocking=False).acquire()
    except filelock.Timeout:
        raise UserError(f"Another process is {doing} in {path}.") from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"{path} cannot be a run's folder: {error.strerror}.") from None
    with lock:
        yield


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        self.header_path = self.path / "run.json"
        self.config_path = self.path / "config.gin"
        self.metrics_path = self.path / "metrics.jsonl"
        self.summary_path = self.path / "summary.json"
        self.curves_path = self.path / "curves.png"
        self.tensorboard_path = self.path / "tensorboard"
        self.eval_path = self.path / "eval"
        self.failure_path = self.path / "failure.txt"
        self.checkpointer = Checkpointer(self.path / "checkpoints")

    def stage(self, number: int) -> "RunFolder":
        """Stages count from 1."""
        return RunFolder(self.path / "stages" / str(number))

    def stages(self) -> list["RunFolder"]:
        """The stages that have begun."""
        folders = map(self.stage, itertools.count(1))
        return list(itertools.takewhile(lambda folder: folder.header_path.exists(), folders))

    def header(self) -> dict[str, Any] | None:
        """What this is a run of: its settings, thread count and versions. None for a new folder."""
        return _read_if_there(self.header_path)

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return _read_if_there(self.summary_path)

    def rows(self) -> list[dict[str, Any]]:
        """The metric rows so far. A line that is still being written is left out."""
        if not self.metrics_path.exists():
            return []
        try:
            return [json.loads(line) for line in self.metrics_path.read_bytes().split(b"\n")[:-1]]
        except ValueError as error:
            raise UserError(f"{self.metrics_path} is damaged: {error}") from None

    def last_step(self) -> int:
        """The step of the last whole row, from the end of the file alone."""
        try:
            with self.metrics_path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
                return json.loads(file.read().split(b"\n")[-2])["step"]
        except (OSError, IndexError, ValueError):
            return 0

    def check_unused(self) -> None:
        """For a folder with no header: a run must not write over other files."""
        own = (self.config_path, self.metrics_path, self.summary_path, self.curves_path)
        for path in (*own, self.tensorboard_path, self.checkpointer.folder):
            if path.exists():
                raise UserError(
                    f"{self.path} holds {path.name} but no {self.header_path.name}, so it is not a "
                    "run that can be continued. Choose another --root_dir."
                )

    def refuse_if_any(self, differences: list[str]) -> None:
        if differences:
            shown = differences[:8] + ["and more"] * (len(differences) > 8)
            raise UserError(
                f"{self.path} holds a different run. Choose another --root_dir.\n  "
                + "\n  ".join(shown)
            )

    def write_header(self, header: dict[str, Any]) -> None:
        files.write_json(self.header_path, {"format_version": FORMAT_VERSION, **header})

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        summary = {"format_version": FORMAT_VERSION, **summary}
        files.write_json(self.summary_path, summary)
        return summary


def _read_if_there(path: Path) -> dict[str, Any] | None:
    try:
        return files.read_json(path, FORMAT_VERSION)
    except (FileNotFoundError, NotADirectoryError):
        return None
