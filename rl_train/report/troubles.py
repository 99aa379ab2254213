"""What runs said of themselves as they finished, gathered over seeds and settings."""

import statistics

from rl_train.documents import wording
from rl_train.report.results import EVALUATION_RETURN, Comparison, Problem

_MOST_SETTINGS = 4


def random_return(problem: Problem) -> list[str]:
    """A sentence, where there is a return to set it beside."""
    summaries = [run.summary for run in problem.runs if "random_return" in run.summary]
    if not summaries or problem.usual_metric != EVALUATION_RETURN:
        return []
    mean = statistics.fmean(summary["random_return"] for summary in summaries)
    note = ", in episodes that were cut off" * any("random_cut_at" in each for each in summaries)
    return [f"A random policy returns {wording.number(mean)}{note}."]


def lines(comparison: Comparison) -> list[str]:
    """One for each finding, with the figures and advice of the first run that has it."""
    entries = sorted(comparison.entries, key=lambda entry: entry is not comparison.shown)
    names = dict.fromkeys(name for entry in entries for run in entry.runs for name in run.findings)
    found = []
    for name in names:
        hit = {entry: [run for run in entry.runs if name in run.findings] for entry in entries}
        hit = {entry: runs for entry, runs in hit.items() if runs}
        places = [
            f"{comparison.label(entry)} ({wording.seeds(run.seed for run in runs)})"
            for entry, runs in hit.items()
        ]
        if len(places) > _MOST_SETTINGS + 1:
            places[_MOST_SETTINGS:] = [f"{len(places) - _MOST_SETTINGS:,} more settings"]
        first, *others = (run.findings[name] for runs in hit.values() for run in runs)
        detail = first["detail"]
        if others:
            detail = f"In the first run, {detail[:1].lower()}{detail[1:]}"
        line = f"{first['title']}: {wording.listed(places)}. {detail} {first['advice']}"
        found.append(wording.printable(line))
    return found
