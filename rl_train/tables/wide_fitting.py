"""What a wide column learns from its values alone: its terms, and its principal directions."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rl_train.errors import UserError
from rl_train.tables import tokens
from rl_train.tables.encoder import Encoder
from rl_train.tables.reader import Table
from rl_train.tables.wide import LIST, WideColumn

MAX_TERMS, MAX_WEIGHTS = 2**18, 2**22
MIN_ROWS = 2
"""For a term to be kept. One that came once teaches little, and would keep a trace of its row."""
BY_TERM = ("counts", "moments", "precisions")
"""The arrays of a column's evidence that have a row for each term."""

_BATCH_CELLS = 2**21
_MAX_COUNTED = 2**21  # different terms at one time
_SAMPLE_ENTRIES = 2**22
_PAIR_SCALE = 0.5  # Two words in a row mostly repeat what each says.
_SPREAD = 0.5  # of a principal direction, on average, where a number's is 1


def batches(
    table: Table, column: WideColumn, wanted: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers and their raw values, of the rows in the mask `wanted`."""
    encoder, wanted = Encoder([column]), np.ones(table.num_rows, bool) if wanted is None else wanted
    for rows in table.batches(max(_BATCH_CELLS // column.size, 1)):
        if (own := np.flatnonzero(wanted[rows])).size:
            yield rows.start + own, table.values(encoder, rows)[column.name][own]


def list_column(table: Table, name: str) -> WideColumn:
    """It standardises each place, and has no outputs yet."""
    length = _usual_length(table, name)
    column = WideColumn(name, LIST, keys=np.arange(length, dtype=np.uint32))
    count, origin, sums = 0, None, np.zeros((2, length))
    for rows, values in batches(table, column):
        lists = [each for each in _checked(table, column, rows, values) if len(each)]
        if lists:
            origin = lists[0].astype(float) if origin is None else origin
            numbers, count = np.array(lists) - origin, count + len(lists)
            sums += numbers.sum(axis=0), np.square(numbers).sum(axis=0)
    means, squares = sums / count
    deviations = np.sqrt(np.maximum(squares - means**2, 0))
    scales = np.divide(1, deviations, out=np.zeros(length), where=deviations > 0)
    return replace(column, centres=origin + means, scales=scales, weights=np.zeros((length, 0)))


def with_terms(column: WideColumn, values: Iterable[Any]) -> WideColumn:
    """Adds the terms that recur in these batches of values. If too many, the commonest stay."""
    if column.kind == LIST:
        return column
    keys, counts, num_rows = _counted(column, values)
    is_kept = (counts >= MIN_ROWS) | np.isin(keys, column.keys)
    old_counts = column.evidence.get("counts", np.zeros(0))
    keys, counts = _merged([(keys[is_kept], counts[is_kept]), (column.keys, old_counts)])
    limit = min(MAX_TERMS, MAX_WEIGHTS // max(len(column.outputs), 1))
    kept = np.sort(np.argsort(-counts, kind="stable")[:limit])
    keys, counts = keys[kept], counts[kept]
    _, new, old = np.intersect1d(keys, column.keys, assume_unique=True, return_indices=True)

    def moved(array: np.ndarray) -> np.ndarray:
        found = np.zeros((len(keys), *array.shape[1:]), np.float32)
        found[new] = array[old]
        return found

    # A rare word says more. An old one keeps its scale, for which its weights were learnt.
    total = column.evidence.get("rows", np.zeros(1)) + num_rows
    scales = ((1 + np.log(total / counts)) * np.where(keys % 2, _PAIR_SCALE, 1)).astype(np.float32)
    scales[new] = column.scales[old]
    evidence = {n: moved(each) if n in BY_TERM else each for n, each in column.evidence.items()}
    evidence |= {"counts": counts.astype(np.float32), "rows": total}
    return replace(
        column, keys=keys, scales=scales, weights=moved(column.weights), evidence=evidence
    )


def matrix(table: Table, column: WideColumn, rows: np.ndarray, values: np.ndarray) -> Any:
    """The sparse [rows, terms] of a batch."""
    from scipy import sparse

    try:
        own, places, amounts = column.entries(values)
    except UserError:
        _checked(table, column, rows, values)
        raise
    starts = own.searchsorted(np.arange(len(rows) + 1)).astype(np.int32)
    arrays = amounts.astype(np.float32), places.astype(np.int32), starts
    return sparse.csr_array(arrays, shape=(len(rows), len(column.keys)))


def stacked(matrices: list[Any]) -> Any:
    from scipy import sparse

    return sparse.vstack(matrices, format="csr")


def summarised(table: Table, column: WideColumn, width: int) -> WideColumn:
    """With up to `width` outputs: a short list as it is, or else the principal directions."""
    if column.kind == LIST and len(column.keys) <= width:
        weights = np.eye(len(column.keys))
    else:
        column = with_terms(column, (values for _, values in batches(table, column)))
        sample = np.zeros(table.num_rows, bool)
        entries = column.evidence.get("counts", np.full(len(column.keys), table.num_rows)).sum()
        sample[:: int(entries // _SAMPLE_ENTRIES) + 1] = True
        rows = stacked([matrix(table, column, *each) for each in batches(table, column, sample)])
        weights = _directions(rows, min(width, MAX_WEIGHTS // max(len(column.keys), 1)))
    outputs = tuple(str(number + 1) for number in range(weights.shape[1]))
    return replace(column, outputs=outputs, weights=weights.astype(np.float32), evidence={})


def _directions(rows: Any, width: int) -> np.ndarray:
    if not rows.count_nonzero():
        return np.zeros((rows.shape[1], 0))
    from sklearn.utils.extmath import randomized_svd

    _, sizes, directions = randomized_svd(rows, min(width, *rows.shape), random_state=0)
    is_real = sizes > 1e-4 * sizes[0]
    spread = np.sqrt(np.mean(sizes[is_real] ** 2) / rows.shape[0])
    return directions[is_real].T * (_SPREAD / spread)


def _counted(column: WideColumn, batches: Iterable[Any]) -> tuple[np.ndarray, np.ndarray, int]:
    """The keys, in how many rows each is, and the number of rows."""
    parts: list[tuple[np.ndarray, np.ndarray]] = [(np.zeros(0, np.uint32), np.zeros(0))]
    num_rows = 0
    for values in batches:
        parts.append(np.unique(column.terms(values)[1], return_counts=True))
        num_rows += len(values)
        if sum(len(keys) for keys, _ in parts) > _MAX_COUNTED:
            keys, counts = _merged(parts)
            kept = np.argsort(-counts, kind="stable")[: _MAX_COUNTED // 2]
            parts = [(keys[kept], counts[kept])]
    return *_merged(parts), num_rows


def _merged(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    keys, counts = map(np.concatenate, zip(*parts, strict=True))
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, counts)


def _usual_length(table: Table, name: str) -> int:
    """Among the first lists."""
    lengths: list[int] = []
    for rows in table.batches(256):
        for text in table.texts(name, rows):
            inner = text.strip(tokens.BRACKETS)
            if len(parts := inner.split("," if "," in inner else None)) > 1:
                lengths.append(len(parts))
        if lengths:
            break
    if (length := int(np.bincount(lengths).argmax())) > tokens.MAX_LENGTH:
        raise UserError(
            f"{table.path}, column {name!r}: its lists have {length:,} numbers, and the limit is "
            f"{tokens.MAX_LENGTH:,}. Shorten them, or leave it out."
        )
    return length


def _checked(
    table: Table, column: WideColumn, rows: np.ndarray, values: np.ndarray
) -> list[np.ndarray]:
    lists = []
    for row, value in zip(rows.tolist(), values, strict=True):
        try:
            lists.append(column.numbers(value))
        except UserError as error:
            cause = str(error).removeprefix(f"Column {column.name!r}")
            advice = "Correct it or leave it empty. If the lists are tags, write them like a|b."
            raise UserError(f"{table.place(row, column.name)}{cause} {advice}") from None
    return lists
