"""Which variant of a sweep did best."""

import json
import statistics
from collections import defaultdict
from typing import Any

from rl_train.errors import UserError
from rl_train.report.results import EVALUATION_RETURN, REGRET, Metric, Run, State, chosen_metric
from rl_train.storage.run_folder import is_finished
from rl_train.storage.study_folder import StudyFolder, Variant


def finished_summary(study: StudyFolder, variant: Variant, seed: int) -> dict[str, Any] | None:
    """None until the run has finished and has a sound summary."""
    try:
        summary = study.summary(variant, seed)
    except UserError:  # Training it again mends the summary, or fails and says why.
        return None
    return summary if summary and is_finished(summary, variant.steps) else None


def sweeps(variants: list[Variant]) -> list[list[Variant]]:
    """Sets of rivals: the variants of one experiment that face the same problem."""
    groups = defaultdict(list)
    for variant in variants:
        problem = json.dumps(variant.problem, sort_keys=True)
        groups[variant.experiment, problem, variant.steps].append(variant)
    return [group for group in groups.values() if len(group) > 1]


def ranked(study: StudyFolder, rivals: list[Variant]) -> list[Variant]:
    """Best first, by mean score. A variant with a failed or unfinished run is not ranked: the
    mean of its survivors would flatter it.
    """
    runs = [[_run(study, variant, seed) for seed in variant.seeds] for variant in rivals]
    chosen = chosen_metric(
        (variant.ranked_by for variant in rivals), [run for own in runs for run in own]
    )
    means = []
    for variant, own in zip(rivals, runs, strict=True):
        scores = [value for run in own if (value := _score(run, chosen)) is not None]
        if scores and len(scores) == len(own):
            means.append((statistics.fmean(scores), variant))
    return [variant for _, variant in sorted(means, key=lambda pair: -pair[0])]


def _run(study: StudyFolder, variant: Variant, seed: int) -> Run:
    if (summary := finished_summary(study, variant, seed)) is None:
        return Run(seed, State.UNFINISHED)
    try:
        rows = study.run_folder(variant, seed).rows() if variant.ranked_by else []
    except UserError:
        return Run(seed, State.FAILED)
    return Run(seed, State.FINISHED, rows, summary, planned_steps=variant.steps)


def _score(run: Run, chosen: Metric | None) -> float | None:
    """Higher is better. Unless the user chose, it goes by regret or the last policy's return."""
    metric = chosen or (REGRET if REGRET.key in run.summary else EVALUATION_RETURN)
    value = run.final(metric)
    return None if value is None else metric.sign * value
