"""Writes an evaluation's folder, and its text for a terminal."""

import csv
import io
import math
from html import escape
from pathlib import Path
from typing import Any

from rl_train.logged import figures
from rl_train.logged.evaluation import Evaluation
from rl_train.logged.findings import Findings
from rl_train.report import formats, page
from rl_train.report.findings import Table
from rl_train.report.naming import printable
from rl_train.storage import files

_FROZEN = "As frozen policies: doubly robust, with 95% intervals"
_LEARNERS = "As learners: the log replayed in order"
_METHODS = {
    "Value": "The mean reward that the candidate would have earned on these rows. Each fifth of "
    "the rows judges a policy and a reward model fitted on the other four fifths.",
    "Difference": "The value less the logging policy's, paired by row. A verdict rests on the "
    "doubly robust difference, widened for the number of candidates. Its range also takes in a "
    "stricter check, in which each fifth judges a policy fitted only on the fifths before it.",
    "Effective rows": "The effective sample size: how many equally weighted rows the weighted "
    "ones are worth.",
    "Mean weight, largest row": "The overlap. The mean weight is near 1 when the logger sometimes "
    "played every arm that the candidate picks. The largest row is one row's share of all weight.",
    "Direct method": "It trusts a linear reward model. Its interval leaves out that model's error, "
    "so it is too narrow to decide by.",
    "Replay": "The agent starts from nothing, and learns from the rows on which it picks the "
    "logged arm. The share kept is about the smallest propensity. The intervals are for this run.",
}


def as_text(findings: Findings, about: list[str]) -> str:
    blocks = ["\n".join([*about, findings.logger()]), *findings.assumptions()]
    tables = {
        _FROZEN: findings.summary(),
        "Value by each estimator": findings.estimates(),
        _LEARNERS: findings.replays(),
    }
    for title, table in tables.items():
        if table.rows:
            lines = ("  ".join(row) for row in formats._aligned([table.header, *table.rows]))
            blocks.append("\n  ".join([title, *lines]))
    return "\n\n".join([*blocks, "\n".join(findings.verdicts())])


def write(findings: Findings, title: str, about: list[str], folder: Path) -> Path:
    """Returns the page's path."""
    _write_csv(folder / "evaluation.csv", _estimate_rows(findings.evaluation))
    values = figures.save_values(findings, folder / "values")
    for name in ("replay.csv", "replay.png", "replay.svg"):  # of an earlier evaluation
        (folder / name).unlink(missing_ok=True)
    body = [
        f"<h1>{escape(printable(title))}</h1>",
        f'<p class="quiet">{"<br>".join(map(escape, [*about, findings.logger()]))}</p>',
        page._list([*findings.leaks(), *findings.assumptions()], "missing"),
        f"<h3>{escape(findings.conclusion())}</h3>",
        page._list(findings.verdicts(), "verdicts"),
        *_section("h2", _FROZEN, findings.summary()),
        page._image(values, "Each candidate's value by each estimator"),
        *_section("h3", "Value by each estimator", findings.estimates()),
        *_section("h3", "Difference from the logging policy", findings.estimates(True)),
    ]
    if replays := _replay_rows(findings.evaluation):
        _write_csv(folder / "replay.csv", replays)
        body += _section("h2", _LEARNERS, findings.replays())
        if curves := figures.save_replays(findings, folder / "replay"):
            body.append(page._image(curves, "Each learner's mean reward against the rows kept"))
    terms = (f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in _METHODS.items())
    body += ["<h2>How to read this</h2>", f"<dl>{''.join(terms)}</dl>"]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(printable(title))}</title><style>{page._STYLE}</style>"
    )
    lines = ["<!DOCTYPE html>", f'<html lang="en"><head>{head}</head><body>', *body]
    files.write_text(path := folder / "report.html", "\n".join([*lines, "</body></html>\n"]))
    return path


def _section(tag: str, title: str, table: Table) -> list[str]:
    return [f"<{tag}>{escape(title)}</{tag}>", page._table(table, "plain")]


def _estimate_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    return [
        {
            "policy": result.candidate.name,
            "estimator": name,
            "value": estimate.value.value,
            **dict(zip(("low", "high"), estimate.value.interval(), strict=True)),
            "effective_sample_size": result.overlap.effective_sample_size,
            "difference": estimate.difference.value,
            "difference_low": estimate.difference.interval()[0],
            "difference_high": estimate.difference.interval()[1],
            "mean_weight": result.overlap.mean_weight.value,
            "propensities": _origin(evaluation),
            "verdict": result.verdict.outcome,
        }
        for result in evaluation.results
        for name, estimate in result.estimates.items()
    ]


def _replay_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    rows = []
    for result in evaluation.results:
        if run := result.replay:
            found = (run.mean.value, *run.mean.interval()) if run.mean else (math.nan,) * 3
            rows.append(
                {
                    "policy": result.candidate.name,
                    **dict(zip(("value", "low", "high"), found, strict=True)),
                    "rows_kept": len(run.rewards),
                    "share_kept": run.share_kept,
                    "propensities": _origin(evaluation),
                }
            )
    return rows


def _origin(evaluation: Evaluation) -> str:
    return "estimated" if evaluation.estimated else "logged"


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    for row in rows:
        cells = (None if isinstance(v, float) and math.isnan(v) else v for v in row.values())
        writer.writerow(map(formats._cell, cells))
    files.write_text(path, text.getvalue())
