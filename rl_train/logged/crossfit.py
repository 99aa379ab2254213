"""Judges each fold's rows by a policy that was fitted on the other folds."""

from collections.abc import Iterator, Sequence

import numpy as np

from rl_train.logged.estimators import Terms
from rl_train.logged.nuisances import Predictions, reward_model
from rl_train.logged.policies import Candidate, Folds, TargetPolicy
from rl_train.logged.rows import Rows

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
        self._rows, self._folds, self._floor = rows, Folds(rows, folds), floor
        self._predicted = reward_model(rows, folds) if predicted is None else predicted
        self._expected = np.empty(len(rows))
        for chunk in self._chunks(np.arange(len(rows))):
            self._expected[chunk] = self._predicted[chunk][np.arange(len(chunk)), rows.arms[chunk]]
        self._residuals = rows.rewards - self._expected

    def terms(self, candidate: Candidate) -> Terms:
        """Each fold evaluates the policy fitted on all the others."""
        rows = self._rows
        weights, direct, plays = np.empty(len(rows)), np.empty(len(rows)), np.zeros(rows.num_arms)
        squares = count = 0.0
        for number, fold in enumerate(self._folds.indexes):
            others = [other for other in range(NUM_FOLDS) if other != number]
            weights[fold], direct[fold], own = self._terms(self.policy(candidate, others), fold)
            plays += own
            count += len(sample := fold[:_INSTABILITY_ROWS])
            if candidate.learns:
                squares += self._disagreement(candidate, others, sample)
        figures = (self._residuals, squares / count / 2, rows.clusters, plays / len(rows))
        return Terms(
            weights, rows.rewards, direct if candidate.knows_all_chances else None, *figures
        )

    def forward_terms(self, candidate: Candidate) -> Terms:
        """Each fold but the first evaluates the policy fitted on the folds before it.

        An arm that is lucky over the whole log is picked for every fold of `terms`, and then looks
        good in each. Here no two folds vouch for each other, so the errors form a martingale.
        """
        terms = [
            self._terms(self.policy(candidate, range(number)), self._folds.indexes[number])[:2]
            for number in range(1, NUM_FOLDS)
        ]
        weights, direct = np.concatenate(terms, axis=1)
        indexes = np.concatenate(self._folds.indexes[1:])
        rewards, clusters = self._rows.rewards[indexes], self._rows.clusters_of(indexes)
        return Terms(weights, rewards, direct, self._residuals[indexes], clusters=clusters)

    def policy(self, candidate: Candidate, folds: Sequence[int]) -> TargetPolicy:
        return candidate.fit(self._folds, folds, self._floor)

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
