"""Evaluates candidates on a log's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rl_train.errors import UserError
from rl_train.linear_model.probabilities import DEFAULT_FLOOR
from rl_train.logged import confounders, crossfit, estimators, leaks, verdicts
from rl_train.logged.candidates import UNIFORM, Candidate
from rl_train.logged.estimators import Estimate, Mean, Overlap
from rl_train.logged.leaks import Leak
from rl_train.logged.log import Rows
from rl_train.logged.replay import Replay, replay
from rl_train.logged.verdicts import Verdict
from rl_train.runtime import memory
from rl_train.tables.encoder import Encoder

MIN_ROWS = 10

_DECISIVE = (verdicts.BETTER, verdicts.WORSE)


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
    leaks: Sequence[Leak] = ()
    grouped_by_arm: bool = False
    """Whether propensities were estimated for rows that come one arm after another."""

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
    encoder: Encoder | None = None,
    features_named: bool = False,
) -> Evaluation:
    """`encoder` names the columns. `features_named` says that the user vouches for them."""
    if len(rows) < MIN_ROWS:
        raise UserError(f"The log has {len(rows)} decision(s), and at least {MIN_ROWS} are needed.")
    num_arms = rows.allowed.shape[1]
    width = max(candidate.width(rows.features.shape[1]) for candidate in candidates)
    what = f"Cross-fitting {width:,} features for {num_arms:,} arms"
    memory.require((2 * crossfit.NUM_FOLDS + 4) * 8 * num_arms * width**2, what)

    leaks.warn(suspects := leaks.find(rows, encoder))
    results = _results(rows, candidates, floor, replay_steps, seed)
    doubted = [leak for leak in suspects if leak.contradicts_propensities or not features_named]
    if doubted and any(result.verdict.outcome in _DECISIVE for result in results):
        places = [place for leak in doubted for place in leak.features]
        # Zeros rather than no columns, since a candidate may have no intercept.
        blanked = replace(rows, features=rows.features.copy())
        blanked.features[:, places] = 0
        checks = _results(blanked, candidates, floor, 0, seed)
        results = [_confirmed(*pair, doubted) for pair in zip(results, checks, strict=True)]
    estimated = bool(np.isnan(rows.propensities[0]))
    grouped = estimated and confounders.grouped_by_arm(rows)
    return Evaluation(Mean.of(rows.rewards), results, estimated, floor, suspects, grouped)


def _results(
    rows: Rows, candidates: Sequence[Candidate], floor: float, replay_steps: int, seed: int
) -> list[Result]:
    folds = crossfit.split(len(rows), np.random.default_rng([seed, 1]))
    predicted = None
    if estimated := bool(np.isnan(rows.propensities[0])):
        random = np.random.default_rng([seed, 3])
        propensities, predicted = crossfit.estimate_nuisances(rows, folds, random)
        rows = replace(rows, propensities=propensities)
    fitted = crossfit.CrossFit(rows, folds, floor, predicted)
    events = verdicts.event_rate(rows.rewards)
    results = []
    for candidate in candidates:
        terms = fitted.terms(candidate)
        estimates, overlap = estimators.estimate(terms), Overlap.of(terms.weights)
        differences = [estimates["dr"].difference]
        if overlap.effective_sample_size * events < verdicts.FEW_EVENTS:
            differences.append(estimators.pooled_difference(terms))
        if candidate.agent != UNIFORM:
            forward = estimators.estimate(fitted.forward_terms(candidate))
            differences.append(forward["dr"].difference)
        verdict = verdicts.decide(differences, overlap, events, len(candidates), estimated)
        if rows.allowed.shape[1] == 1:
            verdict = Verdict(verdicts.CANNOT_TELL, "The log has only one arm.")
        random = np.random.default_rng([seed, 2])  # All candidates are offered the same rows.
        run = replay(rows, candidate, floor, replay_steps, random) if replay_steps else None
        results.append(Result(candidate, estimates, overlap, verdict, run))
    return results


def _confirmed(result: Result, check: Result, doubted: Sequence[Leak]) -> Result:
    """A verdict stands only if `check`, made without the doubted columns, gives it too."""
    outcome = result.verdict.outcome
    if outcome not in _DECISIVE or outcome == check.verdict.outcome:
        return result
    names = ", ".join(repr(leak.column) for leak in doubted)
    reason = (
        f"It looks {outcome} only with {names}, which may have been recorded after the decision."
    )
    if not any(leak.contradicts_propensities for leak in doubted):
        reason += " If all features were known before it, name them with --feature."
    return replace(result, verdict=Verdict(verdicts.CANNOT_TELL, reason))
