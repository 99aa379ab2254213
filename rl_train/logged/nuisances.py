"""The reward model and estimated propensities of each row, fitted on the other folds' rows."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from sklearn.linear_model import RidgeCV

from rl_train.logged import confounders, rankings, shared_model
from rl_train.logged.rows import Rows
from rl_train.runtime import memory

MIN_ESTIMATED_PROPENSITY = 1e-4

_NUISANCE_ROWS = 50_000  # More would add time, and next to no accuracy.
_PENALTIES = np.logspace(-1, 6, 8)
_STRENGTHS = (1e-6, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0)


class Predictions(Protocol):
    """An array [rows, arms] of expected rewards, or whatever makes a few of its rows on demand."""

    def __getitem__(self, indexes: np.ndarray, /) -> np.ndarray: ...


def reward_model(rows: Rows, folds: list[np.ndarray]) -> Predictions:
    """From the rows and each fold's indexes. No row's prediction uses its own fold's rewards."""
    if rows.arm_features is not None:
        return shared_model.PredictedRewards(rows, folds)
    return predict_rewards(replace(rows, features=rankings.as_features(rows)), folds)


def predict_rewards(rows: Rows, folds: list[np.ndarray]) -> np.ndarray:
    """[rows, arms], by a ridge regression for each arm that picks its own penalty."""
    _require_memory(rows)
    num_arms = rows.num_arms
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
    _require_memory(rows)
    found = confounders.find(replace(rows, features=rankings.as_features(rows)), random)
    rows = replace(rows, features=found.features)
    predicted = _predict_confounded_rewards(rows, folds)
    residuals = rows.rewards - predicted[np.arange(len(rows)), rows.arms]
    predicted += found.local_means(residuals)[:, None]
    # Rows that have propensities, such as a server's, are another logger's.
    own = [fold[np.isnan(rows.propensities[fold])] for fold in folds]
    return estimate_propensities(rows, own if all(map(len, own)) else folds), predicted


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
    estimated = np.full(len(rows), np.nan)
    for fold, training in zip(folds, trainings, strict=True):
        estimated[fold] = _logistic(rows[training], rows[fold], best)
    # An arm that was played though it seemed impossible is likelier to be the model's mistake.
    return np.maximum(estimated, 2 / (rows.allowed.sum(axis=1) * np.sqrt(sum(map(len, folds)))))


def _logistic(training: Rows, rows: Rows, strength: float) -> np.ndarray:
    """The chance of each row's own arm."""
    counts = np.bincount(training.arms, minlength=rows.num_arms)
    chances = np.tile(counts / counts.sum(), (len(rows), 1))
    if rows.features.shape[1] and np.count_nonzero(counts) > 1:
        model = confounders.logistic(training.features, training.arms, strength)
        chances[:, model.classes_] = model.predict_proba(rows.features)
    chances = np.maximum(chances, MIN_ESTIMATED_PROPENSITY) * rows.allowed
    return chances[np.arange(len(rows)), rows.arms] / chances.sum(axis=1)


def _require_memory(rows: Rows) -> None:
    what = f"Evaluating {len(rows):,} rows of {rows.num_arms:,} arms"
    memory.require(17 * len(rows) * rows.num_arms, what, "Use fewer rows.")


def _complements(folds: list[np.ndarray]) -> list[np.ndarray]:
    return [np.concatenate(folds[:number] + folds[number + 1 :]) for number in range(len(folds))]
