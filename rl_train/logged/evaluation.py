"""Evaluates candidates on a log's rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rl_train.errors import UserError
from rl_train.linear_model.probabilities import DEFAULT_FLOOR
from rl_train.logged import (
    confounders,
    crossfit,
    estimators,
    leaks,
    nuisances,
    shared_model,
    verdicts,
)
from rl_train.logged.changes import ArmFigures
from rl_train.logged.estimators import Mean, Overlap, PolicyEstimate
from rl_train.logged.leaks import Leak
from rl_train.logged.policies import Candidate
from rl_train.logged.replay import ReplayResult, replay
from rl_train.logged.rows import Rows
from rl_train.logged.verdicts import Verdict
from rl_train.runtime import memory
from rl_train.tables.encoder import Encoder

MIN_ROWS = 10

_DECISIVE = (verdicts.BETTER, verdicts.WORSE)


@dataclass(frozen=True)
class Result:
    candidate: Candidate
    estimates: dict[str, PolicyEstimate]
    overlap: Overlap
    verdict: Verdict
    replay: ReplayResult | None
    by_arm: ArmFigures

    @property
    def estimate(self) -> PolicyEstimate:
        """The one that the verdict rests on."""
        return list(self.estimates.values())[-1]


@dataclass(frozen=True)
class LogEvaluation:
    logger: Mean
    logger_by_arm: ArmFigures
    results: list[Result]
    estimated: bool
    """Whether the propensities are estimates."""
    floor: float
    leaks: Sequence[Leak] = ()
    grouped_by_arm: bool = False
    """Whether propensities were estimated for rows that come one arm after another."""
    ranked: bool = False

    @property
    def better(self) -> list[Result]:
        """The highest estimate first."""
        found = [each for each in self.results if each.verdict.outcome == verdicts.BETTER]
        return sorted(found, key=lambda each: -each.estimate.value.value)

    @property
    def winner(self) -> Result | None:
        return next(iter(self.better), None)


def evaluate(
    rows: Rows,
    candidates: Sequence[Candidate],
    floor: float = DEFAULT_FLOOR,
    replay_steps: int = 0,
    seed: int = 0,
    encoder: Encoder | None = None,
    features_named: bool = False,
) -> LogEvaluation:
    """`encoder` names the columns. `features_named` says that the user vouches for them."""
    if len(rows) < MIN_ROWS:
        raise UserError(f"The log has {len(rows)} decision(s), and at least {MIN_ROWS} are needed.")
    if rows.clusters is not None and (count := len(np.unique(rows.clusters))) < crossfit.NUM_FOLDS:
        raise UserError(
            f"The log makes {count} cluster(s) or ranking(s), too few to split into "
            f"{crossfit.NUM_FOLDS} folds. Give --cluster a column of many ids."
        )
    size = max(candidate.bytes_to_fit(rows) for candidate in candidates)
    if rows.arm_features is not None:  # The reward model is a shared regression too.
        size = 8 * shared_model.num_inputs(rows) ** 2
    what = f"Cross-fitting {rows.features.shape[1]:,} features for {rows.num_arms:,} arms"
    memory.require((2 * crossfit.NUM_FOLDS + 4) * size, what)

    leaks.warn(suspects := leaks.find(rows, encoder))
    judge = functools.partial(_results, candidates, floor, seed)
    # A replay has no way to keep a whole ranking.
    results = judge(rows, replay_steps if rows.positions is None else 0)
    doubted = [leak for leak in suspects if leak.contradicts_propensities or not features_named]
    if doubted and any(result.verdict.outcome in _DECISIVE for result in results):
        places = [place for leak in doubted for place in leak.features]
        # Zeros rather than no columns, since a candidate may have no intercept.
        blanked = replace(rows, features=rows.features.copy())
        blanked.features[:, places] = 0
        checks = judge(blanked, 0)
        results = [_confirmed(*pair, doubted) for pair in zip(results, checks, strict=True)]
    estimated = bool(np.isnan(rows.propensities[0]))
    grouped = estimated and confounders.grouped_by_arm(rows)
    logger = Mean.of(rows.rewards, clusters=rows.clusters), ArmFigures.of_logger(rows)
    ranked = rows.positions is not None
    return LogEvaluation(*logger, results, estimated, floor, suspects, grouped, ranked)


def _results(
    candidates: Sequence[Candidate],
    floor: float,
    seed: int,
    rows: Rows,
    replay_steps: int,
) -> list[Result]:
    folds = crossfit.split(len(rows), np.random.default_rng([seed, 1]), rows.clusters)
    predicted = None
    if estimated := bool(np.isnan(rows.propensities[0])):
        random = np.random.default_rng([seed, 3])
        propensities, predicted = nuisances.estimate_nuisances(rows, folds, random)
        rows = replace(rows, propensities=propensities)
    fitted = crossfit.CrossFit(rows, folds, floor, predicted)
    events = verdicts.event_rate(rows.rewards)
    results = []
    for candidate in candidates:
        terms = fitted.terms(candidate)
        estimates, overlap = estimators.estimate(terms), Overlap.of(terms.weights, rows)
        differences = [list(estimates.values())[-1].difference]
        if verdicts.has_few_events(overlap, events):
            differences.append(estimators.pooled_difference(terms))
        if candidate.learns:
            forward = estimators.estimate(fitted.forward_terms(candidate))
            differences.append(forward["dr"].difference)
        if not ((same := estimates["snips"].difference).value or same.error):
            differences = [same]  # It is the logger. The others are a reward model's noise.
        verdict = verdicts.decide(
            differences, overlap, events, len(candidates), estimated, candidate.blind_spot
        )
        if rows.num_arms == 1:
            verdict = verdicts.hopeless("The log has only one arm.")
        elif estimated and rows.positions is not None and rows.positions.any():
            verdict = verdicts.hopeless("A log of rankings needs logged propensities.")
        random = np.random.default_rng([seed, 2])  # All candidates are offered the same rows.
        run = replay(rows, candidate, floor, replay_steps, random) if replay_steps else None
        shares = terms.shares if candidate.knows_all_chances else None
        by_arm = ArmFigures.of(rows, terms.weights, shares)
        results.append(Result(candidate, estimates, overlap, verdict, run, by_arm))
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
    advice = "More rows would not settle that."
    return replace(result, verdict=Verdict(verdicts.CANNOT_TELL, reason, advice=advice))
