"""Reads a column of ids in the order in which an index of them is quickest to fill."""

from collections.abc import Iterator

import numpy as np

from rl_train.tables.source import Source

_BATCH_ROWS = 65_536
# `cells.category` leaves such text as it is, unless it is one of the words.
_PLAIN = r"[!-\-/-~]+"
_WORDS = ("true", "false", "?", "<na>")


def are_plain(source: Source, column: int) -> bool:
    """Whether no id is missing, and none has a second spelling, as `12.0` has."""
    text = f"c{column}"
    is_word = f"strlen({text}) <= 5 AND lower({text}) IN {_WORDS!r}"
    is_odd = f"NOT regexp_full_match({text}, ?) OR ({is_word})"
    return not source.one(f"SELECT 1 FROM cells WHERE {is_odd} LIMIT 1", _PLAIN)


def in_order(source: Source, column: int, start: int) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Batches of rows from `start` on, with their texts, sorted by text and then by row."""
    source.execute(
        f"CREATE OR REPLACE TABLE ids AS SELECT rowid AS row, c{column} AS id FROM cells "
        f"WHERE rowid >= {start} ORDER BY id, row"
    )
    for first in range(0, source.num_rows - start, _BATCH_ROWS):
        query = f"FROM ids WHERE rowid >= {first} AND rowid < {first + _BATCH_ROWS}"
        rows, ids = source.execute(query).fetchnumpy().values()
        yield np.asarray(rows), ids.tolist()
    source.execute("DROP TABLE ids")
