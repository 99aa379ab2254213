"""The ids by which a log's rows count once."""

from collections.abc import Iterator

import numpy as np

from rl_train.logged.log import Log

_BATCH_ROWS = 32_768


def counting(log: Log) -> np.ndarray:
    """The numbers of the rows that count: of rows with one id, only the first."""
    digests = np.arange(log.table.num_rows)
    for rows in log.table.batches(_BATCH_ROWS):
        if ids := _ids(log, rows):
            digests[rows] = list(map(hash, ids))
    return np.sort(np.unique(digests, return_index=True)[1])


def batches(log: Log, start: int) -> Iterator[tuple[np.ndarray, list[str]]]:
    """The rows from `start` on, with their ids. Of those with one id, the first comes first.

    They are sorted as far as is cheap, since an index then takes them in a page at a time.
    """
    if not (column := log.roles.get("decision_id")):
        return
    is_whole_id = not log.positions or log.positions.is_served
    if is_whole_id and (found := log.table.sorted_ids(column, start)):
        yield from found
        return
    for first in range(start, log.table.num_rows, _BATCH_ROWS):
        ids = _ids(log, slice(first, min(first + _BATCH_ROWS, log.table.num_rows))) or []
        order = sorted(range(len(ids)), key=ids.__getitem__)
        yield first + np.array(order), [ids[row] for row in order]


def _ids(log: Log, rows: slice) -> list[str] | None:
    """The rows of a user's ranking may share an id, so their positions tell them apart."""
    if not (column := log.roles.get("decision_id")):
        return None
    ids = log.table.ids(column, rows)
    if not log.positions or log.positions.is_served:
        return ids
    pairs = zip(ids, log.positions.read(rows).tolist(), strict=True)
    return [f"{id_}\x1f{position}" if position else id_ for id_, position in pairs]
