"""Between recorded episodes and an environment of the same task.

A table's columns are the numbers of the environment's observation, flattened, in their order.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions, MixedActions, RealActions
from rl_train.components import masks
from rl_train.components.wrappers import Wrapper, name_of
from rl_train.datasets.recording import Recording
from rl_train.errors import UserError
from rl_train.interfaces import Agent, Decision, Transition
from rl_train.keys import Keys
from rl_train.loop.signature import Signature
from rl_train.specs import Nest
from rl_train.tables.encoder import NumberColumn

_ENDS = (("minimum", -np.inf), ("maximum", np.inf))
_SLACK = 0.01  # of an action's range, by which a log's rounding may overstep the bounds


def own_steps(recording: Recording) -> Transition:
    """For an agent that has the recording's own specs."""
    first = np.asarray(Signature.of(recording).first_action, recording.action.dtype)
    return recording.transitions(recording.seen, recording.action - first)


def steps_in(recording: Recording, env: Signature) -> Transition:
    """For an agent that has an environment's specs."""
    recorded, count = Signature.of(recording), len(recording.reward)
    _check(recorded, env)
    if recorded.encoder:
        columns = recorded.encoder.columns
        values = [recording.observation[column.name] for column in columns]
        rows = np.column_stack([np.asarray(each).astype(float) for each in values])
        for place in np.flatnonzero(np.isnan(rows).any(axis=0)):
            raise UserError(
                f"The data set's column {columns[place].name!r} has gaps, and an environment's "
                "observations have none. Fill them in, or leave those rows out."
            )
    else:
        rows = np.hstack(
            [each.reshape(count, -1) for each in tf.nest.flatten(recording.observation)]
        )
    leaves, start = [], 0
    for leaf in tf.nest.flatten(_recorded_part(recorded, env.observation_spec)):
        own = rows[:, start : (start := start + math.prod(leaf.shape))]
        leaves.append(own.reshape(count, *leaf.shape).astype(leaf.dtype.as_numpy_dtype))
    observation = tf.nest.pack_sequence_as(_recorded_part(recorded, env.observation_spec), leaves)
    if masks.has_mask(env.observation_spec) and masks.MASK not in observation:
        mask = env.observation_spec[masks.MASK]
        observation[masks.MASK] = np.ones((count, *mask.shape), mask.dtype.as_numpy_dtype)
    return recording.transitions(observation, _action_in(env, recording.action).numpy())


class InEnvironment(Wrapper):
    """Lets an agent that has a recording's specs act in an environment."""

    def __init__(self, inner: Agent, recorded: Signature, env: Signature) -> None:
        _check(recorded, env)
        if isinstance(env.actions, MixedActions):
            raise UserError(
                f"{name_of(inner)} cannot learn actions that are {MixedActions.KIND}. Use PPO, "
                "which the data set gives a head start."
            )
        super().__init__(inner)
        self._recorded, self._env = recorded, env

    def _seen(self, observation: Nest) -> Nest:
        leaves = tf.nest.flatten(observation)
        if not (encoder := self._recorded.encoder):
            spec = self._recorded.observation_spec
            return specs.cast_like(spec, tf.nest.pack_sequence_as(spec, leaves))
        flat = [tf.reshape(tf.cast(each, tf.float64), [each.shape[0], -1]) for each in leaves]
        features = []
        for column, values in zip(
            encoder.plain_columns, tf.unstack(tf.concat(flat, 1), axis=1), strict=True
        ):
            if isinstance(column, NumberColumn):
                scale = column.deviation and 1 / column.deviation
                features += [(values - column.mean) * scale, *[0 * values] * column.has_gaps]
            else:
                features += [tf.cast(values == float(c), tf.float64) for c in column.categories]
        return tf.stack(features, axis=1)

    def act(self, observation: Nest, keys: Keys, step: tf.Tensor, **options: Any) -> Decision:
        decision = super().act(observation, keys, step, **options)
        action = _action_in(self._env, self._recorded.actions.for_env(decision.action))
        return dataclasses.replace(decision, action=action)


def _action_in(env: Signature, recorded: Any) -> tf.Tensor:
    """As the environment's agents number them."""
    spec = env.action_spec
    action = tf.reshape(tf.cast(recorded, spec.dtype), [-1, *spec.shape])
    if isinstance(actions := Actions.of(spec), RealActions):
        return tf.clip_by_value(action, actions.low, actions.high)
    return action - np.asarray(env.first_action, spec.dtype.as_numpy_dtype)


def _recorded_part(recorded: Signature, spec: Nest) -> Nest:
    """A log may lack the mask."""
    if masks.has_mask(spec) and _count(spec) != _num_recorded(recorded):
        return {key: part for key, part in spec.items() if key != masks.MASK}
    return spec


def _count(spec: Nest) -> int:
    return sum(math.prod(leaf.shape) for leaf in tf.nest.flatten(spec))


def _num_recorded(recorded: Signature) -> int:
    return len(recorded.encoder.columns) if recorded.encoder else _count(recorded.observation_spec)


def _check(recorded: Signature, env: Signature) -> None:
    columns = recorded.encoder.plain_columns if recorded.encoder else []
    if (count := _count(_recorded_part(recorded, env.observation_spec))) != _num_recorded(recorded):
        names = f" ({', '.join(column.name for column in columns[:12])})" * bool(columns)
        raise UserError(
            f"The environment's observation has {count} number(s), and the data set's has "
            f"{_num_recorded(recorded)}{names}. List their columns, in the environment's order, "
            "as EpisodeDataset.observation."
        )
    texts = {c.name: c.categories for c in columns if not isinstance(c, NumberColumn)}
    for name, values in (texts | {"action": recorded.arms or ()}).items():
        for value in values:
            if not value.lstrip("-").isdigit() or name == "action":
                raise UserError(
                    f"The data set's {name!r} has names, such as {value!r}, and an environment has "
                    "numbers. Write the environment's numbers in that column."
                )
    own, theirs = recorded.actions.env_spec, env.actions.env_spec
    if math.prod(own.shape) != math.prod(theirs.shape) or (
        own.dtype.is_floating and not theirs.dtype.is_floating
    ):
        raise UserError(
            f"The data set's actions are {math.prod(own.shape)} {own.dtype.name} number(s), and "
            f"the environment's {math.prod(theirs.shape)} {theirs.dtype.name}."
        )
    (least, most), (low, high) = (
        [
            np.broadcast_to(getattr(spec, end, far), spec.shape).ravel().astype(float)
            for end, far in _ENDS
        ]
        for spec in (own, theirs)
    )
    slack = np.nan_to_num(_SLACK * (high - low), posinf=0) * theirs.dtype.is_floating
    if (least < low - slack).any() or (most > high + slack).any():
        raise UserError(
            f"The data set's actions run from {least} to {most}, and the environment's from {low} "
            f"to {high}. Give them in the environment's units."
        )
