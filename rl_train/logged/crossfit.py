"""Policies, a reward model and propensities for each row, fitted on the other folds' rows."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import RidgeCV

from rl_train.linear_model import probabilities
from rl_train.linear_model.ridge import LinearPolicy, Settings, Sums
from rl_train.logged import confounders
from rl_train.logged.candidates import UNIFORM, Candidate
from rl_train.logged.estimators import Terms
from rl_train.logged.log import Rows

NUM_FOLDS = 5
MIN_ESTIMATED_PROPENSITY = 1e-4

_NUISANCE_ROWS = 50_000  # More would add time, and next to no accuracy.
_INSTABILITY_ROWS = 10_000
_PENALTIES = np.logspace(-1, 6, 8)
_STRENGTHS = (1e-6, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0)
_CHUNK_CELLS = 2**17  # Scoring is fastest when a chunk stays in the processor's cache.


def split(num_rows: int, random: np.random.Generator) -> list[np.ndarray]:
    """Each fold's rows, in random order."""
    return np.array_split(random.permutation(num_rows), NUM_FOLDS)


class CrossFit:
    def __init__(
        self, rows: Rows, folds: list[np.ndarray], floor: float, predicted: np.ndarray | None = None
    ) -> None:
        """`predicted` is the reward model's [rows, arms], if not that of `predict_rewards`."""
        self._rows, self._folds, self._floor = rows, folds, floor
        self._num_arms = rows.allowed.shape[1]
        self._predicted = predict_rewards(rows, folds) if predicted is None else predicted
        self._residuals = rows.rewards - self._predicted[np.arange(len(rows)), rows.arms]
        # A sweep of alpha or of the prior needs the sums only once.
        self._fold_sums = functools.lru_cache(maxsize=1)(self._sum_folds)

    def terms(self, candidate: Candidate) -> Terms:
        """Each fold evaluates the policy fitted on all the others."""
        rows, residuals = self._rows, self._residuals
        weights, direct = np.empty(len(rows)), np.empty(len(rows))
        disagreements = []
        for number, fold in enumerate(self._folds):
            others = [other for other in range(NUM_FOLDS) if other != number]
            weights[fold], direct[fold] = self._terms(self.policy(candidate, others), fold)
            sample = fold[:_INSTABILITY_ROWS]
            first, second = (
                self._terms(self.policy(candidate, half), sample)[0]
                for half in (others[::2], others[1::2])
            )
            disagreements.append((first - second) * residuals[sample])
        instability = float(np.mean(np.concatenate(disagreements) ** 2) / 2)
        return Terms(weights, rows.rewards, direct, residuals, instability)

    def forward_terms(self, candidate: Candidate) -> Terms:
        """Each fold but the first evaluates the policy fitted on the folds before it.

        An arm that is lucky over the whole log is picked for every fold of `terms`, and then looks
        good in each. Here no two folds vouch for each other, so the errors form a martingale.
        """
        terms = [
            self._terms(self.policy(candidate, range(number)), self._folds[number])
            for number in range(1, NUM_FOLDS)
        ]
        weights, direct = np.concatenate(terms, axis=1)
        indexes = np.concatenate(self._folds[1:])
        return Terms(weights, self._rows.rewards[indexes], direct, self._residuals[indexes])

    def policy(self, candidate: Candidate, folds: Sequence[int]) -> LinearPolicy | None:
        """Fitted on these folds. None stands for the uniform policy."""
        if candidate.agent == UNIFORM:
            return None
        settings = candidate.settings
        sums = self._fold_sums(Settings(intercept=settings.intercept, half_life=settings.half_life))
        total = functools.reduce(Sums.__add__, (sums[fold] for fold in folds))
        return LinearPolicy(candidate.agent, settings, total)

    def _sum_folds(self, settings: Settings) -> list[Sums]:
        width = self._rows.features.shape[1] + settings.intercept
        found = [Sums.zeros(self._num_arms, width) for _ in self._folds]
        for sums, fold in zip(found, self._folds, strict=True):
            rows, ages = self._rows[fold], len(self._rows) - 1 - fold
            sums.add(settings.inputs(rows.features), rows.arms, rows.rewards, settings.decay**ages)
        return found

    def _terms(
        self, policy: LinearPolicy | None, indexes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's importance weight, and the reward that the model expects of the policy."""
        size = max(16, _CHUNK_CELLS // (self._num_arms * max(48, self._rows.features.shape[1])))
        weights, direct = [], []
        for start in range(0, len(indexes), size):
            chunk = indexes[start : start + size]
            rows = self._rows[chunk]
            if policy is None:
                chances = probabilities.uniform(rows.allowed)
            else:
                inputs = policy.settings.inputs(rows.features)
                chances = policy.probabilities(inputs, rows.allowed, self._floor)
            weights.append(chances[np.arange(len(rows)), rows.arms] / rows.propensities)
            direct.append(np.einsum("ba,ba->b", chances, self._predicted[chunk]))
        return np.concatenate(weights), np.concatenate(direct)


def predict_rewards(rows: Rows, folds: list[np.ndarray]) -> np.ndarray:
    """[rows, arms], by a ridge regression for each arm that picks its own penalty."""
    num_arms = rows.allowed.shape[1]
    predicted = np.empty((len(rows), num_arms))
    for fold, training in zip(folds, _complements(folds), strict=True):
        arms, rewards = rows.arms[training], rows.rewards[training]
        slopes = np.zeros((rows.features.shape[1], num_arms))
        levels = np.full(num_arms, rewards.mean())
        for arm in range(num_arms):
            own = training[arms == arm][:_NUISANCE_ROWS]
            if len(own) >= 10 and len(slopes):
                ridge = RidgeCV(_PENALTIES).fit(rows.features[own], rows.rewards[own])
                slopes[:, arm], levels[arm] = ridge.coef_, ridge.intercept_
            elif len(own) >= 10:
                levels[arm] = rows.rewards[own].mean()
        expected = rows.features[fold] @ slopes + levels
        predicted[fold] = expected.clip(rewards.min(), rewards.max())
    return predicted


def estimate_nuisances(
    rows: Rows, folds: list[np.ndarray], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For a log without propensities: those [rows], and the reward model's [rows, arms]."""
    found = confounders.find(rows, random)
    rows = replace(rows, features=found.features)
    predicted = _predict_confounded_rewards(rows, folds)
    residuals = rows.rewards - predicted[np.arange(len(rows)), rows.arms]
    predicted += found.local_means(residuals)[:, None]
    return estimate_propensities(rows, folds), predicted


def _predict_confounded_rewards(rows: Rows, folds: list[np.ndarray]) -> np.ndarray:
    """[rows, arms], by one regression for all arms and then one for each arm's departure from it.

    A penalty then shrinks the arms towards each other. In `predict_rewards` it shrinks each towards
    its own mean, which holds the very bias of the logger that is to be removed.
    """
    shared = np.zeros(len(rows))
    if rows.features.shape[1]:
        for fold, training in zip(folds, _complements(folds), strict=True):
            own = training[:_NUISANCE_ROWS]
            ridge = RidgeCV(_PENALTIES).fit(rows.features[own], rows.rewards[own])
            shared[fold] = ridge.predict(rows.features[fold])
    bounds = rows.rewards.min(), rows.rewards.max()
    shared = shared.clip(*bounds)
    departures = predict_rewards(replace(rows, rewards=rows.rewards - shared), folds)
    return (shared[:, None] + departures).clip(*bounds)


def estimate_propensities(rows: Rows, folds: list[np.ndarray]) -> np.ndarray:
    """By multinomial logistic regression, with the penalty that best predicts the first fold."""
    trainings = [training[:_NUISANCE_ROWS] for training in _complements(folds)]
    fitting, checking = rows[trainings[0]], rows[folds[0][:_NUISANCE_ROWS]]
    best, best_score = 0.0, -np.inf
    for strength in _STRENGTHS:
        score = np.log(_logistic(fitting, checking, strength)).mean()
        if score > best_score:
            best, best_score = strength, score
        elif strength >= 0.1:  # Past the peak, and the weaker penalties are the slow ones.
            break
    estimated = np.empty(len(rows))
    for fold, training in zip(folds, trainings, strict=True):
        estimated[fold] = _logistic(rows[training], rows[fold], best)
    # An arm that was played though it seemed impossible is likelier to be the model's mistake.
    return np.maximum(estimated, 2 / (rows.allowed.sum(axis=1) * np.sqrt(len(rows))))


def _logistic(training: Rows, rows: Rows, strength: float) -> np.ndarray:
    """The chance of each row's own arm."""
    counts = np.bincount(training.arms, minlength=rows.allowed.shape[1])
    chances = np.tile(counts / counts.sum(), (len(rows), 1))
    if rows.features.shape[1] and np.count_nonzero(counts) > 1:
        model = confounders.logistic(training.features, training.arms, strength)
        chances[:, model.classes_] = model.predict_proba(rows.features)
    chances = np.maximum(chances, MIN_ESTIMATED_PROPENSITY) * rows.allowed
    return chances[np.arange(len(rows)), rows.arms] / chances.sum(axis=1)


def _complements(folds: list[np.ndarray]) -> list[np.ndarray]:
    return [np.concatenate(folds[:number] + folds[number + 1 :]) for number in range(len(folds))]
