"""The chance that each arm is played. All arrays are [B, arms], and `allowed` is boolean."""

import functools
import math

import numpy as np

DEFAULT_FLOOR = 0.02
SHORTLIST = 200
"""LinTS draws among this many arms at most, since its quadrature costs far more than a score."""

_REACH = 4.5  # standard deviations; the chance beyond is 3e-6
_STEPS = np.linspace(0, 1, 48)
_TABLE_REACH, _TABLE_DENSITY = 8, 2048


def uniform(allowed: np.ndarray) -> np.ndarray:
    return allowed / allowed.sum(axis=1, keepdims=True)


def greedy(scores: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The first allowed arm wins a tie."""
    best = np.where(allowed, scores, -np.inf).argmax(axis=1)
    return (np.arange(scores.shape[1]) == best[:, None]).astype(float)


def thompson(means: np.ndarray, deviations: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    if means.shape[1] <= SHORTLIST:
        return _highest(means, deviations, allowed)
    hopes = np.where(allowed, means + 2 * deviations, -np.inf)
    best = np.arange(len(means))[:, None], hopes.argpartition(-SHORTLIST)[:, -SHORTLIST:]
    chances = np.zeros(means.shape)
    chances[best] = _highest(means[best], deviations[best], allowed[best])
    return chances


def _highest(means: np.ndarray, deviations: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The chance that each of independent normal scores is the highest, by quadrature.

    The highest score has the distribution function G = Π Fₐ, and of each rise in G an arm's share
    is d log Fₐ / d log G. The highest score is above `low`, the best of the arms' lower ends, so
    each arm's Fₐ reaches 1 within a few of its own deviations from there. A grid whose cells grow
    from `low` therefore resolves narrow and wide arms alike.
    """
    deviations = np.maximum(deviations, 1e-12 * np.abs(means) + 1e-100)
    means = np.where(allowed, means, -np.inf)
    means = means - (means - _REACH * deviations).max(axis=1, keepdims=True)  # `low` is now 0
    tops = means + _REACH * deviations
    unit = 4 * np.where(tops > 0, deviations, np.inf).min(axis=1, keepdims=True)
    grid = unit * np.expm1(_STEPS * np.log1p(tops.max(axis=1, keepdims=True) / unit))

    places = grid[:, None, :] - means[:, :, None]
    places *= (_TABLE_DENSITY / deviations)[:, :, None]
    places += _TABLE_REACH * _TABLE_DENSITY + 0.5
    np.minimum(places, 2 * _TABLE_REACH * _TABLE_DENSITY, out=places)
    log_each = _log_normal_table().take(places.astype(np.intp), mode="clip")
    log_all = log_each.sum(axis=1)
    all_below = np.exp(log_all)
    slopes = (all_below[:, 1:] - all_below[:, :-1]) / (log_all[:, 1:] - log_all[:, :-1] + 1e-300)
    chances = ((log_each[:, :, 1:] - log_each[:, :, :-1]) @ slopes[:, :, None])[:, :, 0]
    return chances / chances.sum(axis=1, keepdims=True)


@functools.cache
def _log_normal_table() -> np.ndarray:
    """log Φ at even steps, since NumPy has no error function."""
    points = np.linspace(-_TABLE_REACH, _TABLE_REACH, 2 * _TABLE_REACH * _TABLE_DENSITY + 1)
    return np.log([math.erfc(-point / math.sqrt(2)) / 2 for point in points.tolist()])
