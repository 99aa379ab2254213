"""What the service can be asked to do. A step that fails is taken again."""

import contextlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_train.errors import UserError
from rl_train.mirror import contents, manifests
from rl_train.mirror.contents import Listing
from rl_train.mirror.download import Purpose, Reader
from rl_train.mirror.store import FOLDER, Store, StoreError
from rl_train.mirror.upload import Behind, Writer

SCAN_SECONDS = 0.2
LOG_SECONDS = 30.0
"""How far the copy's metric rows may lag, between checkpoints."""
CLAIM_SECONDS = 10.0
"""How often a writer with nothing to write looks for a later one."""
FOLLOW_SECONDS = 2.0


@dataclass
class Shared:
    """What the operations of one command know together."""

    add: Callable[["Operation"], None]
    warn: Callable[[str], None]
    results: dict[str, Any] = field(default_factory=dict)
    """For the answer to the next wait."""
    damaged: set[str] = field(default_factory=set)
    lead: Writer | None = None
    """A study's own writer. Once that is superseded, so are those of its runs."""


@dataclass(eq=False)
class Operation(ABC):
    shared: Shared
    url: str

    @abstractmethod
    def step(self) -> float | None:
        """The seconds until the next step, or None once it is done."""

    def is_awaited(self) -> bool:
        return True


@dataclass(eq=False)
class CheckAccess(Operation):
    """Tries each permission that a writer needs, and finds an epoch later than any there.

    With `leaves_mark`, others can make sure that they see the same store, by `epoch`.
    """

    leaves_mark: bool = False
    epoch: int | None = None

    def step(self) -> None:
        store = Store(self.url)
        names = store.names()
        if self.epoch and not any(name.startswith(f"probe-{self.epoch:014d}") for name in names):
            raise UserError(f"A node sees another store at {self.url} than the study does.")
        last, _ = manifests.epoch_and_turn(manifests.last_writer(names))
        epoch = self.epoch or max(time.time_ns() // 10**6, last + 1)
        name = f"probe-{manifests.writer_name(epoch, 0)}"
        store.make_folder()
        store.write(name, [b"\n"])
        if name not in store.names() or store.read(name) != b"\n":
            raise StoreError("it does not show what has just been written")
        store.remove(name)
        if self.leaves_mark:
            store.write(name, [b"\n"])
        self.shared.results["epoch"] = epoch


@dataclass(eq=False)
class Fetch(Operation):
    folder: str
    purpose: Purpose
    follows: bool = False
    is_one_of_many: bool = False
    _reader: Reader | None = None

    def step(self) -> float | None:
        shared = self.shared
        self._reader = self._reader or Reader(
            Path(self.folder), Store(self.url), self.purpose, shared.damaged, shared.warn
        )
        try:
            if self._reader.fetch():
                shared.results["has_copy"] = True
        except manifests.Damaged as error:
            if not self.is_one_of_many:
                raise UserError(f"{error} Delete it, or choose another --mirror.") from None
            shared.warn(f"{error} That run counts as not begun.")
        return FOLLOW_SECONDS if self.follows else None

    def is_awaited(self) -> bool:
        return not self.follows


@dataclass(eq=False)
class FetchBelow(Operation):
    """Every mirror under the URL for a report, and otherwise a study's runs."""

    folder: str
    purpose: Purpose

    def step(self) -> None:
        below = set()
        for path in Store(self.url).paths():
            *parents, name = path.split("/")
            is_copy = parents[-1:] == [FOLDER] and manifests.is_manifest(name)
            if is_copy and not {"", ".."} & set(parents):
                below.add("/".join(parents[:-1]))
        wanted = r"(?!(.*/)?hosts/\d+$).+" if self.purpose == "report" else "(runs|confirmation)/.+"
        for path in filter(re.compile(wanted).fullmatch, below):
            url, folder = f"{self.url}/{path}", str(Path(self.folder, path))
            self.shared.add(Fetch(self.shared, url, folder, self.purpose, is_one_of_many=True))


@dataclass(eq=False)
class Keep(Operation):
    """Copies a folder whenever it changes, until it is released and the copy is up to date.

    A command's own folder is the lead. It claims the mirror only at its first change, so a command
    that is refused stops no other.
    """

    folder: str
    epoch: int
    is_lead: bool = False
    is_released: bool = False
    is_flushing: bool = False

    def __post_init__(self) -> None:
        is_in_use = not (self.is_lead or self.is_released)
        self._copied: Listing = {} if is_in_use else contents.listing(Path(self.folder))
        self._writer: Writer | None = None
        self._has_written = False
        self._written_at = self._checked_at = time.monotonic()

    def step(self) -> float | None:
        # Read before the folder is, or its last change could fall between the two.
        is_last, is_wanted = self.is_released, self.is_awaited()
        started = time.thread_time()
        files = contents.listing(Path(self.folder), self._copied or None)
        pause = max(SCAN_SECONDS, 100 * (time.thread_time() - started))
        if files.keys() & set(contents.HEADERS) and self._is_due(files, is_wanted):
            try:
                self._write(files)
                return 0
            except Behind as behind:  # The copy stands until training has caught up.
                if is_wanted and behind.is_loss:
                    raise
                pause = FOLLOW_SECONDS
        if is_wanted:
            self.is_flushing = False
            return None if is_last else 0
        if self.is_lead and self._writer and time.monotonic() > self._checked_at + CLAIM_SECONDS:
            self._writer.check()
            self._checked_at = time.monotonic()
        return pause

    def is_awaited(self) -> bool:
        return self.is_released or self.is_flushing

    def _is_due(self, files: Listing, is_wanted: bool) -> bool:
        if is_wanted and not self._has_written:
            return self._writer is not None or not self._is_there(files)
        if is_wanted or time.monotonic() > self._written_at + LOG_SECONDS:
            return files != self._copied
        return contents.milestones(files) != contents.milestones(self._copied)

    def _is_there(self, files: Listing) -> bool:
        """Whether the mirror has all that an untouched folder has, and so needs no claim."""
        store, manifest = Store(self.url), None
        with contextlib.suppress(manifests.Damaged):
            manifest = manifests.newest(store) if files == self._copied else None
        if manifest is None:
            return False
        sizes = {name: stamp.size for name, stamp in files.items()}
        if (own := contents.progress(Path(self.folder), sizes)) != manifest.progress:
            return own < manifest.progress
        usable = {name: n for name, n in store.names().items() if name not in self.shared.damaged}
        there = {name: part.size for name, part in manifest.files.items() if part.is_among(usable)}
        newest = contents.newest_checkpoint(files)
        needed = (name for name in files if contents.checkpoint_of(name) in (None, newest))
        return all(there.get(name) == sizes[name] for name in needed)

    def _write(self, files: Listing) -> None:
        shared = self.shared
        self._writer = self._writer or Writer(
            Path(self.folder), Store(self.url), self.epoch, shared.damaged
        )
        if shared.lead and not self.is_lead:
            shared.lead.check()
        if (copied := self._writer.write(files)) is not None:
            self._copied, self._has_written = copied, True
            self._written_at = self._checked_at = time.monotonic()
            shared.lead = self._writer if self.is_lead else shared.lead
