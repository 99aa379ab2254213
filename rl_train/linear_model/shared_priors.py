"""The prior of the regression that all arms share, for NumPy and TensorFlow alike."""

from typing import NamedTuple

import numpy as np

EXPECTED_SHARE = 0.02
"""Until rows say more, each group of weights is taken to explain this share of the noise."""

MAX_ROUNDS, TOLERANCE = 12, 0.1
"""Of the search for the likeliest prior weights. The tolerance is on their logarithms."""


class Priors(NamedTuple):
    """The prior weight of each group of the regression's weights."""

    interaction: float
    context: float
    arm: float
    intercept: float
    own: float


def groups(context: int, arm: int) -> np.ndarray:
    """Each input's place in `Priors`, for the products of vectors of these lengths."""
    found = np.zeros((context, arm), int)
    found[:, -1] += 1
    found[-1] += 2
    return found.ravel()
