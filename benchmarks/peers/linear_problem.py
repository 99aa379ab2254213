"""The stationary linear problem in NumPy, for the bandit peers."""

import numpy as np

BATCH, FEATURES, ARMS = 8, 15, 5
ALPHA = 0.1
WEIGHTS = np.arange(ARMS)[:, None] + np.arange(FEATURES)


def batches(seed):
    """Contexts [8, 15] and every arm's rewards [8, 5], drawn in blocks so that they cost little."""
    random = np.random.default_rng(seed)
    while True:
        contexts = random.integers(-10, 10, (256, BATCH, FEATURES))
        yield from zip(contexts, random.normal(contexts @ WEIGHTS.T, 0.01), strict=True)
