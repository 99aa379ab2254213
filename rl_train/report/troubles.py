"""What runs said of themselves as they finished, gathered over seeds and settings."""

import itertools
import statistics

from rl_train.documents import wording
from rl_train.report.results import EVALUATION_RETURN, Comparison, Problem
from rl_train.storage import provenance

_MOST_SETTINGS = 4


def random_return(problem: Problem) -> list[str]:
    """A sentence, where there is a return to set it beside."""
    summaries = [run.summary for run in problem.runs if "random_return" in run.summary]
    if not summaries or problem.usual_metric != EVALUATION_RETURN:
        return []
    mean = statistics.fmean(summary["random_return"] for summary in summaries)
    note = ", in episodes that were cut off" * any("random_cut_at" in each for each in summaries)
    return [f"A random policy returns {wording.number(mean)}{note}."]


def mixtures(problem: Problem) -> list[str]:
    """Sentences, where the runs were not all made alike or scored whole."""
    changed: set[str] = set()
    shown = [each.shown.runs[0].provenance for each in problem.comparisons if each.shown.runs]
    for comparison in problem.comparisons:
        for entry in comparison.entries:
            runs = [run for run in (*entry.runs, *entry.fresh_runs) if run.summary]
            changed.update(entry.accepted_changes)
            for run in runs:
                accepted = run.summary.get("accepted_changes", ())
                changed.update(name for each in accepted for name in each["changed"])
                changed.update(provenance.changes(runs[0].provenance, run.provenance))
    for first, second in itertools.combinations(shown, 2):
        differing = provenance.changes(first, second)
        changed.update(name for name in differing if not name.startswith(provenance.AGENT))
    found = []
    if changed:
        names = wording.printable(provenance.listed(sorted(changed)))
        found.append(f"These results mix runs from before and after a change in: {names}.")
    if cuts := [run.summary["eval_cut_at"] for run in problem.runs if "eval_cut_at" in run.summary]:
        found.append(
            f"In {wording.counted(len(cuts), 'run')}, evaluation episodes were cut off after "
            f"{min(cuts):,} steps."
        )
    return found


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
