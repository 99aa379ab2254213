"""Action masks: [B, actions], True where an action is allowed, or None where all are."""

import tensorflow as tf

from rl_train.specs import Nest

MASK = "action_mask"
"""The key of a Dict observation that holds its mask."""


def has_mask(observation: Nest) -> bool:
    return isinstance(observation, dict) and MASK in observation


def mask_of(observation: Nest) -> tf.Tensor | None:
    return tf.cast(observation[MASK], tf.bool) if has_mask(observation) else None


def masked(scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Gives forbidden actions the lowest finite score, so that no maximum or softmax picks them."""
    return scores if mask is None else tf.where(mask, scores, scores.dtype.min)
