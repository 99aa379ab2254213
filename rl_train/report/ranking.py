"""Which variant of a sweep did best."""

import json
import statistics
from collections import defaultdict
from typing import Any

from rl_train.errors import UserError
from rl_train.storage.run_folder import is_finished
from rl_train.storage.study_folder import StudyFolder, Variant


def score(summary: dict[str, Any]) -> float | None:
    """Higher is better: minus the regret of a bandit run, or else the last policy's return."""
    if "cumulative_regret" in summary:
        return -summary["cumulative_regret"]
    return summary.get("eval_return")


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
    means = []
    for variant in rivals:
        summaries = [finished_summary(study, variant, seed) for seed in variant.seeds]
        scores = [value for each in summaries if each and (value := score(each)) is not None]
        if scores and len(scores) == len(summaries):
            means.append((statistics.fmean(scores), variant))
    return [variant for _, variant in sorted(means, key=lambda pair: -pair[0])]
