"""Fits and grows the encoder of a log or of a table of arms, and says what it holds."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rl_train.documents.wording import counted, printable
from rl_train.errors import UserError, warn
from rl_train.tables import cells, time_order, times
from rl_train.tables.encoder import CategoryColumn, Column, Encoder, NumberColumn
from rl_train.tables.fitting import MAX_CATEGORIES
from rl_train.tables.reader import Table

_FEW_CATEGORIES = 100
_MIN_NEW_ROWS = 5  # for a category to be more than junk from a request or two
_FEW_TIMES = 12  # So few do no harm as categories.
_SAMPLE, _MAX_LISTED = 50, 12
# Not 1.2.10 or 10-11-12, which may be a version or a code.
_DATE_PATTERNS = [p for each in times.CALENDARS for p in each if not re.search(r"[md][.-]%y", p)]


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


def is_plain_text(table: Table, name: str) -> bool:
    """Whether the column is neither numbers, dates, durations nor tags."""
    return not (table.holds_numbers(name) or _times_or_tags(table, name))


def _fit(table: Table, name: str, categorical: Sequence[str], is_served: bool) -> Column:
    is_declared = table.find(name) in map(table.find, categorical)
    try:
        column = None if is_declared else _times_or_tags(table, name)
        column = column or table.fit_encoder([name], categorical).columns[0]
    except UserError as error:
        if not is_served or not (is_declared or table.has_words(name, in_exports=True)):
            raise
        # A server logs any text as a category, and its log is not for editing.
        counts = CategoryColumn(name, (cells.TAG_MARK,)).unseen(table.counts(name))
        commonest = counts.most_common(_FEW_CATEGORIES if len(counts) > MAX_CATEGORIES else None)
        column = CategoryColumn(name, tuple(category for category, _ in commonest))
        cause = re.split(r"(?<=\.) (?:Spell|Correct|Write|Group|Leave) ", str(error))[0]
        message = f"{cause} Each value is a category of its own, as it was to the server."
        limit = f" Of over {MAX_CATEGORIES:,}, only the {_FEW_CATEGORIES} commonest are kept."
        warn(message + limit)
    if isinstance(column, CategoryColumn):
        values = {cells.MISSING if c in cells.PRINTED_GAPS else c for c in column.categories}
        return CategoryColumn(column.name, tuple(sorted(values)))
    if not column.unit and column.mean > time_order.SMALLEST_SERIAL:
        _, least, greatest = table.summary(name)
        if time_order.counts_time(name, least, greatest):
            return replace(column, bounds=(least, greatest))
    return column


def _times_or_tags(table: Table, name: str) -> Column | None:
    counts = table.counts(name) if table.has_words(name) else Counter()
    return (_times(table, name, counts) or _tags(table, name, counts)) if counts else None


def _times(table: Table, name: str, counts: Counter[str]) -> NumberColumn | None:
    texts = [text for text in counts if text.lower() not in cells.GAP_WORDS]
    # A few times of day, like 09:00:00, are better as categories.
    is_long = len(texts) > _FEW_CATEGORIES or any(re.search(r"[a-zP]", text) for text in texts)
    units = [times.DURATION] * is_long + [times.DATE]
    others = [text for text in texts[:_SAMPLE] if times.seconds(text, times.DATE) is None]
    for text in others[:2]:
        units += [unit for unit in _DATE_PATTERNS if times.seconds(text, unit) is not None]
    readings, misfits = {}, []
    for unit in dict.fromkeys(units):
        if 2 * sum(times.seconds(text, unit) is None for text in texts[:_SAMPLE]) < len(
            texts[:_SAMPLE]
        ):
            found = tuple(times.seconds(text, unit) for text in texts)
            if None in found:
                misfits.append((found.count(None), texts[found.index(None)]))
            else:
                readings[found] = unit
    if len(readings) != 1:
        if len(texts) <= _FEW_TIMES or not (readings or misfits):
            return None
        text = texts[0] if readings else min(misfits)[1]
        cause = (
            "could have its day or its month first" if readings else "is not a time like the others"
        )
        raise table.refusal(
            table.texts(name).index(text),
            name,
            f"{cause}. Write dates like 2026-01-31 and durations like 90 seconds, or leave it out.",
        )
    ((seconds, unit),) = readings.items()
    values, weights = np.array(seconds, float), [counts[text] for text in texts]
    mean = float(np.average(values, weights=weights))
    variance = np.average((values - mean) ** 2, weights=weights) if np.ptp(values) else 0.0
    bounds = None if unit == times.DURATION else (float(values.min()), float(values.max()))
    return NumberColumn(name, mean, float(variance**0.5), len(texts) < len(counts), unit, bounds)


def _tags(table: Table, name: str, counts: Counter[str]) -> CategoryColumn | None:
    mixed = sum(count for text, count in counts.items() if cells.TAG_MARK in text)
    if not mixed or (10 * mixed < table.num_rows and table.holds_numbers(name)):
        return None
    tags, spellings = CategoryColumn(name, ()).unseen(counts), dict[str, str]()
    once = list(tags.values()).count(1)
    if len(tags) > MAX_CATEGORIES or once >= max(0.8 * len(tags), 0.9 * table.num_rows, 10):
        return None  # Titles may have the mark too.
    for tag in tags:
        if (other := spellings.setdefault(cells.likeness_key(tag), tag)) != tag:
            raise UserError(
                f"{table.path}, column {name!r}: the tag {tag!r} looks like another spelling of "
                f"{other!r}. Spell them alike."
            )
    return CategoryColumn(name, tuple(tags))


def _count_gaps(table: Table, column: NumberColumn) -> int:
    if not column.unit:
        return table.summary(column.name)[0]
    return sum(
        n for text, n in table.counts(column.name).items() if text.lower() in cells.GAP_WORDS
    )
