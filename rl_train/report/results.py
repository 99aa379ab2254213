"""What a report is made from: runs, grouped into entries, comparisons and problems."""

import enum
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rl_train.documents import wording
from rl_train.storage.figure_names import info_figures


class State(enum.StrEnum):
    FINISHED = "finished"
    UNFINISHED = "unfinished"
    NOT_STARTED = "not started"
    FAILED = "failed"


@dataclass(frozen=True)
class Metric:
    key: str
    name: str
    sign: int
    """1 if higher is better, and -1 if lower is."""


REGRET = Metric("cumulative_regret", "Cumulative regret", -1)
EVALUATION_RETURN = Metric("eval_return", "Evaluation return", 1)
TRAINING_RETURN = Metric("return", "Training return", 1)


def info_metric(key: str, direction: str = "max") -> Metric:
    """A figure from the environment's `info`, which goes by the user's own name for it."""
    return Metric(key, wording.printable(key), 1 if direction == "max" else -1)


def chosen_metric(rules: Iterable[dict[str, str] | None], runs: list["Run"]) -> Metric | None:
    """The figure that these `ranked_by` ask for, if they agree and every finished run has it."""
    asked = {info_metric(rule["metric"], rule["direction"]) for rule in rules if rule}
    if len(asked) != 1:
        return None
    (metric,) = asked
    finished = (run for run in runs if run.state == State.FINISHED)
    return metric if all(run.final(metric) is not None for run in finished) else None


@dataclass
class Run:
    seed: int
    state: State
    rows: list[dict[str, Any]] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    """Empty unless the run has finished."""
    reason: str = ""
    """Why it failed."""
    planned_steps: int = 0
    reads_info: bool = False
    """Whether it would have logged `is_success`, had its environment set that."""
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def stretch(self) -> float:
        """What a sum over its steps is multiplied by, to stand for all that were planned."""
        if "stopped_early" not in self.summary:
            return 1
        return max(1, self.planned_steps / max(self.summary["steps"], 1))

    @property
    def findings(self) -> dict[str, dict[str, str]]:
        """What it said of itself as it finished, by name."""
        return {finding["name"]: finding for finding in self.summary.get("findings", ())}

    def final(self, metric: Metric) -> float | None:
        if self.state != State.FINISHED:
            return None
        values = (row.get(metric.key) for row in (self.summary, *reversed(self.rows)))
        last = next((value for value in values if value is not None), None)
        return last * self.stretch if last is not None and metric == REGRET else last


def finals(runs: list[Run], metric: Metric) -> dict[int, float]:
    """The closing figure by seed, of the runs that have one."""
    return {run.seed: value for run in runs if (value := run.final(metric)) is not None}


def all_finished(runs: list[Run]) -> bool:
    return bool(runs) and all(run.state == State.FINISHED for run in runs)


@dataclass(eq=False)
class ReportEntry:
    """The runs of one experiment at one combination of swept values."""

    values: dict[str, str]
    runs: list[Run]
    fresh_runs: list[Run] = field(default_factory=list)
    setting: str = ""
    """The swept values in a few words."""
    ranked_by: dict[str, str] | None = None
    accepted_changes: list[str] = field(default_factory=list)

    @property
    def share_over_limits(self) -> float:
        """Of its finished runs."""
        verdicts = [run.summary.get("within_limits") for run in self.runs if run.summary]
        return verdicts.count(False) / max(len(verdicts), 1)

    @property
    def is_confirmed_within(self) -> bool:
        """Whether no run on a fresh seed broke a limit."""
        return all(run.summary.get("within_limits") is not False for run in self.fresh_runs)


def best_first(entries: list[ReportEntry], metric: Metric) -> list[ReportEntry]:
    """By the mean of the finished runs. Entries that have none come last, and before them those
    whose runs did not all keep their limits.
    """

    def badness(entry: ReportEntry) -> tuple[float, float]:
        values = finals(entry.runs, metric).values()
        if not values:
            return math.inf, math.inf
        return entry.share_over_limits, -metric.sign * statistics.fmean(values)

    return sorted(entries, key=badness)


@dataclass(eq=False)
class Comparison:
    """One experiment on one problem: a single entry, or the rivals of a sweep."""

    experiment: str
    agent: str
    problem: dict[str, Any]
    steps: int
    source: str
    """The name of the folder that it came from."""
    entries: list[ReportEntry]
    ranked: list[ReportEntry] = field(default_factory=list)
    """A sweep's complete entries, best first."""
    name: str = ""
    family: str = ""
    """Comparisons of one family look alike in every figure."""

    @property
    def is_sweep(self) -> bool:
        return len(self.entries) > 1

    @property
    def is_uniform(self) -> bool:
        return self.agent == "Uniform"

    @property
    def swept(self) -> list[str]:
        """The bindings that its entries differ in."""
        names = dict.fromkeys(name for entry in self.entries for name in entry.values)
        return [name for name in names if len({e.values.get(name) for e in self.entries}) > 1]

    @property
    def shown(self) -> ReportEntry:
        """The entry that stands for it: the winner, or until there is one, the most advanced."""
        if self.ranked:
            return self.ranked[0]
        return max(
            self.entries,
            key=lambda entry: sum(len(run.rows) for run in entry.runs if run.state != State.FAILED),
        )

    def label(self, entry: ReportEntry | None = None) -> str:
        return f"{self.name} {(entry or self.shown).setting}".rstrip()


@dataclass(eq=False)
class Problem:
    """The comparisons that can be compared: the same environment and the same length."""

    comparisons: list[Comparison]
    title: str = ""

    @property
    def steps(self) -> int:
        return self.comparisons[0].steps

    @property
    def sweeps(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.is_sweep]

    @property
    def runs(self) -> list[Run]:
        entries = (entry for comparison in self.comparisons for entry in comparison.entries)
        return [run for entry in entries for run in (*entry.runs, *entry.fresh_runs)]

    @property
    def rules(self) -> list[dict[str, str]]:
        """What the user asked to rank by."""
        entries = (entry for comparison in self.comparisons for entry in comparison.entries)
        return [entry.ranked_by for entry in entries if entry.ranked_by]

    @cached_property
    def metric(self) -> Metric:
        """One that every finished run has, so that like is compared with like."""
        return chosen_metric(self.rules, self.runs) or self.usual_metric

    def metric_of(self, sweep: Comparison) -> Metric:
        """What chose its winner. Another experiment on this problem may ask for something else."""
        rules = [entry.ranked_by for entry in sweep.entries]
        runs = [run for entry in sweep.entries for run in entry.runs]
        return chosen_metric(rules, runs) or self.usual_metric

    @cached_property
    def figures(self) -> list[Metric]:
        """What a table may show beside the metric that it ranks by."""
        keys = dict.fromkeys(key for run in self.runs for key in info_figures(run.summary))
        return [self.usual_metric, *map(info_metric, keys)]

    @cached_property
    def usual_metric(self) -> Metric:
        records = [row for run in self.runs for row in (run.summary, *run.rows)]
        summaries = [run.summary for run in self.runs if run.summary]
        for metric in (REGRET, EVALUATION_RETURN):
            if any(metric.key in row for row in records) and all(
                metric.key in summary for summary in summaries
            ):
                return metric
        return TRAINING_RETURN
