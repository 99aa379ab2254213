"""The rule behind `alpha='auto'` and `prior_weight='auto'`, for NumPy and TensorFlow alike.

Rewards are taken to be r = level + xᵀθ + noise, with θ drawn from N(0, noise² / prior_weight).
The three unknowns are those that make the rewards seen most likely (the evidence of MacKay, 1992,
with the level integrated out). So none depends on the rewards' units or offset, and all follow from
additive sums. With the targets t = (r, 1) and A = prior_weight * I + Σ w x xᵀ, they are

    totals     Σ w t tᵀ                               [2, 2]
    residuals  totals - (Σ w x tᵀ)ᵀ A⁻¹ (Σ w x tᵀ)     [2, 2] for each prior weight
    volume     log det (A / prior_weight)             one number for each prior weight

`xp` is `numpy` or `tf.experimental.numpy`, and `Array` is its float64 array.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

Auto = Literal["auto"]
Array = Any

PRIOR_WEIGHTS = 4.0 ** np.arange(-1, 7)
"""What 'auto' chooses from. An online agent keeps a regression for each."""

ALPHAS = {"LinUCB": 0.8, "LinTS": 0.4, "Trees": 0.8}
"""What 'auto' explores with, in standard deviations of the noise."""

_PRIOR_SPREAD = 2.0  # Of log(prior_weight) round 0. It settles the choice while rows are few.
_EQUAL = 1e-10  # Rewards that vary by less, as a share of their squares, differ by rounding.
_ENOUGH_ROWS = 50.0
_MOST_TRIES = 100.0


class Tuning(NamedTuple):
    choice: Array
    """The place of the best prior weight."""
    level: Array
    noise: Array
    """Its standard deviation. While all rewards are equal it is 1, and any would act the same."""
    varied: Array
    """Whether two rewards have differed."""

    def centred(self, weights: Array, unit_weights: Array, xp: Any = np) -> Array:
        """θ for the rewards less the level, from A⁻¹ Σ w r x and A⁻¹ Σ w x."""
        return xp.where(self.varied, weights - self.level * unit_weights, 0.0)


def prior_weights(setting: float | Auto) -> np.ndarray:
    return PRIOR_WEIGHTS if setting == "auto" else np.array([setting])


def have_varied(totals: Array, xp: Any = np) -> Array:
    mean = totals[0, 1] / xp.maximum(totals[1, 1], 1e-300)
    return totals[0, 0] - mean * totals[0, 1] > _EQUAL * totals[0, 0] + 1e-280


def tune(
    priors: np.ndarray, totals: Array, residuals: Array, volumes: Array, xp: Any = np
) -> Tuning:
    """`residuals` are [priors, 2, 2] and `volumes` [priors], summed over all regressions."""
    squares, rows = totals[0, 0], totals[1, 1]
    mean = totals[0, 1] / xp.maximum(rows, 1e-300)
    varied = have_varied(totals, xp)
    # The floors are the sums' own rounding errors.
    precisions = xp.maximum(residuals[:, 1, 1], 1e-15 * rows + 1e-300)
    levels = residuals[:, 0, 1] / precisions
    errors = residuals[:, 0, 0] - levels * residuals[:, 0, 1]
    errors = xp.maximum(errors, 1e-15 * squares + 1e-300)
    freedom = xp.maximum(rows - 1, 1.0)
    deviances = freedom * xp.log(errors) + volumes + xp.log(precisions)
    choice = xp.argmin(xp.where(varied, deviances, 0.0) + (np.log(priors) / _PRIOR_SPREAD) ** 2)
    level = xp.where(varied, xp.take(levels, choice), mean)
    noise = xp.where(varied, xp.sqrt(xp.take(errors, choice) / freedom), 1.0)
    return Tuning(choice, level, noise, varied)


def evidence_terms(
    gram: np.ndarray, moments: np.ndarray, totals: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`tune`'s residuals and volumes, for a stack of regressions that share the level and noise.

    `gram` is [n, width, width], and `moments`, Σ w x tᵀ, is [n, width, 2].
    """
    residuals, volumes = [], []
    for prior in priors:
        lower = factor(gram, prior)
        projected = np.linalg.solve(lower, moments)
        residuals.append(totals - np.einsum("nwi,nwj->ij", projected, projected))
        volumes.append(np.log(np.einsum("nii->ni", lower) ** 2 / prior).sum())
    return np.array(residuals), np.array(volumes)


def factor(gram: np.ndarray, prior_weight: float) -> np.ndarray:
    """The Cholesky factor of each A."""
    matrix = gram.copy()
    diagonal = np.einsum("...ii->...i", matrix)
    # The relative term is the sums' own rounding error, as in `agents/ridge.py`.
    diagonal[:] = diagonal * (1 + 1e-14) + prior_weight
    return np.linalg.cholesky(matrix)


def widening(totals: Array, noise: Array, xp: Any = np) -> Array:
    """How much wider than its regression says each arm is explored, from `totals` [arms, 2, 2].

    The noise is measured mostly on the arms in favour, and is taken to be Gaussian. An arm that
    was dropped after a few rows may hide a rare, large reward, or have been unlucky.
    """
    return _neglect(totals[:, 1, 1], xp) * _patience(totals, noise, xp)


def _neglect(rows: Array, xp: Any) -> Array:
    """A little for less than an even share of the rows, and a great deal for next to none."""
    total, arms = xp.sum(rows), rows.shape[0]
    even_share = total / arms / (rows + 1)
    least = xp.minimum(1.5 * xp.sqrt(total) / arms, _ENOUGH_ROWS) / (rows + 1)
    return xp.maximum(even_share, 1.0) ** 0.2 * xp.maximum(least, 1.0) ** 4


def _patience(totals: Array, noise: Array, xp: Any) -> Array:
    """For an arm whose rewards have hardly varied, until it has had enough tries.

    If one arm in K is right, an arm pays nothing in K tries with a chance of 37%, and in 3K with
    5%. A Gaussian model takes such a run for proof that the arm is bad everywhere. The tries due
    fall as the arm's rewards scatter, so one success or a few noisy rows end the wait.
    """
    squares, sums, rows = totals[:, 0, 0], totals[:, 0, 1], totals[:, 1, 1]
    scatter = xp.maximum(squares - sums * (sums / xp.maximum(rows, 1e-300)), 0.0) / noise**2
    scatter = xp.where(have_varied(xp.sum(totals, axis=0), xp), scatter, 0.0)
    arms = rows.shape[0]
    tries = xp.minimum(2 * xp.sum(rows) / arms, min(3.0 * arms, _MOST_TRIES))
    return xp.maximum(tries / (1 + 0.3 * scatter) / (rows + 1), 1.0)


def ranks(bounds: Array, level: Array, noise: Array, xp: Any = np) -> Array:
    """Upper bounds without their last digits, so that arms that tie do so in any units."""
    return xp.floor((bounds - level) / noise * 2.0**24 + 0.5)
