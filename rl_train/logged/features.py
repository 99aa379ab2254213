"""Fits and grows the encoder of a log or of a table of arms, and says what it holds."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rl_train.documents.wording import counted, printable
from rl_train.errors import UserError, warn
from rl_train.tables import cells
from rl_train.tables.encoder import CategoryColumn, Column, Encoder, NumberColumn
from rl_train.tables.fitting import MAX_CATEGORIES
from rl_train.tables.reader import Table

_FEW_CATEGORIES = 100
_MIN_NEW_ROWS = 5  # for a category to be more than junk from a request or two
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


def grow(
    table: Table, encoder: Encoder, room: int, ranking: str | None
) -> tuple[Encoder, np.ndarray]:
    """As `Encoder.grown`, with what the table has. The rows of one `ranking` count as one."""
    new = {}
    for column in encoder.columns:
        if isinstance(column, CategoryColumn):
            unseen = column.unseen(table.counts(column.name, ranking))
            common = Counter({tag: n for tag, n in unseen.items() if n >= _MIN_NEW_ROWS})
            if len(common) > _FEW_CATEGORIES:  # Most are then ids, which will not come again.
                common = Counter({t: n for t, n in common.items() if 100 * n > table.num_rows})
            limit = min(_FEW_CATEGORIES, max(MAX_CATEGORIES - len(column.categories), 0))
            new[column.name] = Counter(dict(common.most_common(limit)))
        elif not column.has_gaps:
            new[column.name] = +Counter({cells.MISSING: _count_gaps(table, column)})
    return encoder.grown(new, room)


def describe_features(encoder: Encoder) -> str:
    return roll_call("feature column", [column.name for column in encoder.columns])


def roll_call(noun: str, names: Sequence[str]) -> str:
    shown = [printable(name[:40]) for name in names[:_MAX_LISTED]]
    shown += [f"and {len(names) - _MAX_LISTED:,} more"] * (len(names) > _MAX_LISTED)
    return f"{counted(len(names), noun)}: {', '.join(shown) or 'none'}"


def _fit(table: Table, name: str, categorical: Sequence[str], is_served: bool) -> Column:
    is_declared = table.find(name) in map(table.find, categorical)
    try:
        return table.fit_encoder([name], categorical).columns[0]
    except UserError as error:
        if not is_served or not (is_declared or table.has_exported_words(name)):
            raise
        # A server logs any text as a category, and its log is not for editing.
        counts = CategoryColumn(name, (cells.TAG_MARK,)).unseen(table.counts(name))
        commonest = counts.most_common(_FEW_CATEGORIES if len(counts) > MAX_CATEGORIES else None)
        cause = re.split(r"(?<=\.) (?:Spell|Correct|Write|Group|Leave) ", str(error))[0]
        message = f"{cause} Each value is a category of its own, as it was to the server."
        limit = f" Of over {MAX_CATEGORIES:,}, only the {_FEW_CATEGORIES} commonest are kept."
        warn(message + limit)
        return CategoryColumn(name, tuple(sorted(category for category, _ in commonest)))


def _count_gaps(table: Table, column: NumberColumn) -> int:
    if not column.unit:
        return table.count_gaps(column.name)
    return sum(
        n for text, n in table.counts(column.name).items() if text.lower() in cells.GAP_WORDS
    )
