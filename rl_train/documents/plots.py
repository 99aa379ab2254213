"""The style that all figures share, and a single run's curves."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rl_train.storage import files

Row = dict[str, Any]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#777777"

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A name with $ signs is text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "font.size": 10,
    "savefig.dpi": 110,
}

_NOT_FROM_AGENT = {
    "step",
    "updates",
    "episodes",
    "return",
    "episode_length",
    "steps_per_second",
    "wall_time",
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def save(figure: Figure, path: Path) -> None:
    with files.replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:])


def save_curves(rows: list[Row], title: str, path: Path) -> None:
    """One run: regret for a bandit, and otherwise return, episode length and the agent's losses."""
    if "cumulative_regret" in rows[-1]:
        panels = {
            "Cumulative regret": {"cumulative_regret": "agent", "uniform_regret": "uniform"},
            "Suboptimal-arm rate so far": {"suboptimal_arm_rate": ""},
        }
    else:
        panels = {
            "Return": {"return": "training", "eval_return": "evaluation"},
            "Episode length": {"episode_length": "training", "eval_episode_length": "evaluation"},
        }
        for name in rows[-1]:
            if name not in _NOT_FROM_AGENT and not name.startswith("eval_"):
                panels[name.replace("_", " ").capitalize()] = {name: ""}
    with styled():
        columns = 2 if len(panels) <= 4 else 4
        lines = math.ceil(len(panels) / columns)
        figure = Figure(figsize=(4.6 * columns, 0.3 + 3.3 * lines), layout="constrained")
        figure.suptitle(title)
        for number, (label, series) in enumerate(panels.items(), start=1):
            _draw_panel(figure.add_subplot(lines, columns, number), rows, label, series)
        save(figure, path)


def _draw_panel(axes: Axes, rows: list[Row], label: str, series: dict[str, str]) -> None:
    for colour, (name, legend) in zip(COLOURS, series.items(), strict=False):
        points = [(row["step"], row[name]) for row in rows if row.get(name) is not None]
        if not points:
            continue
        if name.endswith("_regret"):
            points.insert(0, (0, 0))
        style: Row = {"color": colour, "marker": "o" if len(points) <= 30 else "", "markersize": 3}
        if name == "uniform_regret":
            style = {"color": GREY, "linestyle": "--"}
        axes.plot(*zip(*points, strict=True), label=legend, **style)
    if regret := ("cumulative_regret" in series and rows[-1]["cumulative_regret"]):
        # Uniform's line may leave the top, or it would flatten the agent's.
        axes.set_ylim(0, min(axes.get_ylim()[1], 3 * regret))
    axes.set(xlabel="Steps", ylabel=label, xlim=(0, 1.02 * rows[-1]["step"]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if not axes.lines:
        axes.text(0.5, 0.5, "nothing yet", ha="center", color=GREY, transform=axes.transAxes)
    elif len(series) > 1:
        axes.legend()
