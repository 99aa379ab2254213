"""What the folder of every comparison has: its tables, its first plot and the top of its page."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rl_train.comparisons.means import Mean
from rl_train.comparisons.verdicts import CANNOT_TELL
from rl_train.documents import html, plots, tables, wording
from rl_train.documents.tables import TextTable
from rl_train.errors import UserError
from rl_train.storage import files

_RESULTS = ("evaluation.csv", "replay.csv", "changes.csv")


def check_folder(folder: Path, logs: Sequence[Path], results: Sequence[str] = _RESULTS) -> None:
    if folder.is_file() or any(
        (folder / name).exists() for name in ("checkpoints", "stages", "results.csv")
    ):
        raise UserError(f"{folder} is a file, or holds a run or a study. Choose another folder.")
    advice = "Choose another --root_dir."
    for path in logs:
        if path.resolve() in (folder.resolve() / name for name in results):
            raise UserError(f"The results would overwrite the log {path}. {advice}")
        if folder.resolve().is_relative_to(path.resolve()):
            raise UserError(f"The results would become part of the log {path}. {advice}")


def known(row: dict[str, Any]) -> dict[str, Any]:
    return {n: None if isinstance(v, float) and math.isnan(v) else v for n, v in row.items()}


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    files.write_text(path, tables.as_csv(list(rows[0]), map(known, rows)))


def opening(
    lead: list[str],
    details: list[str],
    about: list[str],
    cautions: list[str],
    conclusion: str,
    verdicts: list[str],
) -> list[str]:
    """`lead` is for a manager, and so are the `details`, which are HTML."""
    return [
        html.notes(lead, "lead"),
        html.notes(cautions, "missing"),
        *details,
        html.heading(3, conclusion),
        html.notes(verdicts, "verdicts"),
        html.aside(*about),
    ]


def section(level: int, title: str, table: TextTable) -> list[str]:
    return [html.heading(level, title), html.table(table)]


def label(name: str, outcome: str | None = None, gap: str = "\n", length: int = 80) -> str:
    """A candidate's name on a plot, in at most three lines."""
    doubt = f"{gap}(cannot tell)" * (outcome == CANNOT_TELL)
    return plots.wrapped(wording.shortened(name, length), 40) + doubt


def save_intervals(
    stem: Path,
    labels: Sequence[str],
    series: Mapping[str, Sequence[Mean | None]],
    rival: tuple[str, Mean] | None,
    quantity: str,
) -> Path:
    """A row for each of `labels`, with its mean in each of `series`, beside the `rival`'s."""
    with plots.styled():
        height = 1.5 + (0.3 + 0.1 * len(series)) * len(labels)
        figure = Figure(figsize=(9, height), layout="constrained")
        axes = figure.add_subplot()
        if rival:
            axes.axvspan(*rival[1].interval(), color=plots.GREY, alpha=0.15, linewidth=0)
            axes.axvline(rival[1].value, color=plots.GREY, ls="--", label=rival[0])
        for number, (name, means) in enumerate(series.items()):
            if not (shown := {place: mean for place, mean in enumerate(means) if mean}):
                continue
            values = np.array([mean.value for mean in shown.values()])
            axes.errorbar(
                values,
                np.array([*shown]) + 0.18 * (number - (len(series) - 1) / 2),
                xerr=np.abs(np.transpose([mean.interval() for mean in shown.values()]) - values),
                fmt="sD^o"[number],
                markersize=4,
                color=plots.COLOURS[number],
                label=name,
            )
        axes.set_yticks(range(len(labels)), labels)
        axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=quantity)
        axes.grid(axis="y", visible=False)
        figure.legend(loc="outside upper center", ncols=5)
        return plots.save_both(figure, stem)
