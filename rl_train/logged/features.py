"""Fits and grows the encoder of a log or of a table of arms, and says what it holds."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rl_train.documents.wording import counted, printable
from rl_train.errors import UserError, warn
from rl_train.tables import cells, tokens, wide_fitting
from rl_train.tables.clock import ClockColumn
from rl_train.tables.encoder import CategoryColumn, Column, Encoder, NumberColumn
from rl_train.tables.fitting import MAX_CATEGORIES, ManyValues
from rl_train.tables.reader import Table
from rl_train.tables.wide import ID, LIST, TEXT, WideColumn

MAX_PLAIN_LIST = 64
"""The numbers of a longer list are not a feature each."""

_FEW_CATEGORIES = 100
_MIN_NEW_ROWS = 5  # for a category to be more than junk from a request or two
_MAX_LISTED, _MAX_FAULTS = 12, 50
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(u|uu|gu)?id|^(user|customer|visitor|member|client|item|product|session)id"
    r"|^(user|customer|visitor|member|client|sku|zip|zip_?code|post_?code))$|[a-z](Id|ID)$"
)
_KINDS = {TEXT: " (text)", ID: " (ids)", LIST: " (lists)"}


class UnusableColumns(UserError):
    def __init__(self, faults: Sequence[str]) -> None:
        self.faults, message = faults, faults[0]
        if len(faults) > 1:
            more = [f"and {len(faults) - _MAX_FAULTS:,} more."] * (len(faults) > _MAX_FAULTS)
            lines = "".join(f"- {each}\n" for each in (*faults[:_MAX_FAULTS], *more))
            message = f"{len(faults):,} columns cannot be used as they are:\n{lines}"
        if len(faults) > 1 or re.search("(?i)leave it out|categorical", message):
            flags = "(--ignore=COL leaves a column out, and --categorical=COL lists it.)"
            message += flags if len(faults) > 1 else f" {flags}"
        super().__init__(message)


def fit_encoder(
    table: Table,
    names: Sequence[str],
    categorical: Sequence[str],
    is_served: bool = False,
    text: Sequence[str] = (),
) -> Encoder:
    """Texts, ids and long lists have no features until `Targets.widened` or `summarised`."""
    columns, faults = list[Column](), []
    for name in names:
        try:
            if table.find(name) in map(table.find, text):
                table.first_values(name)  # It is refused if it is nested, or absent from a part.
                columns.append(WideColumn(table.find(name), TEXT, is_scored=True))
            else:
                columns.append(_fit(table, table.find(name), categorical, is_served))
        except UserError as error:
            faults.append(str(error))
    if faults:
        raise UnusableColumns(faults)
    return Encoder(columns)


def names_ids(name: str) -> bool:
    return bool(_ID_NAME.search(name))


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
        elif isinstance(column, NumberColumn) and not column.has_gaps:
            new[column.name] = +Counter({cells.MISSING: _count_gaps(table, column)})
    return encoder.grown(new, room)


def describe_features(encoder: Encoder) -> str:
    return roll_call("feature column", list(map(_described, encoder.columns)))


def roll_call(noun: str, names: Sequence[str]) -> str:
    shown = [printable(name[:60]) for name in names[:_MAX_LISTED]]
    shown += [f"and {len(names) - _MAX_LISTED:,} more"] * (len(names) > _MAX_LISTED)
    return f"{counted(len(names), noun)}: {', '.join(shown) or 'none'}"


def _described(column: Column) -> str:
    if isinstance(column, ClockColumn):
        parts = ["hour"] * column.hours + ["weekday"] * column.weekdays
        return f"{column.name[:40]} ({' and '.join(parts)})"
    return column.name[:40] + (_KINDS[column.kind] if isinstance(column, WideColumn) else "")


def _fit(table: Table, name: str, categorical: Sequence[str], is_served: bool) -> Column:
    is_declared = table.find(name) in map(table.find, categorical)
    if not is_declared and table.holds_lists(name):
        column = wide_fitting.list_column(table, name)
        if len(column.keys) > MAX_PLAIN_LIST:
            return replace(column, is_scored=True)
        return wide_fitting.summarised(table, column, MAX_PLAIN_LIST)
    if names_ids(name) and _holds_many_codes(table, name):
        return _ids(table, name, is_certain=True)
    try:
        return table.fit_encoder([name], categorical).columns[0]
    except ManyValues:
        return _ids(table, name, is_declared)
    except UserError as error:
        if not is_served or not (is_declared or table.has_exported_words(name)):
            raise
        # A server logs any text as a category, and its log is not for editing.
        counts = CategoryColumn(name, (cells.TAG_MARK,)).unseen(table.counts(name))
        cause = re.split(r"(?<=\.) (?:Spell|Correct|Write) ", str(error))[0]
        warn(f"{cause} Each value is a category of its own, as it was to the server.")
        if len(counts) > MAX_CATEGORIES:
            return _ids(table, name, is_certain=True)
        return CategoryColumn(name, tuple(sorted(counts)))


def _holds_many_codes(table: Table, name: str) -> bool:
    if table.holds_whole_numbers(name, _FEW_CATEGORIES):
        return True
    is_text = table.has_words(name) and table.count_distinct(name) > _FEW_CATEGORIES
    return is_text and (table.holds_numbers(name) or table.holds_plain_text(name))


def _ids(table: Table, name: str, is_certain: bool) -> WideColumn:
    """Refuses what is plainly text, whose words would be lost."""
    first = set(table.first_values(name))
    if not is_certain and 2 * sum(map(tokens.is_prose, first)) > len(first):
        raise UserError(
            f"{table.path}, column {name!r}: it holds free text, like {min(first)[:40]!r}. Add "
            f"--text={shlex.quote(name)} to learn from its words, or leave it out."
        )
    if table.count_distinct(name) == table.num_rows:
        warn(
            f"{table.path}, column {name!r}: no value comes twice, so it teaches nothing yet. "
            f"If none ever will, leave it out with --ignore, and no request need give it."
        )
    return WideColumn(name, ID, is_scored=True)


def _count_gaps(table: Table, column: NumberColumn) -> int:
    if not column.unit:
        return table.count_gaps(column.name)
    return sum(
        n for text, n in table.counts(column.name).items() if text.lower() in cells.GAP_WORDS
    )
