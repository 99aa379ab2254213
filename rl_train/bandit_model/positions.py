"""What a position in a ranking adds to the reward, the same for every arm and context.

Positions count from 0 here, and the first adds nothing. Their indicators are regressed on a model's
inputs just as the reward is. What is left of both then gives the positions' effects, by the theorem
of Frisch, Waugh and Lovell.
"""

import numpy as np
from numpy.typing import ArrayLike

MAX_EFFECTS = 50
"""Later positions share the effect of the last of these."""

_PRIOR_WEIGHT = 1e-3  # It settles only what the rows leave open, as when no arm ever moves.


def targets(rewards: np.ndarray, positions: np.ndarray | None, at_least: int = 1) -> np.ndarray:
    """[rows, targets]: the reward, then an indicator for each position but the first."""
    positions = np.zeros(len(rewards), int) if positions is None else positions
    positions = np.minimum(positions, MAX_EFFECTS - 1)
    found = np.zeros((len(rewards), max(at_least, positions.max(initial=0) + 1)))
    found[np.arange(len(rewards)), positions] = 1
    found[:, 0] = rewards
    return found


def removal(residual_squares: np.ndarray) -> np.ndarray:
    """The blend of the targets that is the reward at the first position: 1, then -effects."""
    matrix = residual_squares[1:, 1:] + _PRIOR_WEIGHT * np.eye(len(residual_squares) - 1)
    return np.append(1.0, -np.linalg.solve(matrix, residual_squares[1:, 0]))


def padded(array: np.ndarray, *shape: int) -> np.ndarray:
    """With zeros after its end on each axis."""
    return np.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])


def spread(array: np.ndarray, places: ArrayLike, length: int, axis: int = 0) -> np.ndarray:
    """With that axis made `length` long, its entries at `places`, and zeros between them."""
    found = np.zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]))
    np.moveaxis(found, axis, 0)[np.asarray(places)] = np.moveaxis(array, axis, 0)
    return found
