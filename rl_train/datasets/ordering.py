"""Puts a table's rows into episodes, in time order, and finds the gaps in time."""

import re
from typing import NamedTuple

import numpy as np

from rl_train.datasets.columns import Columns
from rl_train.errors import UserError, warn
from rl_train.tables import cells
from rl_train.tables.reader import Table

_CLOCK = (
    r"t|ts|tick|frame|(time|episode)?steps?(id|idx|index|number|num|no|count)?"
    r"|(time(stamp)?|date(time)?)(utc|ms|s)?|indexlevel\d"
)
_OWN_IDS = "give each its own id in `episode`, which may be a list of columns"
_MUCH_LATER = 30  # times the usual distance between an episode's rows
_OWN_PACE = 8  # steps, from which an episode's usual step is its own
_SINCE_1970 = 1e8  # Seconds beyond these are dates.
_HOUR = 3_600


class Order(NamedTuple):
    rows: np.ndarray
    """The table's rows, by id and then by time. The other arrays are in this order."""
    ids: np.ndarray
    is_before_gap: np.ndarray
    clocks: list[str]
    """The columns with no role that tell the time."""


def find(table: Table, columns: Columns, may_end: np.ndarray) -> Order:
    """`may_end` marks the rows after which an id may go to another episode."""
    ids = _ids(table, columns.episode or ())
    clocks = _clocks(table, columns, ids)
    time = columns.time[0] if columns.time else None
    readings = table.times(time) if time else []
    if not columns.episode:
        files = np.repeat(np.arange(len(table.parts)), [count for _, count in table.parts])
        # Each file is an episode, unless a time runs through them all.
        if not time or not np.ptp(np.minimum.reduceat(readings[0], _firsts(files))):
            ids = files
    rows = np.argsort(ids, kind="stable")
    if columns.time is None:
        time = _clock_in_order(table, clocks, rows, ids[rows], may_end[rows])
        readings = clocks[time] if time else []
    if not time:
        if columns.time is None:
            _refuse_late_return(table, columns, rows, ids[rows], may_end[rows])
        return Order(rows, ids[rows], np.zeros(len(rows), bool), list(clocks))
    found = []
    for times in readings:
        times = _without_clock_changes(times[rows], ids[rows])
        order = np.lexsort((times, ids[rows])) if columns.time else np.arange(len(rows))
        found.append((rows[order], times[order], _gaps(times[order], ids[rows])))
    if any((other != found[0][0]).any() for other, *_ in found):
        raise UserError(
            f"{table.path}, column {time!r}: either the day or the month could come first in "
            f"these dates. Write them like 2026-01-31."
        )
    rows, times, gaps = min(found, key=lambda each: each[2].sum())
    is_repeat = _goes_on(ids[rows]) & (np.diff(times) == 0)
    for at in np.flatnonzero(is_repeat)[:1] if columns.time else ():
        raise table.refusal(
            rows[at + 1],
            time,
            f"is also the time of {table.place(rows[at])}, in the same episode. Remove a row that "
            f"is there twice. If these are two episodes, {_OWN_IDS}.",
        )
    if gaps.mean() > 0.1:
        warn(
            f"{table.place(rows[gaps.argmax() + 1], time)}: this and {gaps.sum() - 1:,} more rows "
            f"follow a gap in time, which is not learnt across. If each is simply the next step, "
            f"give a step number as `time`."
        )
    return Order(rows, ids[rows], gaps, list(clocks))


def _ids(table: Table, names: tuple[str, ...]) -> np.ndarray:
    """Each row's episode, numbered by the order of the ids, so that the rows' own is no matter."""
    ids = np.zeros(table.num_rows, np.int64)
    for name in names:
        labels, places = table.coded_labels(name)
        keys = [re.sub(r"\d+", lambda n: n[0].zfill(20), each) + f" {each}" for each in labels]
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        own = np.array([ranks[key] for key in keys])[places]
        ids = np.unique(ids * len(ranks) + own, return_inverse=True)[1]
    return ids


def _clocks(table: Table, columns: Columns, ids: np.ndarray) -> dict[str, list[np.ndarray]]:
    """Those named like a time or a step that also tick like one. `T` may be a temperature."""
    found = {}
    for name in columns.unused(table, _CLOCK):
        try:
            times, *_ = readings = table.times(name)
        except UserError:
            continue
        order = np.lexsort((times, ids))
        steps = np.diff(times[order])[_goes_on(ids[order])]
        ticks = steps[steps > 0]
        # A slow sensor's readings are evenly spaced too, but come many times each.
        is_counter = 0 < len(ticks) == len(steps) and _share_near(ticks, _median(ticks)) > 0.8
        is_counter |= "step" in cells.letters_key(name) and _share_near(ticks, 1) > 0.5
        if is_counter or times.min() > _SINCE_1970 or not table.holds_numbers(name):
            found[name] = readings
    return found


def _clock_in_order(
    table: Table,
    clocks: dict[str, list[np.ndarray]],
    rows: np.ndarray,
    ids: np.ndarray,
    may_end: np.ndarray,
) -> str | None:
    """One that rises at every step. A clock that goes back is refused, since it may count down."""
    goes_on, refusal = _goes_on(ids) & ~may_end[:-1], None
    for name, readings in clocks.items():
        steps = [np.diff(_without_clock_changes(times[rows], ids)) for times in readings]
        clocks[name] = [t for t, s in zip(readings, steps, strict=True) if (s > 0)[goes_on].all()]
        if clocks[name]:
            return name
        if all((each < 0)[goes_on].any() for each in steps):
            refusal = refusal or table.refusal(
                rows[((steps[0] < 0) & goes_on).argmax() + 1],
                name,
                f"is earlier than the episode's row before. Give time={name!r} to sort the rows, "
                f"or time='' to keep their order. If another episode starts here, {_OWN_IDS}.",
            )
    if refusal:
        raise refusal
    return None


def _refuse_late_return(
    table: Table, columns: Columns, rows: np.ndarray, ids: np.ndarray, may_end: np.ndarray
) -> None:
    """Interleaved episodes take turns. An id that is long away may be another episode's."""
    goes_on = _goes_on(ids) & ~may_end[:-1]
    if not columns.episode or not goes_on.any():
        return
    distances, places = np.diff(rows)[goes_on], np.flatnonzero(goes_on)
    beside = np.maximum(np.append(distances[1:], 1), np.append(1, distances[:-1]))
    usual = np.maximum(np.maximum(_usual(distances, ids[places]), _median(distances)), beside)
    for at in places[distances > _MUCH_LATER * usual][:1]:
        raise table.refusal(
            rows[at + 1],
            columns.episode[-1],
            f"comes again, long after {table.place(rows[at])}. If this is the same episode, name a "
            f"column of times or steps as `time`, or give time=''. If not, {_OWN_IDS}.",
        )


def _without_clock_changes(times: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Local times repeat an hour on a Sunday night in autumn. The rows' order tells which is which.
    The hour that spring skips is just a gap.
    """
    goes_on, steps = _goes_on(ids), np.diff(times)
    is_back = goes_on & (steps <= 0)
    is_date = times.min() > _SINCE_1970 and times.max() < 100 * _SINCE_1970
    if not is_date or not 0 < 10 * is_back.sum() < goes_on.sum():
        return times
    usual, after = _median(steps[goes_on]), times[1:].astype("datetime64[s]")
    is_back &= np.abs(steps + _HOUR - usual) < usual / 2
    is_back &= np.is_busday(after.astype("datetime64[D]"), "Sun") & (times[1:] / _HOUR % 24 < 4)
    is_back &= np.isin(after.astype("datetime64[M]").astype(int) % 12 + 1, (4, 10, 11))
    return times + _HOUR * np.append(0, is_back.cumsum())


def _gaps(times: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Whether the time to an episode's next row is well beyond the usual step and its jitter."""
    steps, gaps = np.diff(times), np.zeros(len(times), bool)
    places = np.flatnonzero(_goes_on(ids) & (steps > 0))
    if not len(steps := steps[places]):
        return gaps
    if (steps % 1 == 0).all() and np.mean(steps == 1) > 0.25:  # A counter has no jitter.
        gaps[places] = steps > 1
    else:
        ratios = steps / _usual(steps, ids[places])
        jitter = _median(np.abs(ratios - 1))
        # Steps that come as events do, with no pace, have a long tail.
        gaps[places] = ratios > (12 if jitter > 0.5 else 1 + max(0.5, 5 * jitter))
    return gaps


def _usual(values: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """For each value, the median of its episode, or of all if the episode is short."""
    firsts = _firsts(ids)
    counts = np.diff(firsts, append=len(ids))
    own = values[np.lexsort((values, ids))][firsts + (counts - 1) // 2]
    return np.where(counts >= _OWN_PACE, own, _median(values)).repeat(counts)


def _median(values: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, method="lower"))


def _share_near(values: np.ndarray, value: float) -> float:
    return np.isclose(values, value, rtol=0.1, atol=0).sum() / max(len(values), 1)


def _goes_on(ids: np.ndarray) -> np.ndarray:
    return ids[1:] == ids[:-1]


def _firsts(ids: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, ~_goes_on(ids)))
