"""Works out how one column is encoded: its categories, or its mean and deviation."""

import duckdb
import numpy as np

from rl_train.errors import UserError
from rl_train.tables import cells, time_order
from rl_train.tables.cells import category, likeness_key
from rl_train.tables.encoder import CategoryColumn, NumberColumn
from rl_train.tables.source import CellSource

MAX_CATEGORIES = 1000
# A column is an id if this share of its values are distinct. A few rows are no evidence of that.
_ID_SHARE, _ID_MIN_ROWS = 0.9, 50


class ManyValues(UserError):
    """A column has too many different values for a feature each."""


def number_column(source: CellSource, index: int, value: str) -> NumberColumn:
    """`value` is SQL for the column's numbers."""
    try:
        mean, deviation, known, least, greatest = source.one(
            f"SELECT avg(x), stddev_pop(x), count(x), min(x), max(x) "
            f"FROM (SELECT {value} AS x FROM cells)"
        )
    except duckdb.OutOfRangeException:
        mean = deviation = np.inf
    if not np.isfinite([mean, deviation]).all():
        row, text = source.one(
            f"SELECT rowid, c{index} FROM cells ORDER BY abs({value}) DESC, rowid LIMIT 1"
        )
        raise UserError(f"{source.place(row, index)}: {text!r} is too large to standardise.")
    name = source.names[index]
    is_date = mean > time_order.SMALLEST_SERIAL and time_order.counts_time(name, least, greatest)
    bounds = (least, greatest) if is_date else None
    return NumberColumn(name, mean, deviation, known < source.num_rows, bounds=bounds)


def category_column(source: CellSource, index: int, is_declared: bool) -> CategoryColumn:
    name, num_rows = source.names[index], source.num_rows
    where = f"{source.path}, column {name!r}"
    (count,) = source.one(f"SELECT count(DISTINCT c{index}) FROM cells")
    if num_rows >= _ID_MIN_ROWS and count >= _ID_SHARE * num_rows:
        raise ManyValues(
            f"{where}: {count:,} different values in {num_rows:,} rows, like an id or a "
            f"timestamp. Leave it out of the features."
        )
    if count > MAX_CATEGORIES:
        raise ManyValues(
            f"{where}: {count:,} categories, and the limit is {MAX_CATEGORIES:,}. Group the "
            f"rare ones, or leave it out of the features."
        )
    if not is_declared:
        check_spellings(source, index, " If they do differ, list the column as categorical.")
    (texts,) = source.one(f"SELECT list(DISTINCT c{index}) FROM cells")
    found = {cells.MISSING if text in cells.PRINTED_GAPS else category(text) for text in texts}
    return CategoryColumn(name, tuple(sorted(found)))


def check_spellings(source: CellSource, column: int, advice: str = "") -> None:
    """Refuses `Oslo` beside `oslo` or `Oslo.`: merging them and keeping both are each a guess."""
    query = f"SELECT c{column}, min(rowid) AS first FROM cells GROUP BY ALL ORDER BY first"
    seen: dict[str, str] = {}
    for text, row in source.rows(query):
        value = category(text)
        if value and (earlier := seen.setdefault(likeness_key(value), value)) != value:
            raise UserError(
                f"{source.place(row, column)}: {value!r} looks like another spelling of the "
                f"earlier {earlier!r}. Spell them alike.{advice}"
            )
