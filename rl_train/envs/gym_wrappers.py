"""Gymnasium wrappers that put observations in the forms that the loop knows."""

import copy
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rl_train.errors import UserError
from rl_train.vector.attributes import layers
from rl_train.vector.host_checks import conformer


def copy_remembered_frames(env: Any) -> None:
    """Gymnasium's wrappers keep past observations as they got them, and many an environment writes
    each observation over the last.
    """
    keepers = (gymnasium.wrappers.FrameStackObservation, gymnasium.wrappers.DelayObservation)
    for layer in list(layers(env)):
        if isinstance(layer, keepers):
            space = layer.env.observation_space
            is_box = isinstance(space, spaces.Box)
            copied = conformer(tf.TensorSpec(space.shape, space.dtype)) if is_box else copy.deepcopy
            layer.env = gymnasium.wrappers.TransformObservation(layer.env, copied, space)


class RewardTap:
    """Sums the rewards that an environment hands to the wrappers around it."""

    def __init__(self, env: Any) -> None:
        self._step, self._total = env.step, 0.0
        env.step = self._tapped

    def take(self) -> float:
        total, self._total = self._total, 0.0
        return total

    def _tapped(self, action: Any) -> Any:
        result = self._step(action)
        self._total += np.asarray(result[1], float).item()
        return result


class StackFrames(gymnasium.wrappers.TransformObservation):
    """Gymnasium's frame stack, with the frames on the last axis, where a CNN has its channels."""

    def __init__(self, env: gymnasium.Env, count: int) -> None:
        if not isinstance(env.observation_space, spaces.Box):
            raise UserError("A frame stack needs Box observations.")
        stacked: Any = gymnasium.wrappers.FrameStackObservation(env, count)
        space = stacked.observation_space
        moved = spaces.Box(_frames_last(space.low), _frames_last(space.high), dtype=space.dtype)
        super().__init__(stacked, _frames_last, moved)


def _frames_last(stack: np.ndarray) -> np.ndarray:
    return np.stack(tuple(stack), axis=-1)
