"""Reads a decision log of any format, which workers may be writing, and leaves it as it was."""

import contextlib
import functools
import math
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from rl_train.errors import UserError
from rl_train.serving import database, decision_log, rewards
from rl_train.serving.decision_log import Entry
from rl_train.serving.offers import Offer, masked, split_arms
from rl_train.storage import files


class Snapshot:
    """The log as it is now, in the new file `copy`, which may then be brought to today's format."""

    def __init__(self, path: Path, copy: Path) -> None:
        self._path = path
        files.check_version(path, database.format_of(path), database.FORMAT_VERSION)
        with _reading(path) as source, contextlib.closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        self._copy = database.LogDatabase(copy)
        self._arms = functools.lru_cache(16)(lambda name: split_arms(self._spelling(name)))
        self.count_offered = functools.lru_cache(1024)(self._count_offered)

    def count_by_day(self) -> list[tuple[int, int, float, bool]]:
        """Each day since 1970, its number of decisions, its last time, and if that was made up."""
        query = "SELECT CAST(time / 86400 AS INTEGER), count(*), max(time), is_simulated"
        return self._copy.read(f"{query} FROM decisions GROUP BY 1")

    def entries(self, since: float) -> Iterator[Entry]:
        """With those whose window is still open."""
        elsewhere = []
        for other in database.neighbours(self._path):
            with _reading(other) as source:
                elsewhere += source.execute(rewards.UNMATCHED).fetchall()
        ((last,),) = self._copy.read("SELECT ifnull(max(rowid), 0) FROM decisions")
        found = decision_log.entries(self._copy, elsewhere, last, since, math.inf)
        return (entry for entry in found if entry.time >= since)

    def close(self) -> None:
        self._copy.close()

    def _count_offered(self, cell: str) -> int:
        if not (offer := Offer.read(cell)).name:
            return len(split_arms(offer.text))
        mask = self._spelling(offer.mask_name) if offer.mask_name else offer.mask
        return len(masked(self._arms(offer.name), mask))

    def _spelling(self, name: str) -> str:
        return self._copy.read("SELECT arms FROM offers WHERE name = ?", name)[0][0]


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    # A connection that is read-only would leave a -wal file behind, owned by whoever looked.
    source = sqlite3.connect(f"{path.as_uri()}?mode=rw", 60, uri=True)
    try:
        try:
            source.execute("PRAGMA schema_version")
        except sqlite3.OperationalError:  # In a folder that cannot be written to.
            if Path(f"{path}-wal").exists():
                raise
            source.close()
            source = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
        yield source
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} cannot be read as a decision log: {error}.") from None
    finally:
        source.close()
