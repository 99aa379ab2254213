"""Draws all of a report's figures into one folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from rl_train.documents import plots
from rl_train.report import curve_figures, naming
from rl_train.report.looks import Looks
from rl_train.report.results import Lineup, Problem
from rl_train.report.sensitivity import sensitivity

_FOR_PRINT: dict[Any, Any] = {
    "savefig.dpi": 200,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
}


@dataclass
class Gallery:
    """Where the SVG files are. Each has a PNG beside it."""

    overview: Path
    curves: dict[Problem, tuple[Path, Path]] = field(default_factory=dict)
    """Against steps and against wall time."""
    sweeps: dict[Lineup, Path] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        curves = (path for pair in self.curves.values() for path in pair)
        drawn = (self.overview, *curves, *self.sweeps.values())
        return [path.with_suffix(suffix) for path in drawn for suffix in (".png", ".svg")]


def draw_all(problems: list[Problem], folder: Path) -> Gallery:
    folder.mkdir(exist_ok=True)
    looks = Looks(problems)
    panels = {problem: curve_figures.lines_of(problem, looks) for problem in problems}
    stems = naming.file_stems(problem.title for problem in problems)
    with plots.styled(), matplotlib.rc_context(_FOR_PRINT):
        gallery = Gallery(_save(curve_figures.overview(panels), folder / "overview"))
        for (problem, lines), stem in zip(panels.items(), stems, strict=True):
            if lines:
                gallery.curves[problem] = (
                    _save(
                        curve_figures.comparison(problem, lines, False), folder / f"{stem}-steps"
                    ),
                    _save(curve_figures.comparison(problem, lines, True), folder / f"{stem}-time"),
                )
            names = naming.file_stems(lineup.name for lineup in problem.sweeps)
            for lineup, name in zip(problem.sweeps, names, strict=True):
                if figure := sensitivity(problem, lineup, looks.of(lineup)["color"]):
                    gallery.sweeps[lineup] = _save(figure, folder / f"{stem}-sweep-{name}")
    return gallery


def _save(figure: Figure, stem: Path) -> Path:
    # Laying out is half the cost of saving, so it is done once for both formats.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    plots.save(figure, stem.with_suffix(".png"))
    plots.save(figure, stem.with_suffix(".svg"))
    return stem.with_suffix(".svg")
