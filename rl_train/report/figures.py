"""A report's figures: mean curves with their bands, and a sweep's results against its values."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import CARETDOWN
from matplotlib.transforms import offset_copy

from rl_train.documents import plots, wording
from rl_train.report import estimates, naming
from rl_train.report.results import (
    REGRET,
    Comparison,
    Metric,
    Problem,
    ReportEntry,
    Run,
    State,
    all_finished,
    finals,
)

Style = dict[str, Any]

LOG_RATIO = 20
"""Values further apart than this go on a log axis, or the largest would flatten the others."""
_MOST_POINTS = 400  # More would only make the SVG files larger.
_MARKERS = "osD^vPX"  # Seven against five line styles, so that pairs do not repeat.
_LEAST_GAP = 0.045  # Of the axis. Closer than this, even slanted labels collide.
_LONGEST_SLANTED = 30


def styles_of(problems: list[Problem]) -> dict[Comparison, Style]:
    """One colour and line style for each family, across all of a report's figures."""
    coloured = zip(itertools.cycle(plots.COLOURS), itertools.cycle(plots.DASHES))
    grey = zip(itertools.repeat(plots.GREY), itertools.cycle((":", *plots.DASHES)))
    families: dict[str, Style] = {}
    comparisons = [comparison for problem in problems for comparison in problem.comparisons]
    for each in comparisons:
        if each.family.lower() not in families:
            colour, dashes = next(grey if each.is_uniform else coloured)
            families[each.family.lower()] = {"color": colour, "linestyle": dashes}
    return {each: families[each.family.lower()] for each in comparisons}


@dataclass
class Curve:
    steps: np.ndarray
    seconds: np.ndarray
    """The seeds' median wall time at each step. A worker's first seed pays for compilation, so a
    mean of the values at one moment would mix runs that are far apart."""
    means: np.ndarray
    margins: np.ndarray
    seeds: np.ndarray
    """How many seeds each point rests on."""
    lows: np.ndarray
    highs: np.ndarray
    """The band: the 95% interval, or the two values where there are only two seeds. Their interval
    is 13 times as wide, and axes that held it would flatten every mean."""


def mean_curve(runs: list[Run], metric: Metric) -> Curve | None:
    """Each point uses the seeds that have reached its step. Failed runs take no part."""
    tracks = []
    for run in runs:
        rows = [row for row in run.rows if row.get(metric.key) is not None]
        if rows and run.state != State.FAILED:
            origin = [(0, 0, 0)] if metric == REGRET else []
            points = [(row["step"], row["wall_time"], row[metric.key]) for row in rows]
            tracks.append(np.array(origin + points, float).T)
    if not tracks:
        return None
    steps = np.unique(np.concatenate([track[0] for track in tracks]))
    if len(steps) > _MOST_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, _MOST_POINTS).round().astype(int)]
    seconds, values = (
        np.array([np.interp(steps, track[0], track[part], np.nan, np.nan) for track in tracks])
        for part in (1, 2)
    )
    # The median can fall where a slow seed ends, and time must not run backwards.
    times = np.maximum.accumulate(np.nanmedian(seconds, axis=0))
    counts = np.sum(~np.isnan(values), axis=0)
    means, margins = estimates.means_and_margins(values)
    reach = np.where(counts > 2, margins, np.nanmax(values, axis=0) - means)
    lows = means - reach
    if metric == REGRET:  # It is never negative.
        lows = np.maximum(lows, np.minimum(means, 0))
    return Curve(steps, times, means, margins, counts, lows, means + reach)


@dataclass
class Line:
    comparison: Comparison
    curve: Curve
    style: Style


def lines_of(problem: Problem, styles: dict[Comparison, Style]) -> list[Line]:
    curves = ((each, mean_curve(each.shown.runs, problem.metric)) for each in problem.comparisons)
    return [Line(comparison, curve, styles[comparison]) for comparison, curve in curves if curve]


def single(problem: Problem, lines: list[Line], against_time: bool) -> Figure:
    figure = Figure(figsize=(5.6, 3.5), layout="constrained")
    _draw_panel(figure.add_subplot(), problem, lines, against_time, title_width=48)
    handles = [Line2D([], [], **line.style) for line in lines]
    plots.add_legend(
        figure, handles, [line.comparison.label() for line in lines], _note([problem], lines)
    )
    return figure


def overview(panels: dict[Problem, list[Line]]) -> Figure:
    columns = 2 if len(panels) == 4 else min(len(panels), 3 if len(panels) <= 9 else 4)
    rows = math.ceil(len(panels) / columns)
    width, height = (5.6, 3.5) if len(panels) == 1 else (3.8, 2.8)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    families = defaultdict(list)
    for number, (problem, lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, number)
        _draw_panel(axes, problem, lines, against_time=False, title_width=int(8.5 * width))
        for line in lines:
            families[line.comparison.family.lower()].append(line)
    firsts = [lines[0] for lines in families.values()]
    every_line = [line for lines in panels.values() for line in lines]
    # One key cannot say both ddqn_cartpole and ddqn_acrobot, so it says ddqn.
    by_name = len({line.comparison.name for line in every_line}) == len(families)
    labels = [line.comparison.name if by_name else line.comparison.family for line in firsts]
    handles = [Line2D([], [], **line.style) for line in firsts]
    plots.add_legend(figure, handles, labels, _note(list(panels), every_line))
    return figure


def _note(problems: list[Problem], lines: list[Line]) -> str:
    """What a figure must say for itself once it has left the report."""
    if not lines:
        return ""
    fewest = min(line.curve.seeds[-1] for line in lines)
    most = max(int(line.curve.seeds.max()) for line in lines)
    count = wording.counted(most, "seed") if fewest == most else f"{fewest} to {most} seeds"
    note = f"Mean of {count} with its 95% interval."
    if most <= 2:
        note = (
            f"Mean of {count}; a band spans the two." if most == 2 else "One seed, so no interval."
        )
    elif any((line.curve.seeds == 2).any() for line in lines):
        note += " Where there are two seeds, the band spans them."
    comparisons = [comparison for problem in problems for comparison in problem.comparisons]
    if sweeps := [comparison for comparison in comparisons if comparison.is_sweep]:
        decided = all(len(sweep.ranked) == len(sweep.entries) for sweep in sweeps)
        note += f" Each sweep's {'winner' if decided else 'leader so far'} is shown."
    states = {run.state for comparison in comparisons for run in comparison.shown.runs}
    if states & {State.UNFINISHED, State.NOT_STARTED}:
        note += " Unfinished: each point uses the seeds that have reached it."
    if State.FAILED in states:
        note += " Failed runs are left out."
    return note


def _draw_panel(
    axes: Axes, problem: Problem, lines: list[Line], against_time: bool, title_width: int
) -> None:
    axes.set_title(plots.wrapped(problem.title, title_width), fontsize=11)
    if not lines:
        axes.set(xticks=[], yticks=[])
        plots.say_nothing_yet(axes)
        return
    axes.set_xlabel("Wall time (s)" if against_time else "Steps")
    axes.set_ylabel(plots.wrapped(problem.metric.name, 30))
    (_scale_regret if problem.metric == REGRET else _scale_return)(axes, lines)
    if against_time:
        _scale_time(axes, lines)
    else:
        axes.set_xlim(0, 1.02 * max(problem.steps, *(line.curve.steps[-1] for line in lines)))
    shade = min(0.18, 0.7 / len(lines))  # Many bands on top of each other would hide the lines.
    for line in lines:
        curve = line.curve
        x = curve.seconds if against_time else curve.steps
        # A log axis has no place for the origin.
        logs = "log" in (axes.get_xscale(), axes.get_yscale())
        kept = curve.steps > 0 if logs else slice(None)
        x, means = x[kept], curve.means[kept]
        # Nor for a band's end at 0.
        lows = np.maximum(curve.lows[kept], axes.get_ylim()[0])
        colour = line.style["color"]
        axes.fill_between(x, lows, curve.highs[kept], color=colour, alpha=shade, lw=0)
        axes.plot(x, means, lw=1.7, marker="o" if len(x) <= 3 else "", markersize=3.5, **line.style)
    for axis in (axes.xaxis, axes.yaxis):
        plots.label_ticks(axis)
        if axis.get_scale() == "log":
            axis.set_label_text(f"{axis.get_label_text()}, log scale")


def _scale_regret(axes: Axes, lines: list[Line]) -> None:
    learners = [line.curve for line in lines if not line.comparison.is_uniform]
    curves = learners or [line.curve for line in lines]
    ends = [curve.means.max() for curve in curves]
    highest = max(line.curve.means.max() for line in lines)
    if 0 < min(ends) < max(ends) / LOG_RATIO:
        start = min(curve.means[curve.means > 0].min() for curve in curves)
        top = max(line.curve.highs.max() for line in lines)
        axes.set(yscale="log", ylim=(max(start, min(ends) / 10) / 1.5, 1.5 * top))
        return
    # Only a uniform policy far above the rest leaves the top.
    held = [line.curve for line in lines if line.curve.means.max() <= 2 * max(ends)]
    top = max(curve.highs.max() for curve in held + curves)
    top = 1.12 * (top or highest or 1)
    axes.set_ylim(0, top)
    for line in lines:
        if line.curve.means[-1] > top and all_finished(line.comparison.shown.runs):
            text = f"Uniform reaches {wording.number(line.curve.means[-1])}"
            place = {"ha": "right", "va": "top", "transform": axes.transAxes}
            axes.text(0.99, 0.995, text, place, color="#555555", fontsize=8)
            break


def _scale_return(axes: Axes, lines: list[Line]) -> None:
    low = min(line.curve.lows.min() for line in lines)
    high = max(line.curve.highs.max() for line in lines)
    pad = (high - low or 1) / 20
    axes.set_ylim(low - pad, high + pad)


def _scale_time(axes: Axes, lines: list[Line]) -> None:
    ends = [line.curve.seconds[-1] for line in lines]
    if 0 < min(ends) < max(ends) / LOG_RATIO:
        start = min(line.curve.seconds[line.curve.seconds > 0].min() for line in lines)
        axes.set(xscale="log", xlim=(max(start, min(ends) / 30), 1.2 * max(ends)))
    else:
        axes.set_xlim(0, 1.02 * max(ends) or 1)


def sensitivity(problem: Problem, comparison: Comparison, colour: str) -> Figure | None:
    """The name with the most values runs along the axis, and the other names make the lines."""
    metric = problem.metric_of(comparison)
    results = {
        entry: estimates.estimate(values.values())
        for entry in comparison.entries
        if (values := finals(entry.runs, metric))
    }
    if not results or not comparison.swept:
        return None
    across = max(comparison.swept, key=lambda name: len(_values(comparison, name)))
    figure = Figure(figsize=(5.6, 3.3), layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(plots.wrapped(f"{comparison.name} on {problem.title}", 48), fontsize=11)
    places, ordered = _lay_out(axes, across, _values(comparison, across))
    _scale_results(axes, metric.name, list(results.values()))
    floor = axes.get_ylim()[0]

    groups: dict[str, list[ReportEntry]] = defaultdict(list)
    for entry in sorted(results, key=lambda entry: places[_value(entry, across)]):
        others = {name: _value(entry, name) for name in comparison.swept if name != across}
        groups[naming.setting_text(others)].append(entry)
    legend: dict[str, Any] = {}
    cues = zip(itertools.cycle(_MARKERS), itertools.cycle(plots.DASHES))
    for index, (label, entries) in enumerate(groups.items()):
        marker, dashes = next(cues)
        # Side by side, or the intervals would hide each other.
        shift = (index - (len(groups) - 1) / 2) * min(7, 30 / len(groups))
        moved = offset_copy(axes.transData, figure, x=shift, units="points")
        style: dict[str, Any] = {"color": colour, "transform": moved}
        xs = [places[_value(entry, across)] for entry in entries]
        means = [results[entry].mean for entry in entries]
        (line,) = axes.plot(xs, means, marker=marker, ls=dashes if ordered else "", lw=1.3, **style)
        if label:
            legend[label] = line
        for x, mean, entry in zip(xs, means, entries, strict=True):
            if margin := results[entry].margin:
                ends = [max(mean - margin, floor), mean + margin]
                is_cut = mean - margin < floor
                axes.plot(
                    [x, x], ends, marker="_", markevery=[1] if is_cut else [0, 1], lw=1, **style
                )
                if is_cut:  # A log axis cannot reach 0.
                    (legend["Goes lower"],) = axes.plot(
                        x, floor, marker=CARETDOWN, ls="", clip_on=False, **style
                    )
            if not all_finished(entry.runs):
                axes.plot(x, mean, marker=marker, markerfacecolor="white", **style)
            if comparison.ranked and entry is comparison.ranked[0]:
                (ring,) = axes.plot(x, mean, "o", ms=14, mfc="none", mec="black", transform=moved)
    if comparison.ranked:
        legend[
            "Winner" if len(comparison.ranked) == len(comparison.entries) else "Leader so far"
        ] = ring
    note = "Mean across seeds with its 95% interval."
    if not all(all_finished(entry.runs) for entry in comparison.entries):
        note += " A hollow or missing mark has runs that did not finish."
    plots.add_legend(figure, list(legend.values()), list(legend), note)
    return figure


def _value(entry: ReportEntry, name: str) -> str:
    return entry.values.get(name, "default")


def _values(comparison: Comparison, name: str) -> list[str]:
    return list(dict.fromkeys(_value(entry, name) for entry in comparison.entries))


def _number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _lay_out(axes: Axes, name: str, values: list[str]) -> tuple[dict[str, float], bool]:
    """Sets up the horizontal axis. Returns each value's place, and whether they have an order."""
    numbers = {value: number for value in values if (number := _number(value)) is not None}
    ascending = sorted(numbers, key=numbers.__getitem__)
    sizes = sorted(abs(number) for number in numbers.values() if number)
    wide = bool(sizes) and sizes[-1] >= 10 * sizes[0]
    label = wording.printable(name)
    distinct = len(set(numbers.values())) == len(values)
    logarithmic = distinct and wide and min(numbers.values()) > 0
    gap = (
        _least_gap([math.log(n) if logarithmic else n for n in numbers.values()]) if distinct else 0
    )
    if logarithmic and gap >= _LEAST_GAP:
        places, label, pad = numbers, f"{label}, log scale", (sizes[-1] / sizes[0]) ** 0.1
        axes.set(xscale="log", xlim=(sizes[0] / pad, sizes[-1] * pad))
    elif not wide and gap >= _LEAST_GAP:
        places, low, high = numbers, min(numbers.values()), max(numbers.values())
        axes.set_xlim(low - (high - low) / 10, high + (high - low) / 10)
    else:
        # Categories, or numbers that no scale suits, such as 0, 0.01 and 1 or 100 and None.
        order = ascending + [value for value in values if value not in numbers]
        places = {value: float(place) for place, value in enumerate(order)}
        axes.set_xlim(-0.5, len(order) - 0.5)
        gap = 1 / len(order)
    _label_values(axes, places, gap)
    axes.set_xlabel(plots.wrapped(label, 60))
    return places, len(numbers) > 1


def _least_gap(places: list[float]) -> float:
    """As a share of an axis that has a tenth of their range to spare at each end."""
    ordered = sorted(places)
    span = 1.2 * (ordered[-1] - ordered[0])
    return min(b - a for a, b in itertools.pairwise(ordered)) / span if span else 0


def _label_values(axes: Axes, places: dict[str, float], gap: float) -> None:
    """`gap` is the share of the axis between the closest two."""
    names = [naming.value_text(value) for value in places]
    texts = [plots.wrapped(name, 18) for name in names]
    if max(len(line) for text in texts for line in text.split("\n")) <= 50 * gap:
        axes.set_xticks(list(places.values()), texts)
    else:
        # Slanted labels have room for one line each, and the figure grows to hold them.
        texts = [wording.shortened(name, _LONGEST_SLANTED) for name in names]
        axes.set_xticks(
            list(places.values()), texts, rotation=45, ha="right", rotation_mode="anchor"
        )
        if isinstance(figure := axes.figure, Figure):
            width, height = figure.get_size_inches()
            slant = 0.06 * max(map(len, texts))
            figure.set_size_inches(min(max(width, 1 + slant + 0.25 / gap), 40), height + slant)
    axes.set_xticks([], minor=True)


def _scale_results(axes: Axes, name: str, results: list[estimates.Estimate]) -> None:
    means = [result.mean for result in results]
    low = min(result.mean - (result.margin or 0) for result in results)
    high = max(result.mean + (result.margin or 0) for result in results)
    axes.set_ylabel(plots.wrapped(name, 30))
    if 0 < min(means) < max(means) / LOG_RATIO:
        limits = (max(low, min(means) / 3) / 1.4, 1.4 * high)
        axes.set(yscale="log", ylim=limits, ylabel=plots.wrapped(f"{name}, log scale", 30))
    else:
        pad = (high - low) / 12 or abs(high) / 20 or 1
        axes.set_ylim(low - pad, high + pad)
    plots.label_ticks(axes.yaxis)
