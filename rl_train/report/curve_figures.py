"""Mean curves with their bands: a figure for one problem, and the overview of them all."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rl_train.documents import plots, wording
from rl_train.report import estimates
from rl_train.report.results import REGRET, Comparison, Metric, Problem, Run, State, all_finished
from rl_train.report.styles import LOG_RATIO, Style, Styles

_MOST_POINTS = 400  # More would only make the SVG files larger.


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


def lines_of(problem: Problem, all_styles: Styles) -> list[Line]:
    curves = ((each, mean_curve(each.shown.runs, problem.metric)) for each in problem.comparisons)
    return [
        Line(comparison, curve, all_styles.of(comparison)) for comparison, curve in curves if curve
    ]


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
