"""Evaluates candidates on a log's rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rl_train.bandit_model.experience import weights_of
from rl_train.bandit_model.probabilities import DEFAULT_FLOOR
from rl_train.comparisons.means import Mean
from rl_train.errors import UserError
from rl_train.logged import (
    confounders,
    crossfit,
    drift,
    estimators,
    leaks,
    nuisances,
    segments,
    shared_model,
    verdicts,
)
from rl_train.logged.changes import ArmFigures
from rl_train.logged.estimators import Overlap, PolicyEstimate, Terms
from rl_train.logged.leaks import Leak
from rl_train.logged.linear import LinearCandidate
from rl_train.logged.policies import BestArm, Candidate, Folds
from rl_train.logged.replay import ReplayResult, replay
from rl_train.logged.rows import Rows
from rl_train.logged.verdicts import Verdict
from rl_train.runtime import memory
from rl_train.tables.encoder import Encoder

MIN_ROWS = 10

_HALF_LIVES = 4  # in the rows since a change, for an agent that is to forget what came before
_SEGMENT_ROWS, _SEGMENT_CELLS = 5_000, 10**7
_DECISIVE = (verdicts.BETTER, verdicts.WORSE)


@dataclass(frozen=True)
class Result:
    candidate: Candidate
    estimates: dict[str, PolicyEstimate]
    overlap: Overlap
    verdict: Verdict
    by_arm: ArmFigures
    change: drift.Change
    """The largest in its gain, among the rows that were judged."""
    replay: ReplayResult | None = None
    over_best_arm: Verdict | None = None
    """If it is better than the logger, and there is no baseline."""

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
    """Whether any judged row's propensity is an estimate."""
    floor: float
    leaks: Sequence[Leak] = ()
    grouped_by_arm: bool = False
    """Whether propensities were estimated for rows that come one arm after another."""
    ranked: bool = False
    newest: int | None = None
    """If something changed during the log, how many rows came since. Only those are judged."""
    baseline: Result | None = None
    """What the differences and verdicts are from, if not the logger. Its own are from that."""
    best_arm: Result | None = None
    """Without a baseline it is always judged, even if it is no candidate."""
    kinds: Sequence[segments.Segment] = ()
    """Of visitors, under the `featured` candidate."""

    @property
    def rival(self) -> Mean:
        return self.baseline.estimate.value if self.baseline else self.logger

    @property
    def featured(self) -> Result | None:
        """The winner, or else the highest of the estimates that can be trusted."""
        judged = [each for each in self.results if each.verdict.span]
        return self.winner or max(judged, key=lambda e: e.estimate.value.value, default=None)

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
    is_timed: bool = False,
    may_add: bool = False,
    baseline: Candidate | None = None,
) -> LogEvaluation:
    """`encoder` names the columns. `features_named` says that the user vouches for them.

    `is_timed` says that a column put the rows in time order. With `may_add`, an agent that forgets
    joins the candidates if something changed during the log.
    """
    if len(rows) < MIN_ROWS:
        raise UserError(f"The log has {len(rows)} decision(s), and at least {MIN_ROWS} are needed.")
    if rows.clusters is not None and (count := len(np.unique(rows.clusters))) < crossfit.NUM_FOLDS:
        raise UserError(
            f"The log makes {count} cluster(s) or ranking(s), too few to split into "
            f"{crossfit.NUM_FOLDS} folds. Give --cluster a column of many ids, or '' for none."
        )
    size = max(candidate.bytes_to_fit(rows) for candidate in (*candidates, baseline) if candidate)
    if rows.arm_features is not None:  # The reward model is a shared regression too.
        size = 8 * shared_model.num_inputs(rows) ** 2
    what = f"Cross-fitting {rows.features.shape[1]:,} features for {rows.num_arms:,} arms"
    memory.require((4 * crossfit.NUM_FOLDS + 8) * size, what)

    leaks.warn(suspects := leaks.find(rows, encoder))
    is_timed = is_timed or drift.seems_in_time_order(rows)
    judge, start = _Judge(rows, floor, seed, is_timed, baseline), 0
    (rival, results), given = judge.results(candidates, start), list(candidates)
    agents = [each for each in given if may_add and isinstance(each, LinearCandidate)][:1]
    while (change := _clearest_change(results)).errors > drift.CLEAR:
        start += change.start
        half_life = int(float(f"{(len(rows) - start) / _HALF_LIVES:.2g}"))
        candidates = given + [each.forgetting(half_life) for each in agents]
        rival, results = judge.results(candidates, start)
    doubted = [leak for leak in suspects if leak.contradicts_propensities or not features_named]
    if doubted and any(result.verdict.outcome in _DECISIVE for result in results):
        places = [place for leak in doubted for place in leak.features]
        # Zeros rather than no columns, since a candidate may have no intercept.
        terms = rows.terms and rows.terms.without([leak.column for leak in doubted])
        blanked = replace(rows, features=rows.features.copy(), terms=terms)
        blanked.features[:, places] = 0
        _, checks = _Judge(blanked, floor, seed, is_timed, baseline).results(candidates, start)
        results = [_confirmed(*pair, doubted) for pair in zip(results, checks, strict=True)]
    rival, *results = map(_without_false_intervals, [rival, *results])
    ranked = rows.positions is not None
    if replay_steps and not ranked:  # A replay has no way to keep a whole ranking.
        results = [replace(r, replay=judge.replay(r.candidate, replay_steps)) for r in results]
    estimated = not (judged := rows[start:]).has_propensities
    logger = Mean.of_rewards(judged.rewards, judged.clusters), ArmFigures.of_logger(judged)
    grouped, newest = estimated and confounders.grouped_by_arm(rows), len(judged) if start else None
    found = LogEvaluation(*logger, results, estimated, floor, suspects, grouped, ranked, newest)
    found = replace(found, baseline=rival) if baseline else replace(found, best_arm=rival)
    if encoder and found.featured and found.featured.candidate.knows_all_chances:
        return replace(found, kinds=judge.kinds(found.featured.candidate, encoder, start))
    return found


@dataclass(frozen=True)
class _Played:
    """A candidate on the rows that are judged."""

    candidate: Candidate
    terms: Terms
    overlap: Overlap
    forward: Callable[[], list[np.ndarray]]
    """Its `forward_gains`, for each order of the rows."""


class _Judge:
    def __init__(
        self, rows: Rows, floor: float, seed: int, is_timed: bool, baseline: Candidate | None
    ) -> None:
        self._baseline = baseline
        self._floor, self._seed, self._is_timed = floor, seed, is_timed
        folds = crossfit.split(len(rows), np.random.default_rng([seed, 1]), rows.clusters)
        # `fit` estimates no propensities, so the candidates have only the logged ones.
        rows, predicted = replace(rows, weights=weights_of(rows.propensities, rows.num_arms)), None
        self._is_guessed = np.isnan(rows.propensities)
        if self._is_guessed.any():
            random = np.random.default_rng([seed, 3])
            guesses, predicted = nuisances.estimate_nuisances(rows, folds, random)
            rows.propensities = np.where(self._is_guessed, guesses, rows.propensities)
        self._rows, self._fitted = rows, crossfit.CrossFit(rows, folds, floor, predicted)

    def results(self, candidates: Sequence[Candidate], start: int) -> tuple[Result, list[Result]]:
        """On the rows from `start` on: the baseline's or else BestArm's, and the candidates'."""
        rows, count, results = self._rows[start:], len(candidates), []
        # Folds in time order share their users, so an arm that is lucky with those needs both.
        orders = [self._fitted.in_order(start)] if self._is_timed else []
        if not start and (rows.clusters is not None or not orders):
            orders.append(self._fitted.folds)

        def play(candidate: Candidate) -> _Played:
            terms = self._fitted.terms(candidate, start)
            forward = functools.cache(
                lambda: [self._fitted.forward_gains(candidate, f) for f in orders]
            )
            return _Played(candidate, terms, Overlap.of(terms.weights, rows), forward)

        def compare(own: _Played, rival: _Played | None = None) -> Result:
            return self._compared(own, rival, start, orders, count)

        def against_rival(own: _Played) -> Result:
            result, doubt = compare(own, rival), standing.verdict
            if doubt.span or not result.verdict.span:
                return result
            reason = f"{rival.candidate.name} cannot be judged. {doubt.reason}"
            return replace(result, verdict=replace(doubt, reason=reason))

        standing = compare(rival := play(self._baseline or BestArm()))
        for own in map(play, candidates):
            result = against_rival(own) if self._baseline else compare(own)
            if result.verdict.outcome == verdicts.BETTER and not self._baseline:
                result = replace(result, over_best_arm=against_rival(own).verdict)
            results.append(result)
        return standing, results

    def _compared(
        self, own: _Played, rival: _Played | None, start: int, orders: list[Folds], count: int
    ) -> Result:
        """With the logger, if there is no `rival`. `count` is the number of candidates."""
        rows, candidate, is_guessed = self._rows[start:], own.candidate, self._is_guessed[start:]
        terms = replace(own.terms, rival=rival.terms if rival else None)
        events, estimates = verdicts.event_rate(rows.rewards), estimators.estimate(terms)
        differences, change = [list(estimates.values())[-1].difference], drift.Change()
        # Two policies may differ in only a few of their many rows.
        apart = Overlap.of(np.abs(terms.weight_gaps), rows) if rival else own.overlap
        if verdicts.has_few_events(own.overlap, events) or verdicts.has_few_events(apart, events):
            differences.append(estimators.pooled_difference(terms))
        if candidate.learns or (rival and rival.candidate.learns):
            for number, folds in enumerate(orders):
                gains = own.forward()[number] - (rival.forward()[number] if rival else 0)
                clusters = self._rows.clusters_of(np.concatenate(folds.indexes[1:]))
                differences.append(Mean.of(gains, clusters=clusters))
        if not ((same := estimates["snips"].difference).value or same.error):
            differences = [same]  # It is its rival. The others are a reward model's noise.
        elif self._is_timed:
            change = drift.largest_change(terms.gains, terms.clusters)
        if change.errors > drift.SUSPECTED:
            differences.append(terms.difference(change.start))
        spots = candidate.blind_spot, rival.candidate.blind_spot if rival else None
        estimated = bool(is_guessed.any())
        verdict = verdicts.decide(differences, own.overlap, events, count, estimated, *spots)
        if rows.num_arms == 1:
            verdict = verdicts.hopeless("The log has only one arm.")
        elif rows.positions is not None and rows.positions[is_guessed].any():
            verdict = verdicts.hopeless("A log of rankings needs logged propensities.")
        elif verdict.outcome == verdicts.NO_DIFFERENCE and change.errors > drift.SUSPECTED:
            since = f"the newest {len(rows) - change.start:,} rows"
            advice = f"Its gain may have changed over time, so that range takes in {since} alone."
            verdict = replace(verdict, advice=f"{advice} {verdict.advice}")
        shares = terms.shares if candidate.knows_all_chances else None
        by_arm = ArmFigures.of(rows, terms.weights, shares)
        return Result(candidate, estimates, own.overlap, verdict, by_arm, change)

    def kinds(self, candidate: Candidate, encoder: Encoder, start: int) -> list[segments.Segment]:
        """In a ranking, by the arm that comes first."""
        rows, indexes = self._rows, np.arange(start, len(self._rows))
        if rows.positions is not None:
            indexes = indexes[rows.positions[start:] == rows.positions[start:].min()]
        count = min(_SEGMENT_ROWS, _SEGMENT_CELLS // max(rows.num_arms, encoder.width))
        indexes = np.random.default_rng([self._seed, 4]).permutation(indexes)[:count]
        chances = self._fitted.final_chances(candidate, indexes)
        return segments.find(encoder, rows.features[indexes], chances)

    def replay(self, candidate: Candidate, steps: int) -> ReplayResult | None:
        random = np.random.default_rng([self._seed, 2])  # All candidates are offered the same rows.
        return replay(self._rows, self._fitted.with_scores(candidate), self._floor, steps, random)


def _clearest_change(results: Sequence[Result]) -> drift.Change:
    return max((result.change for result in results), key=lambda change: change.errors)


def _without_false_intervals(result: Result) -> Result:
    """Whatever keeps a log from telling also keeps its intervals from covering."""
    if result.verdict.outcome != verdicts.CANNOT_TELL:
        return result
    bare = {name: each.without_intervals() for name, each in result.estimates.items()}
    return replace(result, estimates=bare)


def _confirmed(result: Result, check: Result, doubted: Sequence[Leak]) -> Result:
    """A verdict stands only if `check`, made without the doubted columns, gives it too."""
    outcome = result.verdict.outcome
    if result.over_best_arm and result.over_best_arm.outcome == verdicts.BETTER:
        result = replace(result, over_best_arm=check.over_best_arm)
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
