"""Writes a report's folder: its page, its tables and its figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import matplotlib

from rl_train.configuration.checks import local_path
from rl_train.documents import html, plots, tables, wording
from rl_train.errors import UserError
from rl_train.report import figures, findings, naming, reading
from rl_train.report.figures import sensitivity, styles_of
from rl_train.report.results import Comparison, Problem, State
from rl_train.storage import files, locks

_CSV = b"experiment,seed"
_HTML = b'<!DOCTYPE html>\n<html lang="en"><head><meta'
_STARTS = {"results.csv": _CSV, "confirmation.csv": _CSV, "report.html": _HTML}
_NOT_FIGURES = ("format_version", "seed", "versions")
_METHODS = {
    "Mean ± 95%": "The mean across seeds, with Student's t interval. The bands are the same at "
    "each step, but span the two runs where there are only two. "
    "Wall time is the seeds' median at that step.",
    "IQM": "The interquartile mean: the mean without the best and the worst quarter of the seeds.",
    "Of uniform": "Regret as a share of what a uniform policy would expect on the same contexts.",
    "P(beats first)": "How often a run did better than one of the table's first row; a tie counts "
    "as half. Runs are paired by seed where both have the same seeds.",
    "Beats, or within the noise": "A two-sided t-test at 5%, paired or Welch's, with Holm's "
    "correction for all the pairs of a problem. Within the noise does not mean equal: more seeds "
    "may show a difference.",
    "Fresh seeds": "A sweep's winner is flattered by the seeds that chose it. Its mean on seeds "
    "that took no part in the choice is the unbiased figure.",
}
_FOR_PRINT: dict[Any, Any] = {
    "savefig.dpi": 200,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
}


@dataclass
class Report:
    html_path: Path
    progress: str
    sections: list[findings.Findings]

    def text(self) -> str:
        """A table and the verdicts for each problem, for a terminal."""
        blocks = []
        for section in self.sections:
            body = "".join(f"\n  {line}" for line in (*section.table.lines(), *section.sentences))
            blocks.append(f"{section.problem.title}: {section.subtitle}{body}")
        return "\n\n".join([*blocks, self.progress])


@dataclass
class Gallery:
    """Where the SVG files are. Each has a PNG beside it."""

    overview: Path
    curves: dict[Problem, list[Path]] = field(default_factory=dict)
    """Against steps and against wall time."""
    sweeps: dict[Comparison, Path] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        curves = (path for pair in self.curves.values() for path in pair)
        drawn = (self.overview, *curves, *self.sweeps.values())
        return [path.with_suffix(suffix) for path in drawn for suffix in (".png", ".svg")]


def write_report(folders: Sequence[Path], output: Path | None = None) -> Report:
    """Compares the studies and runs in `folders`. `output` defaults to the first of them."""
    folders = [local_path(folder) for folder in folders]
    sources = reading.find_sources(folders)
    output = folders[0] if output is None else local_path(output)
    with locks.locked(output, use="hold a report", name=".report.lock"):
        _spare_users_files(output)
        # Read under the lock, so that the last report to be written has the newest runs.
        problems = reading.read_problems(sources)
        sections = [findings.examine(problem) for problem in problems]
        report = Report(output / "report.html", findings.progress(problems), sections)
        files.write_text(output / "results.csv", as_csv(problems, fresh=False))
        gallery = draw_all(problems, output / "figures")
        written = gallery.paths
        if any(e.fresh_runs for p in problems for each in p.comparisons for e in each.entries):
            written.append(output / "confirmation.csv")
            files.write_text(written[-1], as_csv(problems, fresh=True))
        names = dict.fromkeys(wording.printable(folder.resolve().name) for folder in folders)
        page = _as_html(wording.listed(list(names)), report.progress, sections, gallery)
        files.write_text(report.html_path, page)
        _remove_stale(output, written)
    return report


def _spare_users_files(output: Path) -> None:
    for name, start in _STARTS.items():
        if (path := output / name).is_file():
            with path.open("rb") as file:
                if not start.startswith(file.read(len(start))):
                    raise UserError(
                        f"{path} is not a report's, and would be written over. Move it, or give "
                        "rl_train.report another --output."
                    )


def _remove_stale(output: Path, written: list[Path]) -> None:
    """Goes by the last report's own list, because the user may keep files in these folders too."""
    list_path = output / ".report_files"
    earlier = list_path.read_text("utf-8", "replace").splitlines() if list_path.exists() else []
    for path in (output / "confirmation.csv", *(output / "figures").iterdir()):
        if path.relative_to(output).as_posix() in earlier and path not in written:
            path.unlink(missing_ok=True)
    files.write_text(list_path, "".join(f"{p.relative_to(output).as_posix()}\n" for p in written))


def as_csv(problems: list[Problem], fresh: bool) -> str:
    """A row for each finished run: those on fresh seeds, or all the others."""
    entries = [(each, entry) for p in problems for each in p.comparisons for entry in each.entries]
    swept = dict.fromkeys(name for _, entry in entries for name in entry.values)
    rows = [
        {"experiment": comparison.experiment, "seed": run.seed}
        | {name: naming.value_text(value) for name, value in entry.values.items()}
        | {name: value for name, value in run.summary.items() if name not in _NOT_FIGURES}
        | ({"findings": " ".join(run.findings)} if "findings" in run.summary else {})
        | ({"accepted_changes": True} if "accepted_changes" in run.summary else {})
        for comparison, entry in entries
        for run in (entry.fresh_runs if fresh else entry.runs)
        if run.state == State.FINISHED
    ]
    columns = dict.fromkeys(["experiment", "seed", *swept, *(name for row in rows for name in row)])
    return tables.as_csv(list(columns), rows)


def _as_html(title: str, progress: str, sections: list[findings.Findings], gallery: Gallery) -> str:
    body = [html.aside(progress)]
    if len(sections) > 1:
        links = (
            f'<a href="#problem-{number}">{escape(section.problem.title)}</a>'
            for number, section in enumerate(sections)
        )
        overview = html.image(gallery.overview, "The curves of every problem")
        body += [f"<nav>{''.join(links)}</nav>", f'<div class="overview">{overview}</div>']
    for number, section in enumerate(sections):
        body += [f'<h2 id="problem-{number}">{escape(section.problem.title)}</h2>']
        body += _section(section, gallery)
    return html.page(title, body, _METHODS)


def _section(section: findings.Findings, gallery: Gallery) -> list[str]:
    problem = section.problem
    parts = [
        html.aside(section.subtitle),
        html.table(section.table, "ranked"),
        html.notes(section.verdicts, "verdicts"),
        html.notes(section.diagnoses, "missing"),
        html.notes(section.missing, "missing"),
    ]
    if section.pairs.rows:
        pairs = html.table(section.pairs, "pairs")
        parts.append(f"<details><summary>Every pair</summary>{pairs}</details>")
    if problem in gallery.curves:
        images = (
            html.image(path, f"{problem.metric.name} on {problem.title} against {axis}")
            for path, axis in zip(gallery.curves[problem], ("steps", "wall time"), strict=True)
        )
        parts.append(f'<div class="row">{"".join(images)}</div>')
    for sweep in section.sweeps:
        heading = f"Sweep of {sweep.comparison.name}"
        path = gallery.sweeps.get(sweep.comparison)
        image = html.image(path, heading) if path else ""
        parts += [
            html.heading(3, heading),
            html.notes([sweep.verdict], "verdicts"),
            f'<div class="sweep">{image}{html.table(sweep.table, "ranked")}</div>',
        ]
    return parts


def draw_all(problems: list[Problem], folder: Path) -> Gallery:
    folder.mkdir(exist_ok=True)
    styles = styles_of(problems)
    panels = {problem: figures.lines_of(problem, styles) for problem in problems}
    stems = naming.file_stems(problem.title for problem in problems)
    with plots.styled(), matplotlib.rc_context(_FOR_PRINT):
        gallery = Gallery(plots.save_both(figures.overview(panels), folder / "overview"))
        for (problem, lines), stem in zip(panels.items(), stems, strict=True):
            if lines:
                gallery.curves[problem] = [
                    plots.save_both(figures.single(problem, lines, is_time), folder / name)
                    for is_time, name in ((False, f"{stem}-steps"), (True, f"{stem}-time"))
                ]
            names = naming.file_stems(comparison.name for comparison in problem.sweeps)
            for comparison, name in zip(problem.sweeps, names, strict=True):
                if figure := sensitivity(problem, comparison, styles[comparison]["color"]):
                    gallery.sweeps[comparison] = plots.save_both(
                        figure, folder / f"{stem}-sweep-{name}"
                    )
    return gallery
