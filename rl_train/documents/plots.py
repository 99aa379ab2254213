"""The style that all figures share, and a single run's curves."""

import contextlib
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from rl_train.documents.wording import printable
from rl_train.storage import files
from rl_train.storage.figure_names import EVALUATION, IN_ROWS, RIVALS, SUCCESS, SUM, limited_name
from rl_train.storage.run_folder import Row, RunFolder

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#777777"
# Five patterns against seven colours: 35 families pass before a look repeats.
DASHES: tuple[Any, ...] = ("-", (0, (5, 1.5)), "-.", (0, (2, 1)), (0, (6, 1.2, 1, 1.2, 1, 1.2)))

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


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def save(figure: Figure, path: Path) -> None:
    with files.replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:])


def save_both(figure: Figure, stem: Path) -> Path:
    """As PNG and as SVG. Returns the path of the SVG."""
    # Laying out is half the cost of saving, so it is done once for both formats.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    save(figure, stem.with_suffix(".png"))
    save(figure, stem.with_suffix(".svg"))
    return stem.with_suffix(".svg")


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
    heights = sorted((label.count("\n") + 1 for label in labels), reverse=True)
    lines = sum(heights[:rows]) or 1  # No column is taller.
    figure.set_size_inches(width, height + 0.23 * lines + 0.14 * (note.count("\n") + 1))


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


def say_nothing_yet(axes: Axes) -> None:
    axes.text(0.5, 0.5, "nothing yet", ha="center", color=GREY, transform=axes.transAxes)


def save_curves(folder: RunFolder, title: str, summary: Row) -> None:
    with styled():
        save(curves_figure(folder, title, summary), folder.curves_path)


def curves_figure(folder: RunFolder, title: str, summary: Row) -> Figure:
    """One run: regret for a bandit, and otherwise return, episode length and all else it logs."""
    rows, stage_ends = folder.rows(), [stage.last_step() for stage in folder.stages()[:-1]]
    panels = _panels(rows)
    limits = ([folder, *folder.stages()][-1].header() or {}).get("limits", {})
    with styled():
        columns = 2 if len(panels) <= 4 else 4
        lines = math.ceil(len(panels) / columns)
        figure = Figure(figsize=(4.6 * columns, 0.3 + 3.3 * lines), layout="constrained")
        figure.suptitle(wrapped(title, 38 * columns))
        for number, (label, series) in enumerate(panels, start=1):
            _draw_panel(axes := figure.add_subplot(lines, columns, number), rows, label, series)
            _mark_stages(axes, stage_ends)
            if "return" in series:
                _mark_rivals(axes, summary)
            for key, limit in limits.items():
                if key + SUM in series:
                    _mark_limit(axes, limit, summary, limited_name(key))
    return figure


def _mark_stages(axes: Axes, ends: list[int]) -> None:
    for number, end in enumerate(ends, start=2):
        axes.axvline(end, color=GREY, linewidth=0.8)
        words = f"stage {number}" if len(ends) < 4 else str(number)
        axes.text(end, 1.01, words, color=GREY, size=8, transform=axes.get_xaxis_transform())


def _mark_limit(axes: Axes, limit: float, summary: Row, name: str) -> None:
    axes.plot(axes.get_xlim(), [limit] * 2, color="black", linestyle="--", label="limit")
    if (cost := summary.get(name)) is not None:
        step, label = summary["recommended_step"], "recommended policy"
        axes.plot(step, cost, "*", color=COLOURS[2], markersize=11, label=label, clip_on=False)
    axes.legend()


def _mark_rivals(axes: Axes, summary: Row) -> None:
    for (name, label), colour, dashes in zip(
        RIVALS.items(), (COLOURS[2], GREY), ("--", ":"), strict=True
    ):
        if (value := summary.get(f"{name}_return")) is not None:
            label += " (cut off)" * (f"{name}_cut_at" in summary)
            axes.plot(axes.get_xlim(), [value] * 2, color=colour, linestyle=dashes, label=label)
            axes.legend()


def _panels(rows: list[Row]) -> list[tuple[str, dict[str, str]]]:
    """Each panel's label, and the legend's words for each of its metrics."""
    if "cumulative_regret" in rows[-1]:
        return [
            ("Cumulative regret", {"cumulative_regret": "agent", "uniform_regret": "uniform"}),
            ("Suboptimal-arm rate so far", {"suboptimal_arm_rate": ""}),
        ]
    others = [name for name in rows[-1] if name not in IN_ROWS]
    from_info = [name.removeprefix(EVALUATION) for name in others if name.startswith(EVALUATION)]
    labels = {"return": "Return", "episode_length": "Episode length"}
    labels |= {name: printable(name) for name in from_info}
    return [
        (label, {name: "training", EVALUATION + name: "evaluation"})
        for name, label in labels.items()
    ] + [
        (printable(name).replace("_", " ").capitalize(), {name: ""})
        for name in others
        if name.removeprefix(EVALUATION) not in from_info
    ]


def _draw_panel(axes: Axes, rows: list[Row], label: str, series: dict[str, str]) -> None:
    for colour, (name, legend) in zip(COLOURS, series.items(), strict=False):
        points = [(row["step"], row[name]) for row in rows if row.get(name) is not None]
        if not points:
            continue
        if "cumulative_regret" in series:
            points.insert(0, (0, 0))
        style: dict[str, Any] = {
            "color": colour,
            "marker": "o" if len(points) <= 30 else "",
            "markersize": 3,
        }
        if name == "uniform_regret":
            style = {"color": GREY, "linestyle": "--"}
        axes.plot(*zip(*points, strict=True), label=legend, **style)
    if regret := ("cumulative_regret" in series and rows[-1]["cumulative_regret"]):
        # Uniform's line may leave the top, or it would flatten the agent's.
        axes.set_ylim(0, min(axes.get_ylim()[1], 3 * regret))
    if SUCCESS in series:  # A rate is read against its whole range.
        axes.update_datalim([(0, 0), (0, 1)])
        axes.autoscale_view()
    axes.set(xlabel="Steps", ylabel=wrapped(label, 30), xlim=(0, 1.02 * rows[-1]["step"]))
    label_ticks(axes.xaxis)
    if not axes.lines:
        say_nothing_yet(axes)
    elif len(series) > 1:
        axes.legend()
