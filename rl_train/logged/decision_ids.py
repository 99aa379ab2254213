"""The ids by which a log's rows count once."""

import math
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from rl_train.errors import UserError
from rl_train.logged.log import Log
from rl_train.tables import cells
from rl_train.tables.encoder import Encoder

PRECISION = 1e-6
"""Numbers that are this close, as a share, are one number that has been through a float32."""

_BATCH_ROWS = 32_768


def counting(log: Log, features: Sequence[str] | None = None) -> np.ndarray:
    """The numbers of the rows that count: of rows with one id, only the first.

    Refuses such rows if they differ in anything that is learnt from.
    """
    digests = np.arange(log.table.num_rows)
    for rows in log.table.batches(_BATCH_ROWS):
        if ids := _ids(log, rows):
            digests[rows] = [hash(id_) if id_ else row for row, id_ in enumerate(ids, rows.start)]
    _, firsts, places = np.unique(digests, return_index=True, return_inverse=True)
    if len(repeats := np.flatnonzero(firsts[places] != np.arange(len(places)))):
        if features is None:
            features = log.columns.feature or log.default_features()
        roles = map(log.roles.get, ("reward", "action", "propensity", "position"))
        for column in (*filter(None, roles), *filter(log.table.has, features)):
            _check_agree(log, column, firsts[places[repeats]], repeats)
    return np.sort(firsts)


def _check_agree(log: Log, column: str, firsts: np.ndarray, repeats: np.ndarray) -> None:
    table, wanted = log.table, np.union1d(firsts, repeats)
    texts = np.empty(len(wanted), object)
    for rows in table.batches(_BATCH_ROWS):
        if (some := slice(*wanted.searchsorted([rows.start, rows.stop]))).stop > some.start:
            texts[some] = np.array(table.texts(column, rows), object)[wanted[some] - rows.start]
    earlier, later = (texts[wanted.searchsorted(each)] for each in (firsts, repeats))
    is_label = column == log.roles["action"]
    for pair in np.flatnonzero(earlier != later):
        one, other = earlier[pair], later[pair]
        if cells.category(one) != cells.category(other) and (is_label or not _close(one, other)):
            raise refusal(
                log,
                repeats[pair],
                f"has {other[:40]!r} for {column!r}, but {one[:40]!r} in "
                f"{table.place(firsts[pair], log.roles['decision_id'])}. Give each decision one "
                f"row, with the sum of its rewards, and an id of its own.",
            )


def _close(one: str, other: str) -> bool:
    try:
        first, second = cells.number(one), cells.number(other)
    except ValueError:
        return False
    if first.is_integer() and second.is_integer():
        return first == second
    return math.isclose(first, second, rel_tol=PRECISION) or bool(np.isnan([first, second]).all())


def refusal(log: Log, row: int, cause: str) -> UserError:
    return log.table.refusal(row, log.roles["decision_id"], cause)


def contents(log: Log, encoder: Encoder, start: int) -> np.ndarray:
    """[rows from `start`, 2]: the reward, and a checksum of the arm and the raw features.

    The checksum is a sum, not a hash, so that rounding in another format hardly moves it.
    """
    table = log.table
    found = np.zeros((table.num_rows - start, 2))
    for batch in log.batches(encoder):
        if batch.stop <= start:
            continue
        rows = slice(max(batch.start, start), batch.stop)
        rewards, checksums = found[rows.start - start : rows.stop - start].T
        rewards[:] = table.numbers(log.roles["reward"], rows)
        arms = np.array(table.texts(log.roles["action"], rows), object)
        for place, values in enumerate([arms, *table.values(encoder, rows).values()], 2):
            checksums += math.log(place) * _as_numbers(values)
    return found


def _as_numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.nan_to_num(np.arcsinh(values), nan=1000.0)  # which no number gives
    texts, places = cells.distinct(values.tolist())
    return np.array([zlib.crc32(cells.category(text).encode()) / 2**12 for text in texts])[places]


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
    return [f"{id_}\x1f{position}" if id_ and position else id_ for id_, position in pairs]
