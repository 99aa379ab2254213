"""The regression that all arms share, fitted on folds: as a policy, and as the reward model."""

import functools
from collections.abc import Hashable

import numpy as np

from rl_train.bandit_model import positions, shared, shared_fit
from rl_train.bandit_model.ridge import Settings
from rl_train.bandit_model.shared_sums import SharedSums
from rl_train.logged.rows import Rows

_AUTO = Settings()


def no_sums(rows: Rows) -> SharedSums:
    assert rows.arm_features is not None
    origin = float(np.median(rows.rewards))
    return SharedSums.zeros(rows.arm_features, rows.features.shape[1] + 1, origin)


def num_inputs(rows: Rows) -> int:
    assert rows.arm_features is not None
    return (rows.features.shape[1] + 1) * (rows.arm_features.shape[1] + 1)


def choose_priors_once(sums: SharedSums, known: dict[Hashable, np.ndarray], key: Hashable) -> None:
    """Finding them takes many solutions, and several candidates meet the same folds."""
    sums.priors = known.get(key, np.zeros(0))
    known[key] = np.array(shared_fit.choose_priors(sums))


class PredictedRewards:
    """Makes rows of [rows, arms] on demand, each from the other folds. The whole might not fit."""

    def __init__(self, rows: Rows, folds: list[np.ndarray]) -> None:
        self._rows, self._fold_of = rows, np.empty(len(rows), np.intp)
        self._bounds = rows.rewards.min(), rows.rewards.max()
        sums = [no_sums(rows) for _ in folds]
        for number, fold in enumerate(folds):
            self._fold_of[fold], own = number, rows[fold]
            inputs = _AUTO.inputs(own.features)
            sums[number].add(inputs, own.arms, own.rewards, np.ones(len(own)), own.positions)
        self._models = []
        for number in range(len(folds)):
            others = functools.reduce(SharedSums.__add__, sums[:number] + sums[number + 1 :])
            fit = shared.solved(_AUTO, others)
            slopes = fit.weights.reshape(rows.features.shape[1] + 1, -1) @ fit.sums.arm_inputs.T
            slopes[-1] += fit.own + fit.level
            effects = positions.padded(fit.position_effects, positions.MAX_EFFECTS)
            self._models.append((slopes, effects))

    def __getitem__(self, indexes: np.ndarray, /) -> np.ndarray:
        predicted = np.empty((len(indexes), self._rows.num_arms))
        for number in np.unique(folds := self._fold_of[indexes]):
            (slopes, effects), own = self._models[number], self._rows[indexes[folds == number]]
            expected = _AUTO.inputs(own.features) @ slopes
            if own.positions is not None:
                expected += effects.take(own.positions, mode="clip")[:, None]
            predicted[folds == number] = expected
        return predicted.clip(*self._bounds, out=predicted)
