"""A candidate on a log with wide columns, whose scores it must learn from its own rows alone."""

from collections.abc import Sequence

import numpy as np

from rl_train.logged.nuisances import reward_model
from rl_train.logged.policies import Candidate, Folds, LearningPolicy, TargetPolicy
from rl_train.logged.rows import Rows
from rl_train.logged.scores import Scorer, filled

_BATCH_SHARE, _LEAST_BATCH = 0.5, 100  # of a replay's rows, after which the scores are learnt anew


class Scored(Candidate):
    def __init__(self, candidate: Candidate, scorer: Scorer) -> None:
        self._candidate, self._scorer = candidate, scorer
        self._decay = getattr(getattr(candidate, "settings", None), "decay", 1.0)

    @property
    def name(self) -> str:
        return self._candidate.name

    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> TargetPolicy:
        training = np.concatenate([folds.indexes[number] for number in numbers])
        scores = self._scorer.scores(training, self._decay)
        own = Folds(filled(folds.rows, scores), folds.indexes)
        return _Policy(self._candidate.fit(own, numbers, floor), scores)

    def learner(self, rows: Rows, floor: float) -> LearningPolicy | None:
        learner = self._candidate.learner(rows, floor)
        return learner and _Learner(learner, rows, self._scorer, self._decay)


class ScoredRewards:
    """The reward model's predictions, each from scores and a fit that never saw the row's fold."""

    def __init__(self, rows: Rows, folds: list[np.ndarray], scorer: Scorer) -> None:
        self._fold_of, self._num_arms = np.empty(len(rows), np.intp), rows.num_arms
        self._models = []
        for number, fold in enumerate(folds):
            self._fold_of[fold] = number
            others = np.concatenate(folds[:number] + folds[number + 1 :])
            self._models.append(reward_model(filled(rows, scorer.scores(others)), [fold, others]))

    def __getitem__(self, indexes: np.ndarray, /) -> np.ndarray:
        predicted = np.empty((len(indexes), self._num_arms))
        for number in np.unique(folds := self._fold_of[indexes]):
            predicted[folds == number] = self._models[number][indexes[folds == number]]
        return predicted


class _Policy:
    def __init__(self, policy: TargetPolicy, scores: list[np.ndarray]) -> None:
        self._policy, self._scores = policy, scores

    def chances(self, rows: Rows) -> np.ndarray:
        return self._policy.chances(filled(rows, self._scores))


class _Learner(_Policy):
    """A row is learnt with the scores that it had when it was played."""

    def __init__(self, learner: LearningPolicy, rows: Rows, scorer: Scorer, decay: float) -> None:
        assert rows.terms is not None
        super().__init__(learner, scorer.scores(np.zeros(0, np.intp)))
        self._learner, self._scorer, self._decay = learner, scorer, decay
        self._numbers, self._kept, self._due = rows.terms.numbers, list[int](), _LEAST_BATCH

    def learn(self, row: Rows) -> None:
        assert row.terms is not None
        self._learner.learn(filled(row, self._scores))
        self._kept.append(int(self._numbers.searchsorted(row.terms.numbers[0])))
        if len(self._kept) >= self._due:
            self._scores = self._scorer.scores(np.array(self._kept), self._decay)
            self._due += max(int(_BATCH_SHARE * self._due), _LEAST_BATCH)
