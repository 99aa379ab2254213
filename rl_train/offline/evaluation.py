"""Judges candidates on a log's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rl_train import memory
from rl_train.errors import UserError
from rl_train.offline import crossfit, estimators, verdicts
from rl_train.offline.candidates import UNIFORM, Candidate
from rl_train.offline.estimators import Estimate, Mean, Overlap
from rl_train.offline.log import Rows
from rl_train.offline.replay import Replay, replay
from rl_train.offline.verdicts import Verdict
from rl_train.serving.probabilities import DEFAULT_FLOOR

MIN_ROWS = 10


@dataclass(frozen=True)
class Result:
    candidate: Candidate
    estimates: dict[str, Estimate]
    overlap: Overlap
    verdict: Verdict
    replay: Replay | None


@dataclass(frozen=True)
class Evaluation:
    logger: Mean
    results: list[Result]
    estimated: bool
    """Whether the propensities are estimates."""
    floor: float

    @property
    def winner(self) -> Result | None:
        better = [each for each in self.results if each.verdict.outcome == verdicts.BETTER]
        return max(better, key=lambda each: each.estimates["dr"].value.value, default=None)


def evaluate(
    rows: Rows,
    candidates: Sequence[Candidate],
    floor: float = DEFAULT_FLOOR,
    replay_steps: int = 0,
    seed: int = 0,
) -> Evaluation:
    if len(rows) < MIN_ROWS:
        raise UserError(f"The log has {len(rows)} decision(s), and at least {MIN_ROWS} are needed.")
    num_arms = rows.allowed.shape[1]
    width = max(candidate.width(rows.features.shape[1]) for candidate in candidates)
    what = f"Cross-fitting {width:,} features for {num_arms:,} arms"
    memory.require((2 * crossfit.NUM_FOLDS + 4) * 8 * num_arms * width**2, what)

    folds = crossfit.split(len(rows), np.random.default_rng([seed, 1]))
    if estimated := bool(np.isnan(rows.propensities[0])):
        rows = replace(rows, propensities=crossfit.estimate_propensities(rows, folds))
    fitted = crossfit.CrossFit(rows, folds, floor)
    events = verdicts.event_rate(rows.rewards)
    results = []
    for candidate in candidates:
        terms = fitted.terms(candidate)
        estimates, overlap = estimators.estimate(terms), Overlap.of(terms.weights)
        differences = [estimates["dr"].difference]
        if candidate.agent != UNIFORM:
            forward = estimators.estimate(fitted.forward_terms(candidate))
            differences.append(forward["dr"].difference)
        verdict = verdicts.judge(differences, overlap, events, len(candidates), estimated)
        if num_arms == 1:
            verdict = Verdict(verdicts.CANNOT_TELL, "The log has only one arm.")
        random = np.random.default_rng([seed, 2])  # All candidates are offered the same rows.
        run = replay(rows, candidate, floor, replay_steps, random) if replay_steps else None
        results.append(Result(candidate, estimates, overlap, verdict, run))
    return Evaluation(Mean.of(rows.rewards), results, estimated, floor)
