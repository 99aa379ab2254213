"""A sweep's figure: the final result against the swept values."""

import itertools
import math
from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from rl_train.report import estimates, looks, naming
from rl_train.report.results import Entry, Lineup, Problem, all_finished, finals

_MARKERS = "osD^vPX"  # Seven against five line styles, so that pairs do not repeat.


def sensitivity(problem: Problem, lineup: Lineup, colour: str) -> Figure | None:
    """The name with the most values runs along the axis, and the other names make the lines."""
    results = {
        entry: estimates.estimate(values.values())
        for entry in lineup.entries
        if (values := finals(entry.runs, problem.metric))
    }
    if not results or not lineup.swept:
        return None
    across = max(lineup.swept, key=lambda name: len(_values(lineup, name)))
    figure = Figure(figsize=(5.6, 3.3), layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(looks.wrapped(f"{lineup.name} on {problem.title}", 55), fontsize=11)
    places, ordered = _lay_out(axes, across, _values(lineup, across))

    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(results, key=lambda entry: places[_value(entry, across)]):
        others = {name: _value(entry, name) for name in lineup.swept if name != across}
        groups[naming.setting_text(others)].append(entry)
    legend: dict[str, Any] = {}
    cues = zip(itertools.cycle(_MARKERS), itertools.cycle(looks.DASHES))
    for index, (label, entries) in enumerate(groups.items()):
        marker, dashes = next(cues)
        # Side by side, or the intervals would hide each other.
        shift = (index - (len(groups) - 1) / 2) * min(7, 30 / len(groups))
        moved = offset_copy(axes.transData, figure, x=shift, units="points")
        look: dict[str, Any] = {"color": colour, "transform": moved}
        xs = [places[_value(entry, across)] for entry in entries]
        means = [results[entry].mean for entry in entries]
        (line,) = axes.plot(xs, means, marker=marker, ls=dashes if ordered else "", lw=1.3, **look)
        if label:
            legend[label] = line
        for x, mean, entry in zip(xs, means, entries, strict=True):
            if margin := results[entry].margin:
                axes.plot([x, x], [mean - margin, mean + margin], marker="_", lw=1, **look)
            if not all_finished(entry.runs):
                axes.plot(x, mean, marker=marker, markerfacecolor="white", **look)
            if lineup.ranked and entry is lineup.ranked[0]:
                (ring,) = axes.plot(x, mean, "o", ms=14, mfc="none", mec="black", transform=moved)
    if lineup.ranked:
        legend["Winner" if len(lineup.ranked) == len(lineup.entries) else "Leader so far"] = ring
    _scale_results(axes, problem, list(results.values()))
    note = "Mean across seeds with its 95% interval."
    if not all(all_finished(entry.runs) for entry in lineup.entries):
        note += " A hollow or missing mark has runs that did not finish."
    looks.add_legend(figure, list(legend.values()), list(legend), note)
    return figure


def _value(entry: Entry, name: str) -> str:
    return entry.values.get(name, "default")


def _values(lineup: Lineup, name: str) -> list[str]:
    return list(dict.fromkeys(_value(entry, name) for entry in lineup.entries))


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
    label = naming.printable(name)
    if len(numbers) == len(values) and wide and min(numbers.values()) > 0:
        places, label, pad = numbers, f"{label}, log scale", (sizes[-1] / sizes[0]) ** 0.1
        axes.set(xscale="log", xlim=(sizes[0] / pad, sizes[-1] * pad))
    elif len(set(numbers.values())) == len(values) and not wide:
        places, low, high = numbers, min(numbers.values()), max(numbers.values())
        axes.set_xlim(low - (high - low) / 10, high + (high - low) / 10)
    else:
        # Categories, or numbers that no scale suits, such as 0, 0.01 and 1 or 100 and None.
        order = ascending + [value for value in values if value not in numbers]
        places = {value: float(place) for place, value in enumerate(order)}
        axes.set_xlim(-0.5, len(order) - 0.5)
    texts = [looks.wrapped(naming.value_text(value), 18) for value in places]
    crowded = len(texts) * max(len(line) for text in texts for line in text.split("\n")) > 50
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if crowded else {}
    axes.set_xticks(list(places.values()), texts, **slant)
    axes.set_xticks([], minor=True)
    axes.set_xlabel(looks.wrapped(label, 60))
    return places, len(numbers) > 1


def _scale_results(axes: Axes, problem: Problem, results: list[estimates.Estimate]) -> None:
    means = [result.mean for result in results]
    low = min(result.mean - (result.margin or 0) for result in results)
    high = max(result.mean + (result.margin or 0) for result in results)
    axes.set_ylabel(problem.metric.name)
    if 0 < min(means) < max(means) / looks.LOG_RATIO:
        limits = (max(low, min(means) / 3) / 1.4, 1.4 * high)
        axes.set(yscale="log", ylim=limits, ylabel=f"{problem.metric.name}, log scale")
    else:
        pad = (high - low) / 12 or abs(high) / 20 or 1
        axes.set_ylim(low - pad, high + pad)
    looks.label_ticks(axes.yaxis)
