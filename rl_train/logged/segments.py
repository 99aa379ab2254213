"""Which kinds of visitor a policy gives which arm: the leaves of a shallow tree, in words."""

import datetime
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from rl_train.tables import times
from rl_train.tables.clock import WEEKDAYS, ClockColumn
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn

_DEPTH, _LEAVES, _SMALLEST, _ARMS = 3, 7, 0.03, 20
_MAX_LISTED = 3
_ROUNDING = 0.005  # A limit is rounded as far as moves this share of the visitors.


@dataclass(frozen=True)
class Segment:
    conditions: list[str]
    share: float
    """Of the visitors."""
    chances: np.ndarray
    """Each arm's, among those."""


@dataclass(frozen=True)
class _Input:
    column: NumberColumn | CategoryColumn
    values: np.ndarray
    """[rows]: a standardised number that may be NaN, or whether the row has `category`."""
    category: str = ""


@dataclass(frozen=True)
class _Step:
    """One side of a split."""

    split: _Input
    is_upper: bool
    below: np.ndarray
    """Whether each row took the lower side."""
    above: np.ndarray


def find(encoder: Encoder, features: np.ndarray, chances: np.ndarray) -> list[Segment]:
    """Texts, ids and lists make no kinds, since nobody can read their features."""
    inputs, every = list(_inputs(encoder, features)), np.arange(len(features))
    if not inputs:
        return [Segment([], 1.0, chances.mean(axis=0))]
    main = np.argsort(-chances.mean(axis=0), kind="stable")[:_ARMS]
    matrix = np.column_stack([each.values for each in inputs]).clip(-1e30, 1e30)
    model = DecisionTreeRegressor(
        max_depth=_DEPTH, max_leaf_nodes=_LEAVES, min_samples_leaf=_SMALLEST, random_state=0
    )
    tree = model.fit(matrix, chances[:, main]).tree_
    reached = model.decision_path(matrix).toarray().T > 0

    def leaves(node: int, steps: list[_Step]) -> list[Segment]:
        rows, found = every[reached[node]], []
        if (lower := tree.children_left[node]) >= 0:
            split, upper = inputs[tree.feature[node]], tree.children_right[node]
            for side in (lower, upper):
                step = _Step(split, side == upper, reached[lower], reached[upper])
                found += leaves(side, [*steps, step])
        if len({int(each.chances.argmax()) for each in found}) > 1:
            return found
        words = list(_conditions(inputs, steps, rows))
        return [Segment(words, len(rows) / len(every), chances[rows].mean(axis=0))]

    return leaves(0, [])


def _inputs(encoder: Encoder, features: np.ndarray) -> Iterator[_Input]:
    stop = 0
    for column in encoder.columns:
        own = features[:, stop : (stop := stop + len(column.feature_names))]
        if isinstance(column, ClockColumn):
            yield from _of_clock(column, own)
        elif isinstance(column, NumberColumn):
            gaps = own[:, 1] > 0 if column.has_gaps else False
            yield _Input(column, np.where(gaps, np.nan, own[:, 0]))
        elif isinstance(column, CategoryColumn):
            pairs = zip(own.T, column.categories, strict=True)
            yield from (_Input(column, values, name) for values, name in pairs if values.any())


def _of_clock(column: ClockColumn, features: np.ndarray) -> Iterator[_Input]:
    if column.hours:
        sine, cosine = (
            column.feature_names.index(f"{column.name}: {w} 24 h") for w in ("sin", "cos")
        )
        turns = np.arctan2(features[:, sine], features[:, cosine]) / (2 * np.pi)
        yield _Input(NumberColumn("the hour", 0.0, 1.0, False), np.floor(24 * turns + 1e-6) % 24)
    if column.weekdays:
        days = Encoder([CategoryColumn("the day", WEEKDAYS)])
        yield from _inputs(days, features[:, -len(WEEKDAYS) :])


def _conditions(inputs: list[_Input], steps: list[_Step], rows: np.ndarray) -> Iterator[str]:
    for name in dict.fromkeys(step.split.column.name for step in steps):
        own = [step for step in steps if step.split.column.name == name]
        if isinstance(column := own[0].split.column, NumberColumn):
            yield f"{name} is {_range(column, own, rows)}"
            continue
        siblings = [each for each in inputs if each.column is column]
        present = [each.category for each in siblings if each.values[rows].any()]
        if np.sum([each.values for each in siblings], axis=0).max() > 1:
            for step in own:
                verb = "has" if step.is_upper else "lacks"
                yield f"{name} {verb} {_either([step.split.category])}"
        elif len(present) <= _MAX_LISTED:
            yield f"{name} is {_either(present)}"
        else:
            yield f"{name} is not {_either([step.split.category for step in own])}"


def _either(categories: Sequence[str]) -> str:
    names = [category[:40] or "missing" for category in categories]
    return " or ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def _range(column: NumberColumn, steps: list[_Step], rows: np.ndarray) -> str:
    values = column.mean + column.deviation * steps[0].split.values
    known, limits = np.unique(values[rows][~np.isnan(values[rows])]), {}
    for step in steps:  # Each is within the one before.
        below, above = (values[each & ~np.isnan(values)] for each in (step.below, step.above))
        if len(below) and len(above):
            ends = np.quantile(below, 1 - _ROUNDING), np.quantile(above, _ROUNDING)
            limits[step.is_upper] = _spelt(column, _roundest(*ends, 1e-9 * column.deviation))
    if len(known) < 2:
        words = "".join(_spelt(column, round(each, 9)) for each in known)
    elif len(limits) == 2:
        words = f"from {limits[True]} to under {limits[False]}"
    elif limits:
        is_date = column.unit not in ("", times.DURATION)
        more, less = ("later", "before") if is_date else ("more", "under")
        words = f"{limits[True]} or {more}" if True in limits else f"{less} {limits[False]}"
    else:
        words = "known"
    return " or ".join(filter(None, [words, "missing" * bool(np.isnan(values[rows]).any())]))


def _roundest(low: float, high: float, slack: float) -> float:
    """Above `low`, and at most `high`. `slack` is for the error of undoing the standardising."""
    first = math.floor(math.log10(max(abs(low), abs(high), 1e-300))) + 1
    for digit in range(first, first - 15, -1):
        if (number := math.floor((high + slack) / 10.0**digit) * 10.0**digit) > low + slack:
            return number
    return high


def _spelt(column: NumberColumn, number: float) -> str:
    if column.unit == times.DURATION:
        return str(datetime.timedelta(seconds=round(number)))
    if column.unit:
        return str(np.datetime64(round(number), "s").astype("M8[D]"))
    return f"{number:z,.12g}" if abs(number) >= 10_000 and not column.bounds else f"{number:z.12g}"
