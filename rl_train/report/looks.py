"""What the report's figures share: each family's look, legends, and axes."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from rl_train.documents import plots
from rl_train.report.results import Lineup, Problem

Look = dict[str, Any]

# Five patterns against seven colours: 35 families pass before a look repeats.
DASHES: tuple[Any, ...] = ("-", (0, (5, 1.5)), "-.", (0, (2, 1)), (0, (6, 1.2, 1, 1.2, 1, 1.2)))
LOG_RATIO = 20
"""Values further apart than this go on a log axis, or the largest would flatten the others."""


class Looks:
    """One colour and line style for each family, across all of a report's figures."""

    def __init__(self, problems: list[Problem]) -> None:
        coloured = zip(itertools.cycle(plots.COLOURS), itertools.cycle(DASHES))
        grey = zip(itertools.repeat(plots.GREY), itertools.cycle((":", *DASHES)))
        self._looks: dict[str, Look] = {}
        for lineup in (lineup for problem in problems for lineup in problem.lineups):
            if lineup.family.lower() not in self._looks:
                colour, dashes = next(grey if lineup.is_uniform else coloured)
                self._looks[lineup.family.lower()] = {"color": colour, "linestyle": dashes}

    def of(self, lineup: Lineup) -> Look:
        return self._looks[lineup.family.lower()]


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def add_legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str], note: str) -> None:
    """Below the axes, where it hides no data. The figure grows to make room."""
    width, height = figure.get_size_inches()
    labels = [wrapped(label, 60) for label in labels]
    longest = max((len(line) for label in labels for line in label.splitlines()), default=0)
    fitting = max(1, int(width / (0.7 + 0.072 * longest)))
    rows = max(1, -(-len(labels) // fitting))
    note = textwrap.fill(note, int(15.5 * width))
    # Matplotlib leaves out a label that starts with an underscore, so the text is set afterwards.
    legend = figure.legend(
        handles,
        ["label"] * len(labels),
        loc="outside lower center",
        ncols=max(1, -(-len(labels) // rows)),
        handlelength=3,
        columnspacing=1.5,
        fontsize=9,
        title=note,
        title_fontsize=8,
    )
    legend.get_title().set(color="#555555", multialignment="center")
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    lines = rows * max((label.count("\n") + 1 for label in labels), default=1)
    figure.set_size_inches(width, height + 0.2 * lines + 0.14 * (note.count("\n") + 1))


def tick_text(value: float, _: object = None) -> str:
    """20k and 1.5M, but 0.05 rather than 50m."""
    units = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
    size, suffix = next((unit for unit in units if abs(value) >= unit[0]), (1, ""))
    return f"{round(value / size, 12):zg}{suffix}".replace("-", "−")


def label_ticks(axis: Axis) -> None:
    """Matplotlib's own labels for a log axis are TeX, which these figures would show verbatim."""
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        steps = (1,) if high / low > 100 else (1, 2, 5)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=9))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(ticker.FuncFormatter(tick_text))
