"""Judges each row by a policy that was fitted on other rows: the other folds, or earlier rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rl_train.bandit_model.experience import RewardRange
from rl_train.logged.estimators import Terms
from rl_train.logged.nuisances import Predictions, reward_model
from rl_train.logged.policies import Candidate, Folds, TargetPolicy
from rl_train.logged.rows import Rows
from rl_train.logged.scored_policies import Scored, ScoredRewards
from rl_train.logged.scores import Scorer

NUM_FOLDS = 5

_INSTABILITY_ROWS = 10_000
_CHUNK_CELLS = 2**17  # Scoring is fastest when a chunk stays in the processor's cache.


def split(
    num_rows: int, random: np.random.Generator, clusters: np.ndarray | None = None
) -> list[np.ndarray]:
    """Each fold's rows, in random order. A cluster's rows lie together, in one fold."""
    if clusters is None:
        return np.array_split(random.permutation(num_rows), NUM_FOLDS)
    distinct, numbers = np.unique(clusters, return_inverse=True)
    ranks = np.argsort(random.permutation(len(distinct)))[numbers]
    order = np.argsort(ranks, kind="stable")
    firsts = [each[0] for each in np.array_split(np.arange(len(distinct)), NUM_FOLDS)]
    return np.split(order, np.searchsorted(ranks[order], firsts[1:]))


class CrossFit:
    def __init__(
        self,
        rows: Rows,
        folds: list[np.ndarray],
        floor: float,
        predicted: Predictions | None = None,
    ) -> None:
        """`predicted` is the reward model's, if not that of `reward_model`."""
        (extremes := RewardRange()).include(rows.rewards)
        self.learnt = replace(rows, rewards=rows.rewards.clip(*extremes.limits()))
        self._rows, self.folds, self._floor = rows, Folds(self.learnt, folds), floor
        self._scorer = rows.terms and Scorer(self.learnt)
        if self._scorer and predicted is None:
            predicted = ScoredRewards(self.learnt, folds, self._scorer)
        self._predicted = reward_model(self.learnt, folds) if predicted is None else predicted
        self._expected = np.empty(len(rows))
        for chunk in self._chunks(np.arange(len(rows))):
            self._expected[chunk] = self._predicted[chunk][np.arange(len(chunk)), rows.arms[chunk]]
        self._residuals = rows.rewards - self._expected

    def terms(self, candidate: Candidate, start: int = 0) -> Terms:
        """Of the rows from `start` on. Each fold evaluates the policy fitted on all the others."""
        rows, judged = self._rows, slice(start, None)
        weights, direct, plays = np.empty(len(rows)), np.empty(len(rows)), np.zeros(rows.num_arms)
        squares = count = 0.0
        for number, whole in enumerate(self.folds.indexes):
            if not (fold := whole[whole >= start]).size:
                continue
            others = [other for other in range(NUM_FOLDS) if other != number]
            weights[fold], direct[fold], own = self._terms(self.policy(candidate, others), fold)
            plays += own
            count += len(sample := fold[:_INSTABILITY_ROWS])
            if candidate.learns:
                squares += self._disagreement(candidate, others, sample)
        return Terms(
            weights[judged],
            rows.rewards[judged],
            direct[judged] if candidate.knows_all_chances else None,
            self._residuals[judged],
            squares / count / 2,
            rows.clusters_of(judged),
            plays / (len(rows) - start),
        )

    def in_order(self, start: int) -> Folds:
        """Folds for `forward_gains`: the rows from `start` on in five, after all before."""
        cuts = np.linspace(start, len(self._rows), NUM_FOLDS + 1)[1:-1].astype(int)
        return Folds(self.learnt, np.split(np.arange(len(self._rows)), cuts))

    def forward_gains(self, candidate: Candidate, folds: Folds) -> np.ndarray:
        """Each fold but the first evaluates the policy fitted on the folds before it.

        An arm that is lucky over the whole log is picked for every fold of `terms`, and then looks
        good in each. Here no two folds vouch for each other, so the errors form a martingale. Later
        folds count for more: their policies are nearer to the final one, and their rows to today's.
        """
        gains = []
        for number, fold in enumerate(folds.indexes[1:], 1):
            policy = self.with_scores(candidate).fit(folds, range(number), self._floor)
            weights, direct, _ = self._terms(policy, fold)
            known = direct if candidate.knows_all_chances else None
            terms = Terms(weights, self._rows.rewards[fold], known, self._residuals[fold])
            gains.append(terms.gains * number / (NUM_FOLDS / 2))
        return np.concatenate(gains)

    def final_chances(self, candidate: Candidate, indexes: np.ndarray) -> np.ndarray:
        """[indexes, arms], of the policy that all rows make. They show it, and cannot judge it."""
        policy = self.policy(candidate, range(NUM_FOLDS))
        return np.vstack([policy.chances(self._rows[chunk]) for chunk in self._chunks(indexes)])

    def policy(self, candidate: Candidate, folds: Sequence[int]) -> TargetPolicy:
        return self.with_scores(candidate).fit(self.folds, folds, self._floor)

    def with_scores(self, candidate: Candidate) -> Candidate:
        return Scored(candidate, self._scorer) if self._scorer and candidate.learns else candidate

    def _disagreement(self, candidate: Candidate, folds: list[int], sample: np.ndarray) -> float:
        """The sum of squares by which two policies differ that are each fitted on half of these."""
        first, second = (
            self._terms(self.policy(candidate, half), sample)[0]
            for half in (folds[::2], folds[1::2])
        )
        gaps = (first - second) * self._residuals[sample]
        if (clusters := self._rows.clusters_of(sample)) is not None:
            gaps = np.bincount(clusters, gaps)
        return float(gaps @ gaps)

    def _terms(self, policy: TargetPolicy, indexes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each row's weight, the reward that the model expects there, and each arm's plays."""
        weights, direct, plays = [], [], np.zeros(self._rows.num_arms)
        for chunk in self._chunks(indexes):
            rows = self._rows[chunk]
            chances = policy.chances(rows)
            weights.append(chances[np.arange(len(rows)), rows.arms] / rows.propensities)
            expected = np.einsum("ba,ba->b", chances, self._predicted[chunk])
            # In its blind spot, a policy is taken to do as well as the logger.
            direct.append(np.where(chances.any(axis=1), expected, self._expected[chunk]))
            plays += chances.sum(axis=0)
        return np.concatenate(weights), np.concatenate(direct), plays

    def _chunks(self, indexes: np.ndarray) -> Iterator[np.ndarray]:
        cells = self._rows.num_arms * max(48, self._rows.features.shape[1])
        size = max(16, _CHUNK_CELLS // cells)
        return (indexes[start : start + size] for start in range(0, len(indexes), size))
