"""Lets an agent that makes one discrete choice play a small multi-discrete action."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import DiscreteActions, MultiDiscreteActions, WrongActions
from rl_train.components.wrappers import Wrapper
from rl_train.errors import UserError
from rl_train.interfaces import Agent, Batch, Decision, Transition
from rl_train.keys import Keys
from rl_train.specs import Nest

MAX_COMBINATIONS = 1_024


def fitted(make: Callable[[Nest], Agent], action_spec: Nest) -> Agent:
    """`make(action_spec)`, or if that agent wants one choice, one among all combinations."""
    try:
        return make(action_spec)
    except WrongActions as refusal:
        actions = refusal.found
        if refusal.wanted is not DiscreteActions or not isinstance(actions, MultiDiscreteActions):
            raise
        count = math.prod(actions.counts)
        if count > MAX_COMBINATIONS:
            many = f"{count:,}" if count < 10**12 else "over 10¹²"
            raise UserError(
                f"{refusal.wanted_by} takes the parts of an action as one choice, and these have "
                f"{many} combinations. The limit is {MAX_COMBINATIONS:,}. Use PPO, which chooses "
                "each part on its own."
            ) from None
    return _FlatChoice(make(specs.discrete_spec(count)), actions)


class _FlatChoice(Wrapper):
    def __init__(self, inner: Agent, actions: MultiDiscreteActions) -> None:
        super().__init__(inner)
        counts, self._shape = actions.counts, list(actions.spec.shape)
        self._parts = np.indices(counts, np.int32).reshape(len(counts), -1).T
        self._strides = np.array([math.prod(counts[i + 1 :]) for i in range(len(counts))], np.int32)
        # Which flags of a flat mask each combination needs.
        self._needs = np.zeros((sum(counts), len(self._parts)), np.float32)
        np.put_along_axis(self._needs.T, self._parts + np.cumsum([0, *counts[:-1]]), 1, axis=1)

    def act(self, observation: Nest, keys: Keys, step: tf.Tensor, **options: Any) -> Decision:
        if "mask" in options:
            options["mask"] = self._joint(options["mask"])
        decision = super().act(observation, keys, step, **options)
        action = tf.reshape(tf.gather(self._parts, decision.action), [-1, *self._shape])
        return dataclasses.replace(decision, action=action)

    def _seen_batch(self, batch: Batch) -> Batch:
        flat = {"action": self._numbered(batch.action), "next_mask": self._joint(batch.next_mask)}
        return dataclasses.replace(batch, **flat)

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        super().observe(transition._replace(action=self._numbered(transition.action)), step)

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> None:
        """Their places are not actions."""

    def _numbered(self, action: tf.Tensor) -> tf.Tensor:
        rows = action.shape[: -len(self._shape)]
        parts = tf.reshape(tf.cast(action, tf.int32), [*rows, len(self._strides)])
        return tf.reduce_sum(parts * self._strides, axis=-1)

    def _joint(self, mask: tf.Tensor | None) -> tf.Tensor | None:
        if mask is None:
            return None
        return tf.matmul(tf.cast(mask, tf.float32), self._needs) > len(self._strides) - 0.5
