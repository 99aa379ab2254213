"""Recognises a column of durations, dates or tags, which would make poor categories."""

import re
from collections import Counter

import numpy as np

from rl_train.errors import UserError
from rl_train.tables import cells, times
from rl_train.tables.encoder import CategoryColumn, Column, NumberColumn
from rl_train.tables.fitting import MAX_CATEGORIES
from rl_train.tables.numeric import has_words, holds_numbers
from rl_train.tables.source import CellSource

_FEW_TIMES, _FEW_CLOCKS = 12, 100  # So few do no harm as categories.
_SAMPLE = 50
# Not 1.2.10 or 10-11-12, which may be a version or a code.
_DATE_PATTERNS = [p for each in times.CALENDARS for p in each if not re.search(r"[md][.-]%y", p)]


def fit(source: CellSource, index: int) -> Column | None:
    """None for any other column. Refuses one that is nearly such, or can be read in two ways."""
    if not has_words(source, index, "true"):
        return None
    query = f"SELECT c{index}, count(*) FROM cells GROUP BY ALL ORDER BY min(rowid)"
    first = [text for text, _ in source.rows(f"{query} LIMIT {2 * _SAMPLE}")]
    if len(first) == 2 * _SAMPLE and not _units(first) and not _has_tag_marks(source, index):
        return None  # Ids or texts, which might not all fit in memory.
    counts = Counter(dict(source.rows(query)))
    return _times(source, index, counts) or _tags(source, index, counts)


def _has_tag_marks(source: CellSource, index: int) -> bool:
    query = f"SELECT 1 FROM cells WHERE contains(c{index}, ?) LIMIT 1"
    return bool(source.one(query, cells.TAG_MARK))


def _units(texts: list[str]) -> list[str]:
    """Those in which most of the first texts can be read."""
    texts = [text for text in texts if text.lower() not in cells.GAP_WORDS]
    units, sample = [times.DURATION, times.DATE], texts[:_SAMPLE]
    others = [text for text in sample if times.seconds(text, times.DATE) is None]
    for text in others[:2]:
        units += [unit for unit in _DATE_PATTERNS if times.seconds(text, unit) is not None]
    return [
        unit
        for unit in dict.fromkeys(units)
        if 2 * sum(times.seconds(text, unit) is None for text in sample) < len(sample)
    ]


def _times(source: CellSource, index: int, counts: Counter[str]) -> NumberColumn | None:
    texts = [text for text in counts if text.lower() not in cells.GAP_WORDS]
    # A few times of day, like 09:00:00, are better as categories.
    is_long = len(texts) > _FEW_CLOCKS or any(re.search(r"[a-zP]", text) for text in texts)
    readings, misfits = {}, []
    for unit in _units(texts):
        if is_long or unit != times.DURATION:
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
        (row,) = source.one(f"SELECT min(rowid) FROM cells WHERE c{index} = ?", text)
        raise UserError(
            f"{source.place(row, index)}: {text[:60]!r} {cause}. Write dates like 2026-01-31 and "
            f"durations like 90 seconds, or leave it out."
        )
    ((seconds, unit),) = readings.items()
    # Sorted, so that not even the last bits depend on the order of the rows.
    values, weights = np.array(sorted(zip(seconds, map(counts.get, texts), strict=True)), float).T
    mean = float(np.average(values, weights=weights))
    variance = np.average((values - mean) ** 2, weights=weights) if np.ptp(values) else 0.0
    bounds = None if unit == times.DURATION else (float(values.min()), float(values.max()))
    has_gaps = len(texts) < len(counts)
    return NumberColumn(source.names[index], mean, float(variance**0.5), has_gaps, unit, bounds)


def _tags(source: CellSource, index: int, counts: Counter[str]) -> CategoryColumn | None:
    mixed = sum(count for text, count in counts.items() if cells.TAG_MARK in text)
    if not mixed or (10 * mixed < source.num_rows and holds_numbers(source, index)):
        return None
    name = source.names[index]
    tags, spellings = CategoryColumn(name, ()).unseen(counts), dict[str, str]()
    once = list(tags.values()).count(1)
    if len(tags) > MAX_CATEGORIES or once >= max(0.8 * len(tags), 0.9 * source.num_rows, 10):
        return None  # Titles may have the mark too.
    for tag in tags:
        if (other := spellings.setdefault(cells.likeness_key(tag), tag)) != tag:
            raise UserError(
                f"{source.path}, column {name!r}: the tag {tag!r} looks like another spelling of "
                f"{other!r}. Spell them alike."
            )
    return CategoryColumn(name, tuple(sorted(tags)))
