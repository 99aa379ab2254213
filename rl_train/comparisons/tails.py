"""What a mean of heavy-tailed rewards is likely to have missed.

Where a few large orders hold much of the revenue, most logs lack the largest, and then have both
too low a mean and too small a variance. So a Pareto tail is fitted to the largest rewards, by
Hill's estimator, and an interval is widened by what that tail holds beyond the rows that were seen.
For clicks this is 0, and for light tails next to nothing.
"""

import math

import numpy as np

_MIN_SIZES = 5
_HEAVIEST = 0.9  # At 1 a tail has no mean.


def allowance(rewards: np.ndarray, factors: np.ndarray) -> float:
    """For the mean of `factors` × `rewards`. Rows that add and rows that subtract may differ."""
    sizes, total = np.abs(rewards - np.median(rewards)), 0.0
    for side in (factors > 0, factors < 0):
        # Rows with the tiniest factors say little of the tail that counts.
        shares = np.abs(factors[side & (sizes > 0)])
        own = sizes[side & (sizes > 0)][shares >= 0.2 * shares.mean()] if shares.size else shares
        if len(own) >= 2 * _MIN_SIZES:
            total += _beyond(own) * float(shares @ shares / shares.sum())
    return total / len(rewards)


def _beyond(sizes: np.ndarray) -> float:
    count = max(_MIN_SIZES, int(min(len(sizes) / 5, 3 * math.sqrt(len(sizes)))))
    threshold, *largest = np.sort(np.partition(sizes, -count - 1)[-count - 1 :]).tolist()
    index = min(float(np.log(np.divide(largest, threshold)).mean()), _HEAVIEST)
    # The largest that such a tail usually has. A few tiers of prices only look like one.
    typical = min(threshold * count**index, 3 * largest[-1])
    return typical * index / (1 - index)
