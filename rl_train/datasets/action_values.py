"""The space of actions that a recording shows."""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.errors import UserError

MAX_CHOICES = 1_000
_FEW_VALUES = 64


def seem_discrete(action: np.ndarray) -> bool:
    """`action` is [steps, columns]."""
    return _can_be_discrete(action) and all(len(np.unique(a)) <= _FEW_VALUES for a in action.T)


def fit(
    action: np.ndarray, is_step: np.ndarray, is_discrete: bool, place: object
) -> tuple[tf.TensorSpec, np.ndarray]:
    """The spec, and each row's action in it. `action` has just the rows that are steps."""
    low, high = action.min(axis=0), action.max(axis=0)
    if is_discrete:
        if not _can_be_discrete(action):
            raise UserError(
                f"{place}: discrete actions must be whole numbers within a range of "
                f"{MAX_CHOICES:,}. To take each value as a name, list its column as `categorical`."
            )
        low, high = low.astype(np.int32), high.astype(np.int32)
    else:
        if np.abs([low, high], dtype=float).max() >= 1e30:
            raise UserError(f"{place}: an action of 1e30 or more is too large. Use larger units.")
        inner_low, inner_high = _rounded(low, np.inf), _rounded(high, -np.inf)
        is_fixed = inner_low > inner_high
        low, high = (np.where(is_fixed, np.float32(low), end) for end in (inner_low, inner_high))
    filled = np.broadcast_to(low, (len(is_step), *action.shape[1:])).copy()
    filled[is_step] = action.astype(low.dtype).clip(low, high)
    spec = specs.BoundedTensorSpec(action.shape[1:], low.dtype, low, high)
    return spec if is_discrete else specs.as_written(spec), filled


def _can_be_discrete(action: np.ndarray) -> bool:
    action = action.astype(float)
    is_small = np.abs(action).max() < 2**31 and np.ptp(action, axis=0).max() <= MAX_CHOICES
    return bool(is_small and (action % 1 == 0).all())


def _rounded(bound: np.ndarray, towards: float) -> np.ndarray:
    """In float32, and never beyond what was recorded."""
    near = np.asarray(bound, np.float32)
    is_beyond = near < bound if towards > 0 else near > bound
    return np.where(is_beyond, np.nextafter(near, np.float32(towards)), near)
