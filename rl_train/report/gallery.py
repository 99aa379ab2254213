"""Draws all of a report's figures into one folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib

from rl_train.documents import plots
from rl_train.report import curve_figures, naming
from rl_train.report.results import Comparison, Problem
from rl_train.report.sensitivity import sensitivity
from rl_train.report.styles import Styles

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
    sweeps: dict[Comparison, Path] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        curves = (path for pair in self.curves.values() for path in pair)
        drawn = (self.overview, *curves, *self.sweeps.values())
        return [path.with_suffix(suffix) for path in drawn for suffix in (".png", ".svg")]


def draw_all(problems: list[Problem], folder: Path) -> Gallery:
    folder.mkdir(exist_ok=True)
    styles = Styles(problems)
    panels = {problem: curve_figures.lines_of(problem, styles) for problem in problems}
    stems = naming.file_stems(problem.title for problem in problems)
    with plots.styled(), matplotlib.rc_context(_FOR_PRINT):
        gallery = Gallery(plots.save_both(curve_figures.overview(panels), folder / "overview"))
        for (problem, lines), stem in zip(panels.items(), stems, strict=True):
            if lines:
                gallery.curves[problem] = (
                    plots.save_both(
                        curve_figures.single(problem, lines, False), folder / f"{stem}-steps"
                    ),
                    plots.save_both(
                        curve_figures.single(problem, lines, True), folder / f"{stem}-time"
                    ),
                )
            names = naming.file_stems(comparison.name for comparison in problem.sweeps)
            for comparison, name in zip(problem.sweeps, names, strict=True):
                if figure := sensitivity(problem, comparison, styles.of(comparison)["color"]):
                    gallery.sweeps[comparison] = plots.save_both(
                        figure, folder / f"{stem}-sweep-{name}"
                    )
    return gallery
