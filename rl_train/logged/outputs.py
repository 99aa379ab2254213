"""Writes an evaluation's folder, and its text for a terminal."""

import math
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

from rl_train.comparisons.outputs import known, opening, section, write_csv
from rl_train.documents import html
from rl_train.documents.wording import printable
from rl_train.logged import changes, figures
from rl_train.logged.evaluation import LogEvaluation
from rl_train.logged.findings import LogFindings
from rl_train.storage import files

_FROZEN = "As frozen policies: doubly robust, with 95% intervals"
_LEARNERS = "As learners: the log replayed in order"
_METHODS = {
    "Gain": "The difference as a share of what it is from. Its range is at 95%, and allows for the "
    "number of candidates.",
    "Kinds of visitor": "The leaves of a shallow tree that imitates the policy, by the columns of "
    "numbers, categories and times. They describe the policy, and prove no gain for any one kind.",
    "Value": "The mean reward that the candidate would have earned on these rows. Each fifth of "
    "the rows evaluates a policy and a reward model fitted on the other four fifths.",
    "Difference": "The value less the logging policy's, or the baseline's, paired by row. A "
    "verdict rests on the doubly robust difference, widened for the number of candidates. Its "
    "range also takes in a stricter check, in which each fifth evaluates a policy fitted only on "
    "the fifths before it. An interval that is known not to cover is left out.",
    "Effective rows": "The effective sample size: how many equally weighted rows the weighted "
    "ones are worth.",
    "Mean weight, largest row": "The overlap. The mean weight is near 1 when the logger sometimes "
    "played every arm that the candidate picks. The largest row is one row's share of all weight.",
    "More rows": "Rows like these, from the same logger. For a difference, they would show it in "
    "four logs of five if the estimate were the truth, which it may be far from.",
    "Share and reward": "How often a policy plays an arm, and its mean reward in the rows where it "
    "does. A candidate's reward is a weighted mean, left out where it rests on under "
    f"{changes.MIN_EFFECTIVE_ROWS} effective rows. It has no interval, so do not decide by it.",
    "Direct method": "It trusts a linear reward model, whose error is not known, so it has no "
    "interval. Do not decide by it.",
    "Replay": "The agent starts from nothing, and learns in batches from the rows on which it "
    "picks the logged arm. The share kept is about the smallest propensity. The intervals are for "
    "this run.",
}


def as_text(findings: LogFindings, about: list[str]) -> str:
    blocks = ["\n".join([*about, *findings.remarks(), findings.logger()])]
    blocks += findings.assumptions()
    shown = {
        _FROZEN: findings.summary(),
        "Value by each estimator": findings.estimates(),
        _LEARNERS: findings.replays(),
    }
    if kinds := findings.kinds():
        shown[kinds[0]] = kinds[1]
    for title, table in shown.items():
        if table.rows:
            blocks.append("\n  ".join([title, *table.lines()]))
    return "\n\n".join([*blocks, "\n".join(findings.verdicts()), findings.lead()[0]])


def write(findings: LogFindings, title: str, about: list[str], folder: Path) -> Path:
    """Returns the page's path."""
    write_csv(folder / "evaluation.csv", estimate_rows(findings.evaluation))
    write_csv(folder / "changes.csv", list(_change_rows(findings)))
    values = figures.save_values(findings, folder / "values")
    for name in ("replay.csv", "replay.png", "replay.svg"):  # of an earlier evaluation
        (folder / name).unlink(missing_ok=True)
    body = [
        *opening(
            findings.lead(),
            _kinds(findings),
            [*about, *findings.remarks(), *findings.logger().splitlines()],
            [*findings.leaks(), *findings.assumptions()],
            findings.conclusion(),
            findings.verdicts(),
        ),
        *section(2, _FROZEN, findings.summary()),
        html.image(values, "Each candidate's value by each estimator"),
        *section(3, "Value by each estimator", findings.estimates()),
        *section(3, f"Difference from {findings.rival}", findings.estimates(True)),
        html.heading(2, "What a candidate would change"),
        html.image(
            figures.save_changes(findings, folder / "changes"), "Each arm's share and reward"
        ),
        *(
            f"<details><summary>{escape(findings.change_sentence(result))}</summary>"
            f"{html.table(findings.change_table(result))}</details>"
            for result in findings.evaluation.results
        ),
    ]
    if replays := _replay_rows(findings.evaluation):
        write_csv(folder / "replay.csv", replays)
        body += section(2, _LEARNERS, findings.replays())
        if curves := figures.save_replays(findings, folder / "replay"):
            body.append(html.image(curves, "Each learner's mean reward against the rows kept"))
    files.write_text(path := folder / "report.html", html.page(printable(title), body, _METHODS))
    return path


def _kinds(findings: LogFindings) -> list[str]:
    if not (kinds := findings.kinds()):
        return []
    return [html.heading(3, kinds[0]), html.table(kinds[1], "kinds"), html.aside(kinds[2])]


def estimate_rows(evaluation: LogEvaluation) -> list[dict[str, Any]]:
    """Those of `evaluation.csv`."""
    rows = [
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
            "more_rows": result.verdict.more_rows,
            "reason": result.verdict.reason or None,
        }
        for result in evaluation.results
        for name, estimate in result.estimates.items()
    ]
    if baseline := evaluation.baseline:  # It has no difference from itself, and no verdict.
        own = estimate_rows(replace(evaluation, results=[baseline], baseline=None))
        blank = dict.fromkeys(
            ("difference", "difference_low", "difference_high", "verdict", "more_rows")
        )
        rows += [row | blank for row in own]
    return list(map(known, rows))


def _change_rows(findings: LogFindings) -> Iterator[dict[str, Any]]:
    logger = findings.evaluation.logger_by_arm
    names = ("share", "reward", "effective_sample_size", "logger_share", "logger_reward")
    for result in findings.evaluation.results:
        own = result.by_arm
        columns = (own.shares, own.rewards, own.effective_rows, logger.shares, logger.rewards)
        for arm, *values in zip(findings.arms, *(each.tolist() for each in columns), strict=True):
            yield {
                "policy": result.candidate.name,
                "arm": arm,
                **dict(zip(names, values, strict=True)),
            }


def _replay_rows(evaluation: LogEvaluation) -> list[dict[str, Any]]:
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


def _origin(evaluation: LogEvaluation) -> str:
    return "estimated" if evaluation.estimated else "logged"
