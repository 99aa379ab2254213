"""Brings a folder up to its mirror's copy, unless it has got further itself."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rl_train.errors import UserError
from rl_train.mirror import contents, manifests
from rl_train.mirror.contents import Listing
from rl_train.mirror.manifests import Manifest, StoredFile
from rl_train.mirror.store import Missing, Store
from rl_train.mirror.upload import digest_of
from rl_train.storage import files, locks
from rl_train.storage.run_folder import RunFolder, locked

Purpose = Literal["train", "act", "report"]
"""Only training needs the replays, and a report needs no checkpoint."""


@dataclass
class Reader:
    folder: Path
    store: Store
    purpose: Purpose
    damaged: set[str]
    """The parts that fail their checksum are added to it."""
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        self._staging = self.folder / f".mirror{files.PARTIAL_SUFFIX}"
        self._fetched: Manifest | None = None

    def fetch(self) -> bool:
        """Whether the mirror holds a copy."""
        while (manifest := manifests.newest(self.store)) not in (None, self._fetched):
            assert manifest is not None
            if self._is_needed(manifest):
                # A study holds its own lock. Readers share the staging folder, and take turns.
                is_run = self.purpose == "train" and "study.json" not in manifest.files
                turn = locks.locked(self.folder, name=".fetch.lock")
                with locked(self.folder) if is_run else turn:
                    if not self._fetch(manifest):
                        continue
            self._fetched = manifest
            break
        return manifest is not None

    def _is_needed(self, manifest: Manifest) -> bool:
        here = contents.listing(self.folder)
        if "run.json" in manifest.files and not here.keys() & set(contents.HEADERS):
            RunFolder(self.folder).header()  # It refuses one that is damaged.
            RunFolder(self.folder).check_unused()
        if not contents.is_same_work(contents.identity(self.folder, here), manifest.identity):
            raise UserError(
                f"{self.store.url} and {self.folder} hold different work. Choose another "
                "--mirror or --root_dir."
            )
        own = contents.progress(self.folder, {name: stamp.size for name, stamp in here.items()})
        if own != manifest.progress:
            return own < manifest.progress
        if "summary.json" in here.keys() - manifest.files.keys():
            return False
        # A reader must not write beside a trainer, and needs nothing that it lacks.
        return self.purpose == "train" or not own

    def _fetch(self, manifest: Manifest) -> bool:
        """False if the copy was replaced meanwhile. What has come so far is then used again."""
        here = contents.listing(self.folder)
        wanted = {
            name: part
            for name, part in manifest.files.items()
            if self._is_of_use(name) and not self._has(name, part, here)
        }
        wanted = self._sparing_users_files(manifest, wanted, here)
        self._staging.mkdir(parents=True, exist_ok=True)
        there = self.store.names()
        lost = [name for name, p in wanted.items() if not (p.is_among(there) and self._stage(p))]
        if lost and manifests.newest(self.store) != manifest:
            return False
        if lost:
            self.damaged.update(wanted.pop(name).name for name in lost)
            damage = manifests.Damaged(self.store.url, f"it has lost {', '.join(lost)}")
            if set(lost) & set(contents.HEADERS):
                raise damage
            self.warn(str(damage))
        self._remove_stale(manifest, here)
        self._install(wanted)
        shutil.rmtree(self._staging)
        return True

    def _sparing_users_files(
        self, manifest: Manifest, wanted: dict[str, StoredFile], here: Listing
    ) -> dict[str, StoredFile]:
        """What training can do without gives way. A report does so whole, or its list would claim
        the user's file.
        """
        taken = [n for n in wanted if n not in here and _is_taken(self.folder, Path(n))]
        if needed := [name for name in taken if contents.is_needed(name, manifest.files)]:
            raise UserError(
                f"{self.folder / needed[0]} is in the way of the copy from {self.store.url}. "
                "Move it, or choose another --root_dir."
            )
        if any(map(contents.is_reports, taken)):
            taken += filter(contents.is_reports, wanted)
        return {name: part for name, part in wanted.items() if name not in taken}

    def _is_of_use(self, name: str) -> bool:
        if self.purpose == "report":
            return not (contents.checkpoint_of(name) or "tensorboard/" in name)
        return self.purpose == "train" or not name.endswith(contents.REPLAY)

    def _has(self, name: str, part: StoredFile, here: Listing) -> bool:
        if name not in here or name.startswith("eval/"):  # An evaluator here writes its own.
            return name in here
        with (self.folder / name).open("rb") as file:
            return here[name].size == part.size and digest_of(file, part.size) == part.sha256

    def _stage(self, part: StoredFile) -> bool:
        if (path := self._staging / part.sha256).exists():
            return True
        digest, draft = hashlib.sha256(), self._staging / "draft"
        with contextlib.suppress(Missing), draft.open("wb") as file:
            for chunk in self.store.chunks(part.name, part.size):
                digest.update(chunk)
                file.write(chunk)
        if digest.hexdigest() != part.sha256:
            return False
        files.sync(draft)
        draft.rename(path)
        return True

    def _remove_stale(self, manifest: Manifest, here: Listing) -> None:
        """A checkpoint that training could go on from is left for the trainer to prune."""
        kept = {contents.checkpoint_of(name) for name in manifest.files}
        kept |= {contents.checkpoint_of(name) for name in here if name.endswith(contents.REPLAY)}
        for name in here.keys() - manifest.files.keys():
            if (checkpoint := contents.checkpoint_of(name)) and checkpoint not in kept:
                shutil.rmtree(self.folder / checkpoint, ignore_errors=True)
            elif name.endswith(("summary.json", "failure.txt", ".rl_train")):
                (self.folder / name).unlink()

    def _install(self, wanted: dict[str, StoredFile]) -> None:
        """In the order that a trainer writes, so a kill leaves a folder that is only behind."""
        tree = self._staging / "tree"
        shutil.rmtree(tree, ignore_errors=True)
        placed: dict[str, Path] = {}
        for name, part in wanted.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            if part.sha256 in placed:
                shutil.copyfile(placed[part.sha256], tree / name)
            else:
                placed[part.sha256] = (self._staging / part.sha256).rename(tree / name)
        moves = set()
        for name in wanted:  # A new checkpoint appears whole.
            checkpoint = contents.checkpoint_of(name)
            moves.add(
                checkpoint if checkpoint and not (self.folder / checkpoint).exists() else name
            )
        for name in sorted(moves, key=_order):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).replace(self.folder / name)


def _is_taken(folder: Path, name: Path) -> bool:
    """Also by a file where a folder must be."""
    above = (folder / parent for parent in name.parents)
    return os.path.lexists(folder / name) or any(path.is_file() for path in above)


def _order(name: str) -> tuple[bool, bool, bool, str]:
    is_header = name.endswith(contents.HEADERS)
    return not is_header, name.endswith("summary.json"), "checkpoints/" in name, name
