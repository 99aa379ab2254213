"""Writes copies of a folder: the parts, then a manifest, and only then removes the copy before.

Two writers cannot spoil each other's copy, without any lock in the store. A new one claims the
mirror before it reads the manifest whose parts it will reuse. An old one looks for claims after it
has written a manifest, and before it removes anything. So either the old one sees the claim and
removes nothing, or the new one sees the manifest whose parts are being kept.
"""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rl_train.errors import UserError
from rl_train.mirror import contents, manifests
from rl_train.mirror.contents import Listing, Stamp
from rl_train.mirror.manifests import Manifest, StoredFile
from rl_train.mirror.store import CHUNK_BYTES, Store, StoreError, note_progress

_LASTING = {*contents.HEADERS, "config.gin", "metrics.jsonl"}
"""Files that a folder never loses, unless someone is deleting it."""


class Superseded(Exception):
    """A later writer has claimed the mirror."""


class Behind(StoreError):
    """The folder has less than the copy. An earlier writer went on while this one was starting, or
    the run has gone back a checkpoint, or the folder is being deleted.
    """

    def __init__(self, folder: Path, is_loss: bool) -> None:
        super().__init__(f"{folder} has lost files that the copy there has")
        self.is_loss = is_loss
        """Whether this writer made that copy."""


class _Changed(Exception):
    """The file is no longer the one that was listed."""


class Writer:
    def __init__(self, folder: Path, store: Store, epoch: int, damaged: set[str]) -> None:
        """The parts in `damaged` are never reused."""
        self._folder, self._store, self._epoch, self._damaged = folder, store, epoch, damaged
        self._name: str | None = None
        self._has_claimed = False
        self._numbers = itertools.count(1)
        self._last: Manifest | None = None
        self._is_last_own = False
        self._parts: dict[str, StoredFile] = {}
        self._digests: dict[tuple[str, Stamp], str] = {}

    def check(self) -> dict[str, int]:
        """The mirror's objects, unless a later writer has claimed it."""
        names = self._store.names()
        epoch, turn = manifests.epoch_and_turn(last := manifests.last_writer(names))
        if self._name is None:
            self._name = manifests.writer_name(self._epoch, turn + 1 if epoch == self._epoch else 0)
        if last > self._name:
            raise Superseded
        return names

    def write(self, files: Listing) -> Listing | None:
        """Returns the files of the new copy, or None if the folder must be listed again."""
        with contextlib.ExitStack() as stack:
            # An open file outlives its name, so training may prune it during a slow upload.
            newest = contents.newest_checkpoint(files)
            try:
                opened = {
                    name: stack.enter_context(self._open(name, stamp))
                    for name, stamp in files.items()
                    if contents.checkpoint_of(name) in (None, newest)
                }
            except _Changed:
                return None
            progress = contents.progress(self._folder, {n: s.size for n, s in files.items()})
            identity = contents.identity(self._folder, files)
            self._claim()
            self._refuse_a_worse_copy(files, identity, progress)
            is_news = self._last is None or progress != self._last.progress
            parts = {name: self._send(name, files[name], file) for name, file in opened.items()}
        parts |= self._send_older(files, parts, with_replays=not is_news)
        self._publish(parts, identity, progress)
        self._digests = {key: value for key, value in self._digests.items() if key in files.items()}
        return {name: files[name] for name in parts}

    def _refuse_a_worse_copy(
        self, files: Listing, identity: dict[str, str], progress: list[int]
    ) -> None:
        if (last := self._last) is None:
            return
        if not self._is_last_own and not contents.is_same_work(identity, last.identity):
            raise UserError(f"Other work has been copied to {self._store.url} meanwhile.")
        # A study's runs have mirrors of their own, and its command plans them all again.
        is_behind = progress < last.progress and "study.json" not in files
        if is_behind or (self._is_last_own and (_LASTING & last.files.keys()) - files.keys()):
            raise Behind(self._folder, self._is_last_own)

    def _claim(self) -> None:
        names = self.check()
        if not self._has_claimed or f"claim-{self._name}" not in names:
            self._store.make_folder()
            self._store.write(f"claim-{self._name}", [b"\n"])
            self._last, self._is_last_own = None, False
            with contextlib.suppress(manifests.Damaged):  # Fetching it has warned of that.
                self._last = manifests.newest(self._store)
            self._parts = {p.sha256: p for p in self._last.files.values()} if self._last else {}
            names, self._has_claimed = self.check(), True
        self._parts = {
            key: part
            for key, part in self._parts.items()
            if part.is_among(names) and part.name not in self._damaged
        }

    def _send_older(
        self, files: Listing, sent: dict[str, StoredFile], with_replays: bool
    ) -> dict[str, StoredFile]:
        """The earlier checkpoints that are still there. A replay that the store lacks must not
        hold up a newer one, and goes with the next copy if nothing newer has come by then.
        """
        parts: dict[str, StoredFile] = {}
        for _, names in itertools.groupby(
            sorted(files.keys() - sent.keys()), contents.checkpoint_of
        ):
            own = {}
            with contextlib.suppress(_Changed):
                for name in names:
                    if known := self._parts.get(self._digests.get((name, files[name]), "")):
                        own[name] = known
                    elif not name.endswith(contents.REPLAY):
                        with self._open(name, files[name]) as file:
                            own[name] = self._send(name, files[name], file)
                    else:
                        with contextlib.suppress(_Changed), self._open(name, files[name]) as file:
                            if with_replays or self._digest(name, files[name], file) in self._parts:
                                own[name] = self._send(name, files[name], file)
                parts |= own
        return parts

    def _publish(
        self, parts: dict[str, StoredFile], identity: dict[str, str], progress: list[int]
    ) -> None:
        assert self._name is not None
        manifest = Manifest(self._last.number + 1 if self._last else 1, parts, identity, progress)
        name = f"manifest-{self._name}-{manifest.number:08d}.json"
        try:
            self._store.write(name, [manifest.encoded()])
        except StoreError:
            self._has_claimed = False  # It may have arrived, and must then not be written over.
            raise
        self._last, self._is_last_own = manifest, True
        kept = {name, f"claim-{self._name}", *(part.name for part in parts.values())}
        writers = {other: manifests.writer_of(other) for other in self.check()}
        earlier = {other for other, writer in writers.items() if writer and writer <= self._name}
        mark = f"probe-{self._epoch:014d}"  # A study's workers look for it.
        for other in sorted(other for other in earlier - kept if not other.startswith(mark)):
            self._store.remove(other)

    def _send(self, name: str, stamp: Stamp, file: BinaryIO) -> StoredFile:
        if (digest := self._digest(name, stamp, file)) not in self._parts:
            label = re.sub(r"[^\w.-]", "_", name.replace("/", "."), flags=re.ASCII)[-100:]
            part = StoredFile(
                f"part-{self._name}-{next(self._numbers):06d}-{label}", stamp.size, digest
            )
            self._store.write(part.name, chunks_of(file, stamp.size), stamp.size)
            self._parts[digest] = part
        return self._parts[digest]

    def _digest(self, name: str, stamp: Stamp, file: BinaryIO) -> str:
        if (name, stamp) not in self._digests:
            self._digests[name, stamp] = digest_of(file, stamp.size)
        return self._digests[name, stamp]

    def _open(self, name: str, stamp: Stamp) -> BinaryIO:
        try:
            file = (self._folder / name).open("rb")
        except FileNotFoundError:
            raise _Changed from None
        now = Stamp.of(os.fstat(file.fileno()))
        if contents.milestones({name: now}) != contents.milestones({name: stamp}):
            file.close()
            raise _Changed
        return file


def chunks_of(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The first `size` bytes: a log may have grown since."""
    file.seek(0)
    for start in range(0, size, CHUNK_BYTES):
        yield file.read(min(CHUNK_BYTES, size - start))
        note_progress()


def digest_of(file: BinaryIO, size: int) -> str:
    digest = hashlib.sha256()
    for chunk in chunks_of(file, size):
        digest.update(chunk)
    return digest.hexdigest()
