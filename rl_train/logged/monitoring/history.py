"""A service's latest decisions, from its decision logs or from a table."""

import array
import contextlib
import itertools
import json
import math
import tempfile
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rl_train.errors import UserError
from rl_train.logged import decision_ids
from rl_train.logged.log import Log
from rl_train.logged.monitoring.health import DAY, Arrivals
from rl_train.logged.options import Columns
from rl_train.serving import columns, database
from rl_train.serving.snapshots import Snapshot
from rl_train.tables import cells, tokens
from rl_train.tables.encoder import Encoder
from rl_train.tables.reader import Table
from rl_train.tables.source import NoRecords

DAYS = 60
SAMPLE_ROWS, SAMPLE_COLUMNS = 500, 200
"""Features are read from about so many rows of each day."""

_ENDED = 7 * DAY  # After so long a silence, a log is shown as of its last decision.
_TEXT = 60


@dataclass(frozen=True)
class Labels:
    names: list[str]
    places: np.ndarray
    """Each decision's, among the names."""


@dataclass
class History:
    """Each array has an entry for each decision."""

    now: float
    times: np.ndarray
    rewards: np.ndarray
    """NaN while the window is open."""
    weights: np.ndarray
    """Uniform play's chance of the arm, divided by the propensity. NaN if there is none."""
    late: np.ndarray
    """How many of its rewards missed the window."""
    arms: Labels
    models: Labels
    """The empty name where the log has none. It then says nothing of unknown categories either."""
    unknown: Labels
    """The columns that had a category which the model did not know, like a|b."""
    arrivals: Arrivals
    sample: np.ndarray
    features: dict[str, list[Any]]
    """For the decisions of `sample`: a number, a text or None."""
    notes: list[str] = field(default_factory=list)
    silent_days: int = 0
    """From `now` to the present, if the log shows that a real service made no decision in them."""
    unseen_days: int = 0
    """The same for a table, which may be just a part of the log."""


def read(sources: Sequence[Any], names: Columns, now: float | None) -> History | None:
    """None if there is no decision. `now` is when to look from, if not the present."""
    logs = [decision_logs(each) for each in sources]
    if any(logs) and not all(logs):
        raise UserError("Give decision logs or tables, such as their exports, but not both.")
    if any(logs):
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            snapshots = [
                stack.enter_context(contextlib.closing(Snapshot(path, Path(folder, str(number)))))
                for number, path in enumerate(dict.fromkeys(itertools.chain(*logs)))
            ]
            return _of_snapshots(snapshots, now)
    try:
        return _of_table(Log(list(sources), names), now)
    except NoRecords:
        return None


def decision_logs(source: Any) -> list[Path]:
    if not isinstance(source, Path):
        return []
    paths = sorted(source.iterdir()) if source.is_dir() else [source]
    return [path for path in paths if database.format_of(path)]


def _first_moment(now: float) -> float:
    return (now // DAY - DAYS + 1) * DAY


def _of_snapshots(snapshots: list[Snapshot], given: float | None) -> History | None:
    days = [day for each in snapshots for day in each.count_by_day()]
    if not days:
        return None
    *_, last, is_simulated = max(days, key=lambda day: day[2])
    present, notes, silent_days = time.time(), [], 0
    now = seen_until = max(present, last) if given is None else given
    if given is None and now - last > _ENDED:
        now, silent_days = last, 0 if is_simulated else int((now - last) // DAY)
        notes.append(
            "The log's clock was made up, so it is judged as of its last decision."
            if is_simulated
            else "The figures are as of the last decision. To judge the service as it was then, "
            f"give --now={np.datetime64(math.ceil(last), 's')}."
        )
    counts: Counter[int] = Counter()
    for day, count, *_ in days:
        counts[day] += count

    decisions, rewards, ids = array.array("d"), array.array("d"), set()
    arms, models, unknown = (defaultdict[str, int](itertools.count().__next__) for _ in range(3))
    sample, row, window, default = {}, 0, 0.0, 0.0
    for snapshot in snapshots:
        for entry in snapshot.entries(_first_moment(now)):
            if entry.time > now or entry.id in ids:
                continue
            if len(snapshots) > 1:  # One may be a copy of another.
                ids.add(entry.id)
            decisions.extend(
                (
                    entry.time,
                    entry.reward if entry.closes <= seen_until else math.nan,
                    1 / (snapshot.count_offered(entry.allowed) * entry.propensity),
                    sum(entry.closes <= each.time <= seen_until for each in entry.earned),
                    arms[entry.arm],
                    models[entry.model or ""],
                    unknown[entry.unknown or ""],
                )
            )
            for number, each in enumerate(entry.earned):
                if each.time < entry.closes and each.time <= now:
                    amount = each.amount - entry.default * (not number)
                    rewards.extend((entry.time, each.time, amount))
            if zlib.crc32(entry.id.encode()) * counts[int(entry.time / DAY)] < SAMPLE_ROWS * 2**32:
                values = itertools.islice(json.loads(entry.features).items(), SAMPLE_COLUMNS)
                sample[row] = {name: _value(value) for name, value in values}
            row, window, default = row + 1, entry.closes - entry.time, entry.default
    if not row:
        return None

    times, earned, weights, late, *places = np.reshape(decisions, (row, -1)).T
    made, came, amounts = np.reshape(rewards, (-1, 3)).T
    arrivals = Arrivals(now, times, made, came, amounts, default, int(np.isfinite(earned).sum()))
    if "" in models:  # An older format does not say when a reward came.
        arrivals = Arrivals.at_once(min(now, seen_until - window), times, earned)
    names = dict.fromkeys(name for values in sample.values() for name in values)
    # A row lacks a column that its model did not have, which is not the same as a gap.
    features = {name: [values.get(name, ...) for values in sample.values()] for name in names}
    played, served, met = (
        Labels(list(each), own.astype(np.intp))
        for each, own in zip((arms, models, unknown), places, strict=True)
    )
    figures = now, times, earned, weights, late, played, served, met, arrivals
    return History(*figures, np.array([*sample], np.intp), features, notes, silent_days)


def _value(value: Any) -> float | str | None:
    if not isinstance(value := columns.readable(value), str):
        return value
    with contextlib.suppress(ValueError):  # An embedding is watched by the mean of its numbers.
        if value.startswith("[") and len(numbers := tokens.numbers(value)):
            return float(np.mean(numbers))
    return value[:_TEXT] or None


def _of_table(log: Log, given: float | None) -> History | None:
    table, times = log.table, _times(log)
    rows = decision_ids.counting(log)
    lacking = int(np.isnan(times[rows]).sum())
    notes = [f"{lacking:,} row(s) have no time, and are left out."] * bool(lacking)
    now = float(np.nanmax(times)) if given is None else given
    rows = rows[(times[rows] >= _first_moment(now)) & (times[rows] <= now)]
    if not len(rows):
        return None

    def labels(column: str) -> Labels:
        texts = table.texts(column) if table.has(column) else [""] * table.num_rows
        names, places = cells.distinct([texts[row] for row in rows.tolist()])
        names, merged = cells.distinct(list(map(cells.category, names)))
        return Labels(names, merged[places])

    every = dict.fromkeys(map(cells.category, table.counts(log.roles["action"])), 0)
    batches = [log.read(batch, Encoder([]), every) for batch in table.batches()]
    rewards = np.concatenate([each.rewards for each in batches])[rows]
    propensities = np.concatenate([each.propensities for each in batches])[rows]
    offered = log.offers.sizes()[rows] if log.offers else np.zeros(len(rows))
    weights = 1 / (np.where(offered, offered, len(every)) * propensities)
    late = np.zeros(len(rows))
    if table.has(columns.LATE):
        late = np.nan_to_num(table.numbers(columns.LATE, allow_gaps=True)[rows])
    times = times[rows]
    days = (times // DAY - now // DAY + DAYS).astype(np.intp)
    draws = np.random.default_rng(0).random(len(rows))
    sample = np.flatnonzero(draws * np.bincount(days)[days] < SAMPLE_ROWS)
    names = [n for n in log.columns.feature or log.default_features() if n != log.time_column]
    features = {name: _column(table, name, rows[sample]) for name in names[:SAMPLE_COLUMNS]}
    played, served, met = map(labels, (log.roles["action"], columns.MODEL, columns.UNKNOWN))
    figures = now, times, rewards, weights, late, played, served, met
    arrivals = Arrivals.at_once(now, times, rewards)
    unseen_days = int((time.time() - now) // DAY) if given is None else 0
    return History(*figures, arrivals, sample, features, notes, unseen_days=unseen_days)


def _times(log: Log) -> np.ndarray:
    """In seconds since 1970."""
    is_served = log.table.has(columns.TIME) and not log.columns.time
    if not (column := columns.TIME if is_served else log.time_column):
        raise UserError(
            f"{log.path} has no column of times, so it has no days. Name one with --time, or give "
            f"the decision log's own file: exports from before 0.3 have none."
        )
    times = log.table.times(column)[0]
    if log.table.holds_numbers(column):
        if np.nanmin(times) < 1e8:
            cause = "is no date. Write times like 2026-01-31 14:05:00, or in seconds since 1970."
            raise log.table.refusal(int(np.nanargmin(times)), column, cause)
        times = times / 1000 ** round(math.log(np.nanmax(times) / 1e9, 1000))
    return times


def _column(table: Table, name: str, rows: np.ndarray) -> list[Any]:
    """Empty if it cannot be read, as when some parts lack it."""
    try:
        texts = np.array(table.texts(name), object)[rows].tolist()
    except UserError:
        return []
    with contextlib.suppress(ValueError):
        return [None if math.isnan(number) else number for number in map(cells.number, texts)]
    return [_value(cells.category(text)) for text in texts]
