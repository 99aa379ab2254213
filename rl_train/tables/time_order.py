"""Finds the column that says when each row happened, and sorts the rows by it, oldest first."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from rl_train.errors import UserError
from rl_train.tables.cells import GAP_WORDS
from rl_train.tables.source import CellSource
from rl_train.tables.times import CALENDARS

# The time of the row itself, unlike `signup_date` or `created_at`, which may be the user's.
_OWN_TIME = re.compile(
    r"((event|decision|request|impression|log|unix|epoch|rl_train)_?)?"
    r"(time_?stamp|date_?time|time|date|ts|dt)(_?(utc|ms|us|ns|s))?"
    r"|(decided|logged|served|shown|occurred)_?at|day|index_level_\d+|unnamed_0"
)
_TIME_WORD = re.compile(r"time|date|epoch|(^|_)(ts|at|when|created)($|_)")
_COUNTERS = ("t", "time", "step", "round", "day", "week")
_SMALLEST_EPOCH = 10**7  # Less may be a duration or an hour. 20260101 is a date.
SMALLEST_SERIAL = 30_000  # Spreadsheets count days from 1900.
_NEARLY_ALL = 0.95
_MIN_STEPS = 10  # Fewer can all go one way by chance.
_MIN_ROWS = 30  # for a counter such as `week`, which takes few steps


@dataclass(frozen=True)
class _Times:
    """One way to read a column as times."""

    column: int
    sql: str
    is_number: bool
    rises: int
    falls: int
    distinct: int
    least: float

    @property
    def has_direction(self) -> bool:
        steps = self.rises + self.falls
        return steps >= _MIN_STEPS and max(self.rises, self.falls) >= _NEARLY_ALL * steps


@dataclass
class Order:
    """What the columns of a table say of the order of its rows."""

    column: str | None = None
    """The rows are now in the order of this one."""
    was_changed: bool = False
    doubt: str | None = None
    """A column of times that may be the row's own, and does not bear out the order."""
    times: set[str] = field(default_factory=set)
    """All the columns that tell when the row itself happened."""


def sort_by(source: CellSource, column: int) -> None:
    if (times := _settled(_required_readings(source, column))) is None:
        raise UserError(
            f"{source.path}, column {source.names[column]!r}: either the day or the month could "
            f"come first in these dates. Write them like 2026-01-31."
        )
    if times.is_number and times.falls and times.rises and _has_clocks(source, column):
        raise UserError(
            f"{source.path}, column {source.names[column]!r}: times of day cannot order the rows. "
            f"Write them with their dates, like 2026-01-31 14:05:00."
        )
    _sort(source, [times])


def in_seconds(source: CellSource, column: int) -> list[str]:
    """SQL for each way to read the column that fits every row."""
    readings = _required_readings(source, column)
    return [each.sql if each.is_number else f"{each.sql} / 1e6" for each in readings]


def sort_by_likely(source: CellSource, columns: Iterable[int], may_move: bool) -> Order:
    """A column is trusted if its name says that it is the row's own time, or if it runs one way."""
    trusted: list[_Times] = []
    order, doubted = Order(), list[str]()
    for column in (column for column in columns if column not in source.numbers):
        first = [
            text for (text,) in source.rows(f"SELECT c{column} {_held(source, column)} LIMIT 20")
        ]
        name = _words(source.names[column])
        is_own = bool(_OWN_TIME.fullmatch(name))
        numbers = bool(_TIME_WORD.search(name)) or name in _COUNTERS
        is_dated = any(re.search(r"\w[-/. ]\w+[-/., ]+\d\d|^\d{10}", text) for text in first)
        if not (numbers or is_dated):
            continue
        readings = _readings(source, column, numbers)
        if (times := _settled(readings)) is None:
            doubted += [source.names[column]] * bool(readings or (is_own and is_dated))
            order.times.update([source.names[column]] * (is_own and is_dated))
        elif times.is_number and not _is_moment(name, times.least):
            goes_up = times.rises and not times.falls and source.num_rows >= _MIN_ROWS
            goes_down = times.has_direction and not times.rises
            trusted += [times] * bool((is_own or name in _COUNTERS) and (goes_up or goes_down))
        elif is_own or times.has_direction:
            trusted.append(times)
        elif times.falls:
            doubted.append(source.names[column])
    order.times.update(source.names[each.column] for each in trusted)
    trusted.sort(key=lambda each: (-each.distinct, each.falls))
    if may_move and trusted and (trusted[0].rises or trusted[0].falls):
        order.column, order.was_changed = source.names[trusted[0].column], bool(trusted[0].falls)
        _sort(source, trusted)
    elif may_move and doubted:
        order.doubt = doubted[0]
    if may_move and not order.column:
        _sort(source, [])
    return order


def counts_time(column: str, least: float, greatest: float) -> bool:
    """Whether numbers in this range are dates, by their name or as a count since 1970."""
    is_recent = any(unit <= least <= greatest < 2.2 * unit for unit in (1e9, 1e12, 1e15, 1e18))
    return is_recent or (may_count_time(column) and _is_moment(_words(column), least))


def may_count_time(column: str) -> bool:
    """Whether plain numbers under this name could be times."""
    name = _words(column)
    return bool(_OWN_TIME.fullmatch(name) or _TIME_WORD.search(name)) or name in _COUNTERS


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).casefold().strip("_")


def _is_moment(name: str, least: float) -> bool:
    """Whether numbers from `least` up are points in time, and not durations or hours of the day."""
    is_serial = "date" in name and least >= SMALLEST_SERIAL
    return least >= _SMALLEST_EPOCH or is_serial or name in ("timestamp", "time_stamp", "ts")


def _sort(source: CellSource, found: list[_Times]) -> None:
    """Each file goes by the first of `found` that it has, together with the others that do.

    Such groups keep their order, but that a server's exports follow the log that it was fitted on.
    """
    ranks = [(part in source.exports, part) for part in range(len(source.files))]
    terms, left = [], set(range(len(ranks)))
    for times in found:
        parts = left & set(source.holders(times.column))
        left, rank = left - parts, min((ranks[part] for part in parts), default=ranks[0])
        ranks = [rank if part in parts else each for part, each in enumerate(ranks)]
        if parts and times.falls:
            terms.append(f"CASE WHEN {source.among(parts)} THEN {times.sql} END")
            # Where the newest come first, so they do among the rows of one day.
            if times.falls > times.rises and (times.has_direction or not times.rises):
                terms.append(f"CASE WHEN {source.among(parts)} THEN -rowid END")
    if terms or ranks != sorted(ranks):
        numbers = [is_export * len(ranks) + part for is_export, part in ranks]
        source.sort(", ".join([*[f"{numbers}[part + 1]"] * (len(ranks) > 1), *terms, "rowid"]))


def _held(source: CellSource, column: int) -> str:
    """SQL for the rows of the files that have the column."""
    return f"FROM cells WHERE {source.among(source.holders(column))}"


def _has_clocks(source: CellSource, column: int) -> bool:
    return bool(source.one(f"SELECT 1 FROM cells WHERE contains(c{column}, ':') LIMIT 1"))


def _settled(readings: list[_Times]) -> _Times | None:
    """Of day first and month first, the one that fits, or by which the rows are in an order."""
    if len(readings) > 1:
        readings = [each for each in readings if not (each.rises and each.falls)]
        if len({bool(each.falls) for each in readings}) > 1:
            return None
    return readings[0] if readings else None


def _expressions(column: int, numbers: bool) -> list[str]:
    """SQL for each way to read the column, NULL where it does not fit."""
    text = f"c{column}"
    iso = rf"regexp_matches({text}, '^\d{{4}}\D')"
    found = [f"(CASE WHEN {iso} THEN epoch_us(try_cast({text} AS TIMESTAMPTZ)) END)"]
    found += (f"epoch_us(try_strptime({text}, {formats!r}))" for formats in CALENDARS)
    is_known = f"lower({text}) NOT IN {GAP_WORDS!r}"
    clock = rf"CASE WHEN regexp_matches({text}, '^\d\d?:') THEN epoch(try_cast({text} AS TIME)) END"
    number = f"(CASE WHEN {is_known} THEN coalesce(try_cast({text} AS DOUBLE), {clock}) END)"
    return [number] * numbers + found


def _required_readings(source: CellSource, column: int) -> list[_Times]:
    readings = _readings(source, column, numbers=True)
    if not readings:
        row, text = max(
            source.one(f"SELECT rowid, c{column} {_held(source, column)} AND {sql} IS NULL LIMIT 1")
            for sql in _expressions(column, numbers=True)
        )
        raise UserError(
            f"{source.place(row, column)}: {text[:40]!r} is not a time like the others. Write "
            f"times like 2026-01-31 14:05:00, or as numbers."
        )
    return readings


def _readings(source: CellSource, column: int, numbers: bool) -> list[_Times]:
    """Those that fit every row."""
    found, rows = [], _held(source, column)
    for number, sql in enumerate(_expressions(column, numbers)):
        if source.one(f"SELECT 1 FROM ({rows} LIMIT 1) WHERE {sql} IS NULL"):
            continue
        unknown, *figures = source.one(
            f"SELECT count(*) - count(t), count(*) FILTER (t > before), "
            f"count(*) FILTER (t < before), count(DISTINCT t), min(t) "
            f"FROM (SELECT t, lag(t) OVER () AS before FROM (SELECT {sql} AS t {rows}))"
        )
        if not unknown:
            found.append(_Times(column, sql, numbers and not number, *figures))
    return found
