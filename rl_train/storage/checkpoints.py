"""Checkpoints on disk: atomic, verified, and in parts that load separately.

A checkpoint is a folder `step_N` with a manifest and one NumPy archive for each part. It is
written under another name and renamed, so a folder with a checkpoint's name was complete. The
archives carry checksums, which reading verifies, and the manifest holds a digest of each archive's
checksums and of the run, so a part or a checkpoint from elsewhere is noticed.

`tf.train.Checkpoint` is not used because it reads a path as a glob pattern: it cannot restore from
a folder named `a[1]`.
"""

import hashlib
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rl_train.distributed.hosts import ALONE, Hosts
from rl_train.errors import UserError, warn
from rl_train.storage import files, migrations
from rl_train.storage.migrations import FORMAT_VERSION, Parts

PARTS = ("policy", "average", "learner", "loop", "replay")
EXAMPLES = "examples"
"""A part that training does not need, and that checkpoints before version 3 lack."""
REPLAYS_KEPT = 2
_DIRECTORY_ENTRY = b"PK\x01\x02"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    parts: Parts
    progress: dict[str, Any]
    """What the outer loop keeps in Python, as JSON."""
    version: int = FORMAT_VERSION


class Unreadable(Exception):
    """A checkpoint is damaged, lacks a part, or has been pruned."""


class Checkpointer:
    def __init__(self, folder: Path, run_digest: Callable[[], str | None] = lambda: None) -> None:
        self.folder = folder
        self._run_digest = run_digest

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, oldest first."""
        names = (path.name for path in self.folder.glob("step_*"))
        return sorted(int(name[5:]) for name in names if re.fullmatch(r"step_\d{12,}", name))

    def path(self, step: int) -> Path:
        return self.folder / f"step_{step:012d}"

    def save(self, checkpoint: Checkpoint) -> None:
        path = self.path(checkpoint.step)
        partial = path.with_suffix(files.PARTIAL_SUFFIX)
        partial.mkdir(parents=True)
        try:
            digests = {}
            for part, arrays in checkpoint.parts.items():
                np.savez(partial / f"{part}.npz", allow_pickle=False, **arrays)
                with zipfile.ZipFile(partial / f"{part}.npz") as archive:
                    digests[part] = _digest(archive)
            manifest = {
                "format_version": FORMAT_VERSION,
                "step": checkpoint.step,
                "progress": checkpoint.progress,
                "run": self._run_digest(),
                "parts": digests,
            }
            manifest["crc32"] = _checksum(manifest)
            (partial / "manifest.json").write_text(json.dumps(manifest, indent=2))
            for written in [*partial.iterdir(), partial]:
                files.sync(written)
            partial.rename(path)
            files.sync(self.folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def load(self, step: int, parts: Iterable[str] = PARTS) -> Checkpoint:
        path, run = self.path(step), self._run_digest()
        try:
            manifest = json.loads((path / "manifest.json").read_bytes())
            files.check_version(path, manifest["format_version"], FORMAT_VERSION)
            if manifest.pop("crc32") != _checksum(manifest):
                raise ValueError("its manifest fails its checksum")
            if manifest["step"] != step:
                raise ValueError(f"its manifest is that of step {manifest['step']:,}")
            manifest = migrations.checkpoint_manifest(manifest)
            if run and manifest["run"] not in (None, run):
                raise ValueError("it is from another run or seed, or run.json has changed")
            digests = manifest["parts"]
            parts = [part for part in parts if part != EXAMPLES or part in digests]
            loaded = {part: _read_arrays(path / f"{part}.npz", digests.get(part)) for part in parts}
            if loaded.get("loop", {}).get("step", step) != step:
                raise ValueError("loop.npz is from another checkpoint")
            return Checkpoint(step, loaded, manifest["progress"], manifest["format_version"])
        except (UserError, MemoryError):
            raise
        except Exception as error:  # A wrong byte can make zipfile or NumPy raise almost anything.
            raise Unreadable(f"Checkpoint {path.name} cannot be read ({error}).") from None

    def resume_point(self, hosts: Hosts = ALONE) -> Checkpoint | None:
        """The newest checkpoint that is whole on every host. Damaged ones after it are set aside,
        with a warning, and sound ones are removed, since training will write them again.
        """
        damaged = []
        for step in sorted(set.intersection(*map(set, hosts.gather(self.steps()))), reverse=True):
            checkpoint = None
            try:
                checkpoint = self.load(step)
            except Unreadable as error:
                warn(str(error))
                damaged.append(self.path(step))
            if hosts.any(checkpoint is None):
                continue
            for path in damaged:
                shutil.rmtree(path.with_suffix(".damaged"), ignore_errors=True)
                path.rename(path.with_suffix(".damaged"))
            self.discard(later for later in self.steps() if later > step)
            return checkpoint
        return None

    def prune(self, keep: int, best: Iterable[int] = (), replays: int = REPLAYS_KEPT) -> None:
        steps = self.steps()
        self.discard(set(steps[:-keep]) - set(best))
        for step in steps[:-replays]:
            (self.path(step) / "replay.npz").unlink(missing_ok=True)

    def discard(self, steps: Iterable[int]) -> None:
        for step in steps:
            # Renamed first, so that a kill cannot leave half a checkpoint under a good name.
            doomed = self.path(step).rename(self.path(step).with_suffix(files.PARTIAL_SUFFIX))
            shutil.rmtree(doomed)

    def remove_leftovers(self) -> None:
        for path in self.folder.glob(f"*{files.PARTIAL_SUFFIX}"):
            shutil.rmtree(path)


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest).encode())


def _digest(archive: zipfile.ZipFile) -> str:
    """From the archive's directory alone, so it takes no longer for a large replay."""
    entries = [(entry.filename, entry.file_size, entry.CRC) for entry in archive.infolist()]
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()


def _read_arrays(path: Path, digest: str | None) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        # A wrong length in the directory makes one entry swallow those that follow it.
        if any(_DIRECTORY_ENTRY in entry.extra + entry.comment for entry in archive.infolist()):
            raise ValueError(f"{path.name} is damaged")
        if digest not in (None, _digest(archive)):
            raise ValueError(f"{path.name} is damaged, or is from another checkpoint")
        try:
            return {name.removesuffix(".npy"): _read(archive, name) for name in archive.namelist()}
        except MemoryError:
            if archive.testzip():  # The size that NumPy asked for is itself the damage.
                raise ValueError(f"{path.name} is damaged") from None
            raise


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        # The checksum is verified at the entry's end, which a damaged shape keeps NumPy from.
        if file.read(1):
            raise ValueError(f"{name} is longer than its shape says")
        return array
