"""Fits the encoder of a log or of a table of arms, and says what it holds."""

import re
from collections import Counter
from collections.abc import Sequence

from rl_train.documents.wording import counted, printable
from rl_train.errors import UserError, warn
from rl_train.tables import cells
from rl_train.tables.encoder import CategoryColumn, Column, Encoder
from rl_train.tables.fitting import MAX_CATEGORIES
from rl_train.tables.reader import Table

_FEW_CATEGORIES = 100
_MAX_LISTED = 12


def fit_encoder(
    table: Table, names: Sequence[str], categorical: Sequence[str], is_served: bool = False
) -> Encoder:
    try:
        return Encoder([_fit(table, name, categorical, is_served) for name in names])
    except UserError as error:
        if re.search("(?i)leave it out|categorical", str(error)):
            flags = "--ignore=COL leaves a column out, and --categorical=COL lists it."
            raise UserError(f"{error} ({flags})") from None
        raise


def describe_features(encoder: Encoder) -> str:
    return roll_call("feature column", [column.name for column in encoder.columns])


def roll_call(noun: str, names: Sequence[str]) -> str:
    shown = [printable(name[:40]) for name in names[:_MAX_LISTED]]
    shown += [f"and {len(names) - _MAX_LISTED:,} more"] * (len(names) > _MAX_LISTED)
    return f"{counted(len(names), noun)}: {', '.join(shown) or 'none'}"


def _fit(table: Table, name: str, categorical: Sequence[str], is_served: bool) -> Column:
    try:
        (column,) = table.fit_encoder([name], categorical).columns
    except UserError as error:
        if not is_served:
            raise
        # A server logs any text as a category, and its log is not for editing.
        column = _commonest_categories(table, name)
        cause = re.split(r"(?<=\.) (?:Spell|Correct|Write|Group|Leave) ", str(error))[0]
        message = f"{cause} Each value is a category of its own, as it was to the server."
        limit = f" Of over {MAX_CATEGORIES:,}, only the {_FEW_CATEGORIES} commonest are kept."
        warn(message + limit)
    if isinstance(column, CategoryColumn):
        values = {cells.MISSING if c in cells.PANDAS_GAPS else c for c in column.categories}
        return CategoryColumn(column.name, tuple(sorted(values)))
    return column


def _commonest_categories(table: Table, name: str) -> CategoryColumn:
    counts: Counter[str] = Counter()
    for rows in table.batches():
        counts.update(map(cells.category, table.texts(name, rows)))
    commonest = counts.most_common(_FEW_CATEGORIES if len(counts) > MAX_CATEGORIES else None)
    return CategoryColumn(name, tuple(category for category, _ in commonest))
