"""A sweep's figure: the final result against the swept values."""

import itertools
import math
from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import CARETDOWN
from matplotlib.transforms import offset_copy

from rl_train.documents import plots, wording
from rl_train.report import estimates, naming, styles
from rl_train.report.results import Comparison, Problem, ReportEntry, all_finished, finals

_MARKERS = "osD^vPX"  # Seven against five line styles, so that pairs do not repeat.
_LEAST_GAP = 0.045  # Of the axis. Closer than this, even slanted labels collide.
_LONGEST_SLANTED = 30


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
    if 0 < min(means) < max(means) / styles.LOG_RATIO:
        limits = (max(low, min(means) / 3) / 1.4, 1.4 * high)
        axes.set(yscale="log", ylim=limits, ylabel=plots.wrapped(f"{name}, log scale", 30))
    else:
        pad = (high - low) / 12 or abs(high) / 20 or 1
        axes.set_ylim(low - pad, high + pad)
    plots.label_ticks(axes.yaxis)
