"""Completes the sums of models in formats 1 and 2, and of agents that keep no more than those did.

What is missing is how far the rewards scatter. Predictions do not depend on the guesses that are
made here. They only set how much evidence an arm needs, and which rewards are wild.
"""

import numpy as np

from rl_train.bandit_model import tuning
from rl_train.bandit_model.ridge import Settings, Sums
from rl_train.bandit_model.shared_sums import SharedSums


def separate(arrays: dict[str, np.ndarray], settings: Settings) -> Sums:
    gram, moment, counts = arrays["gram"], arrays["moment"], arrays["counts"]
    guessed = {"by_position": np.zeros((len(counts), moment.shape[1] + 2, 0))}
    if "totals" not in arrays and settings.prior_weight != "auto":
        input_sums = gram[:, -1] * settings.intercept
        rows = gram[:, -1, -1] if settings.intercept else counts
        sums = moment[:, -1] * settings.intercept
        projected = np.linalg.solve(tuning.factor(gram, settings.prior_weight), moment[:, :, None])
        explained = np.maximum((projected**2).sum(axis=(1, 2)), sums**2 / np.maximum(rows, 1e-100))
        total = max(rows.sum(), 1e-100)
        mean = sums.sum() / total
        # For clicks that is their variance.
        variance = max(abs(mean * (1 - mean)), explained.sum() / total - mean**2)
        totals = np.stack([explained + rows * variance, sums, sums, rows], axis=1)
        guessed |= {"input_sums": input_sums, "totals": totals.reshape(-1, 2, 2)}
    return Sums(**guessed | arrays)


def shared(arrays: dict[str, np.ndarray]) -> SharedSums:
    sums = SharedSums(**{"arm_squares": np.zeros(0)} | arrays)
    if "arm_squares" not in arrays:
        sums.arm_squares = sums.arm_weights * sums.squares[0, 0] / (sums.weight or 1)
    return sums


def reward_limits(sums: Sums | SharedSums) -> tuple[float, float]:
    """For a model that has not kept its extreme rewards. No earlier one can lie outside these."""
    if isinstance(sums, SharedSums):
        origin, total = float(sums.origin), sums.moment[-1, 0]
        totals = np.array([[sums.squares[0, 0], total], [total, sums.weight]])
    else:
        origin, totals = 0.0, sums.totals.sum(axis=0)
    if not tuning.have_varied(totals):
        return -np.inf, np.inf
    mean = totals[0, 1] / totals[1, 1]
    # A model of few rows has yet to meet its larger rewards.
    reach = np.sqrt((totals[0, 0] - mean * totals[0, 1]) * max(100 / totals[1, 1], 1))
    return origin + mean - reach, origin + mean + reach
