"""What the report's figures share: each family's style, and when an axis is logarithmic."""

import itertools
from typing import Any

from rl_train.documents import plots
from rl_train.report.results import Comparison, Problem

Style = dict[str, Any]

LOG_RATIO = 20
"""Values further apart than this go on a log axis, or the largest would flatten the others."""


class Styles:
    """One colour and line style for each family, across all of a report's figures."""

    def __init__(self, problems: list[Problem]) -> None:
        coloured = zip(itertools.cycle(plots.COLOURS), itertools.cycle(plots.DASHES))
        grey = zip(itertools.repeat(plots.GREY), itertools.cycle((":", *plots.DASHES)))
        self._styles: dict[str, Style] = {}
        for comparison in (
            comparison for problem in problems for comparison in problem.comparisons
        ):
            if comparison.family.lower() not in self._styles:
                colour, dashes = next(grey if comparison.is_uniform else coloured)
                self._styles[comparison.family.lower()] = {"color": colour, "linestyle": dashes}

    def of(self, comparison: Comparison) -> Style:
        return self._styles[comparison.family.lower()]
