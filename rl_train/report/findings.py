"""What the runs show, as tables and sentences of plain text that each format escapes for itself."""

import itertools
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from rl_train.documents import wording
from rl_train.documents.tables import TextTable
from rl_train.documents.wording import NOTHING
from rl_train.report import estimates
from rl_train.report.results import (
    EVALUATION_RETURN,
    REGRET,
    Comparison,
    Metric,
    Problem,
    ReportEntry,
    State,
    all_finished,
    best_first,
    finals,
)
from rl_train.storage import provenance

_MOST_SETTINGS = 4


@dataclass
class SweepFindings:
    comparison: Comparison
    table: TextTable
    verdict: str


@dataclass
class Findings:
    problem: Problem
    subtitle: str
    table: TextTable
    verdicts: list[str]
    pairs: TextTable
    sweeps: list[SweepFindings]
    missing: list[str]
    """A line for each set of runs that has not finished."""
    diagnoses: list[str]
    """A line for each finding of an experiment's runs about themselves."""

    @property
    def sentences(self) -> list[str]:
        swept = (sweep.verdict for sweep in self.sweeps)
        return [*self.verdicts, *swept, *self.diagnoses, *self.missing]


@dataclass
class _Pair:
    ahead: str
    behind: str
    contrast: estimates.Contrast
    adjusted_p: float | None


def progress(problems: list[Problem]) -> str:
    states = Counter(run.state for problem in problems for run in problem.runs)
    total = wording.counted(states.total(), "run")
    if states[State.FINISHED] == states.total():
        return f"{total}, all finished."
    counts = ", ".join(f"{states[state]:,} {state}" for state in State if states[state])
    return f"{total}: {counts}. Tables and verdicts use the finished runs only."


def examine(problem: Problem) -> Findings:
    metric = problem.metric
    comparisons = {comparison.shown: comparison for comparison in problem.comparisons}
    order = best_first(list(comparisons), metric)
    rows = {comparisons[entry].label(): entry for entry in order}
    pairs = _pairs({comparisons[entry].name: entry for entry in order}, metric)
    subtitle = f"{problem.steps:,} steps."
    if any(run.rows or run.summary for run in problem.runs):
        direction = "higher" if metric.sign > 0 else "lower"
        subtitle = f"{metric.name} after {problem.steps:,} steps; {direction} is better."
    if problem.sweeps:
        decided = all(len(sweep.ranked) == len(sweep.entries) for sweep in problem.sweeps)
        subtitle += f" Each sweep is shown by its {'winner' if decided else 'leader so far'}."
    verdicts = _verdicts(pairs)
    if pairs and not all(all_finished(entry.runs) for entry in rows.values()):
        verdicts.append("This is provisional: some of the runs compared have not finished.")
    verdicts += [*_rivals(problem), *_caveats(problem), *_mixtures(problem)]
    return Findings(
        problem,
        subtitle,
        _table("Agent", rows, metric, problem.figures),
        verdicts,
        _pairs_table(pairs),
        [_examine_sweep(sweep, problem) for sweep in problem.sweeps],
        [line for comparison in problem.comparisons for line in _missing(comparison)],
        [line for comparison in problem.comparisons for line in _diagnoses(comparison)],
    )


def _caveats(problem: Problem) -> list[str]:
    """Where the figures are not simply those that the runs logged, or that the user asked for."""
    caveats = []
    if problem.rules and problem.metric == problem.usual_metric:
        names = list(dict.fromkeys(wording.printable(rule["metric"]) for rule in problem.rules))
        agree = all(rule == problem.rules[0] for rule in problem.rules)
        why = "some finished runs lack it" if agree else "the experiments ask for different orders"
        caveats.append(f"This is not ranked by {wording.listed(names)}, because {why}.")
    if over := sum(run.summary.get("within_limits") is False for run in problem.runs):
        caveats.append(
            f"{wording.counted(over, 'run')} found no policy within the limits. Rows are ranked "
            "first by the share of their runs that did, and compared only where that is equal."
        )
    stopped = sum(run.stretch > 1 for run in problem.runs)
    if stopped and problem.usual_metric == REGRET:
        caveats.append(
            f"{wording.counted(stopped, 'run')} stopped early. Such a run's regret is scaled up to "
            f"{problem.steps:,} steps, at its mean rate."
        )
    return caveats


def _table(
    heading: str, entries: dict[str, ReportEntry], metric: Metric, figures: list[Metric]
) -> TextTable:
    """`entries` are by label, best first. Each of `figures` but the metric gets a column."""
    others = [figure for figure in figures if figure.key != metric.key]
    header = [heading, "Seeds", "Mean ± 95%", "IQM", "Of uniform", "P(beats first)", "Fresh seeds"]
    header += [figure.name for figure in others]
    first = next(iter(entries.values()))
    rows = []
    for label, entry in entries.items():
        values, planned = finals(entry.runs, metric), len(entry.runs)
        seeds = str(planned) if len(values) == planned else f"{len(values)} of {planned}"
        cells = [NOTHING] * 4
        if values:
            cells[0] = estimates.estimate(values.values()).text()
            cells[1] = wording.number(estimates.interquartile_mean(values.values()))
            uniform = sum(run.summary.get("uniform_regret", 0) * run.stretch for run in entry.runs)
            if metric == REGRET and uniform > 0:
                cells[2] = f"{wording.number(100 * sum(values.values()) / uniform)}%"
            if entry is not first:
                contrast = estimates.compare(values, finals(first.runs, metric), metric.sign)
                cells[3] = f"{contrast.probability:.2f}"
        more = [_mean(entry, figure, len(values)) for figure in others]
        rows.append([label, seeds, *cells, _fresh_mean(entry, metric) or NOTHING, *more])
    kept = [i for i in range(len(header)) if i < 3 or any(row[i] != NOTHING for row in rows)]
    return TextTable([header[i] for i in kept], [[row[i] for i in kept] for row in rows])


def _mean(entry: ReportEntry, figure: Metric, seeds: int) -> str:
    if not (values := finals(entry.runs, figure)):
        return NOTHING
    fewer = f" ({wording.counted(len(values), 'seed')})" if len(values) < seeds else ""
    return estimates.estimate(values.values()).text() + fewer


def _fresh_mean(entry: ReportEntry, metric: Metric) -> str | None:
    values = finals(entry.fresh_runs, metric)
    if values and all_finished(entry.fresh_runs):
        return estimates.estimate(values.values()).text()
    return None


def _pairs(entries: dict[str, ReportEntry], metric: Metric) -> list[_Pair]:
    values = {label: finals(entry.runs, metric) for label, entry in entries.items()}
    names = [
        (a, b)
        for a, b in itertools.combinations([label for label in values if values[label]], 2)
        if entries[a].share_over_limits == entries[b].share_over_limits
    ]
    tests = [estimates.compare(values[a], values[b], metric.sign) for a, b in names]
    adjusted = estimates.holm([test.p_value for test in tests])
    return [_Pair(*both, test, p) for both, test, p in zip(names, tests, adjusted, strict=True)]


def _verdicts(pairs: list[_Pair]) -> list[str]:
    """Whom the leader beats, and every difference that may be noise."""
    beaten, close = defaultdict(list), defaultdict(list)
    for pair in pairs:
        if estimates.is_clear(pair.adjusted_p):
            beaten[pair.ahead].append(pair.behind)
        elif pair.adjusted_p is not None:
            close[pair.ahead].append(pair.behind)
    verdicts = [f"{a} is within the noise of {wording.listed(b)}." for a, b in close.items()]
    if beaten:
        best = next(iter(beaten))
        verdicts.insert(0, f"{best} beats {wording.listed(beaten[best])}.")
    if any(pair.adjusted_p is None for pair in pairs):
        verdicts.append("One seed cannot tell a difference from noise, so it gets no verdict.")
    if len(beaten) > 1:
        verdicts.append("In every other pair, the upper row beats the lower.")
    return verdicts


def _pairs_table(pairs: list[_Pair]) -> TextTable:
    rows = []
    for pair in pairs:
        test = pair.contrast
        verdict = "A beats B" if estimates.is_clear(pair.adjusted_p) else "within the noise"
        rows.append(
            [
                f"{pair.ahead} against {pair.behind}",
                test.difference.text(),
                "paired" if test.paired else "unpaired",
                f"{test.probability:.2f}",
                wording.p_value(pair.adjusted_p),
                "too few seeds" if pair.adjusted_p is None else verdict,
            ]
        )
    header = ["A against B", "A − B ± 95%", "Seeds", "P(A beats B)", "Adjusted p", "Verdict"]
    return TextTable(header, rows)


def _examine_sweep(comparison: Comparison, problem: Problem) -> SweepFindings:
    metric = problem.metric_of(comparison)
    by = "" if metric == problem.metric else f" ({metric.name})"
    rest = best_first(
        [each for each in comparison.entries if each not in comparison.ranked], metric
    )
    entries = {entry.setting: entry for entry in (*comparison.ranked, *rest)}
    verdict = f"{comparison.name} sweep{by}: {_sweep_verdict(comparison, metric)}"
    return SweepFindings(comparison, _table("Setting", entries, metric, problem.figures), verdict)


def _sweep_verdict(comparison: Comparison, metric: Metric) -> str:
    if not comparison.ranked:
        if any(all_finished(entry.runs) for entry in comparison.entries):
            return "no winner, because its runs have no evaluation to be ranked by."
        return "no winner yet, because no setting has finished all its runs."
    winner, count = comparison.ranked[0], len(comparison.entries)
    opening = f"{winner.setting} wins among {count} settings."
    if len(comparison.ranked) < count:
        opening = f"{winner.setting} leads the {len(comparison.ranked)} of {count} settings that "
        opening += "finished every run."
    if winner.share_over_limits:
        opening += " No setting kept the limits in every run."
    mean = _fresh_mean(winner, metric)
    if mean is None:
        return f"{opening} It has not been confirmed on fresh seeds yet."
    opening += f" On {wording.counted(len(winner.fresh_runs), 'fresh seed')} it has {mean}"
    if len(comparison.ranked) < 2 or _fresh_mean(comparison.ranked[1], metric) is None:
        return f"{opening}; it has not been confirmed against a runner-up yet."
    runner_up = comparison.ranked[1]
    test = estimates.compare(
        finals(winner.fresh_runs, metric), finals(runner_up.fresh_runs, metric), metric.sign
    )
    rival = f"the runner-up, {runner_up.setting}"
    if broken := [each.setting for each in (winner, runner_up) if not each.is_confirmed_within]:
        return f"{opening}, but {wording.listed(broken)} did not keep the limits on every one."
    if test.p_value is None:
        return f"{opening}; one seed cannot confirm it against {rival}."
    if not estimates.is_clear(test.p_value):
        return f"{opening}, within the noise of {rival}."
    if metric.sign * test.difference.mean > 0:
        return f"{opening} and still beats {rival}: confirmed."
    return f"{opening} and loses to {rival}: overturned."


def _missing(comparison: Comparison) -> list[str]:
    lines = []
    for entry in comparison.entries:
        groups = defaultdict(list)
        for kind, runs in (("", entry.runs), ("fresh ", entry.fresh_runs)):
            for run in runs:
                if run.state != State.FINISHED:
                    reason = f" ({wording.printable(run.reason)})" if run.reason else ""
                    groups[kind, f"{run.state}{reason}"].append(run.seed)
        parts = [f"{kind}{wording.seeds(seeds)} {state}" for (kind, state), seeds in groups.items()]
        if parts:
            lines.append(f"{comparison.label(entry)}: {'; '.join(parts)}.")
    return lines


def _rivals(problem: Problem) -> list[str]:
    """A sentence for each, where there is a return to set it beside."""
    found = []
    for name, who in (("baseline", "Your controller"), ("random", "A random policy")):
        summaries = [run.summary for run in problem.runs if f"{name}_return" in run.summary]
        if summaries and problem.usual_metric == EVALUATION_RETURN:
            mean = statistics.fmean(summary[f"{name}_return"] for summary in summaries)
            is_cut = any(f"{name}_cut_at" in each for each in summaries)
            note = ", in episodes that were cut off" * is_cut
            found.append(f"{who} returns {wording.number(mean)}{note}.")
    return found


def _mixtures(problem: Problem) -> list[str]:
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


def _diagnoses(comparison: Comparison) -> list[str]:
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
