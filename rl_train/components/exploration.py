"""Choosing among discrete actions, with an optional mask of the allowed ones."""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions
from rl_train.components.masks import masked
from rl_train.components.schedules import Linear, Share, steps_of, value_at
from rl_train.configuration.checks import Rate
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.interfaces import Decision
from rl_train.keys import Keys

_TURN = 512
"""The steps for which an environment keeps one of several holds. Even a lone one gets them all."""


@configurable
class Ladder:
    """An ε of its own for each parallel environment, falling by equal factors from `highest` to
    `lowest`. The defaults are Ape-X's (Horgan et al., 2018).
    """

    highest: Rate = 0.4
    lowest: Rate = 0.4**8


def best_action(scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """The first of the highest allowed scores in each row of [B, actions]."""
    return tf.argmax(masked(scores, mask), axis=1, output_type=tf.int32)


def chosen(values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """`values[i, action[i]]` for [B, actions] and [B]. A gather's gradient would be a scatter."""
    return tf.reduce_sum(values * tf.one_hot(action, values.shape[1]), axis=1)


def greedy(scores: tf.Tensor, mask: tf.Tensor | None = None) -> Decision:
    """The allowed action with the highest of [B, actions] scores. The first wins a tie."""
    action = best_action(scores, mask)
    return Decision(action, tf.ones_like(action, tf.float32))


def uniform(action_spec: tf.TensorSpec, keys: Keys, mask: tf.Tensor | None = None) -> Decision:
    actions = Actions.of(action_spec)
    action = actions.uniform(keys, mask)
    return Decision(action, actions.uniform_probability(action, mask))


def epsilon_at(rate: float | Linear | Ladder, step: tf.Tensor, num_envs: int) -> tf.Tensor:
    if isinstance(rate, Ladder):
        return tf.constant(np.geomspace(rate.highest, rate.lowest, num_envs), tf.float32)
    return value_at(rate, step)


def epsilon_greedy(
    scores: tf.Tensor,
    rate: float | Linear | Ladder | tf.Tensor,
    keys: Keys,
    step: tf.Tensor,
    mask: tf.Tensor | None = None,
) -> Decision:
    """A random allowed action with chance `rate`, and otherwise the greedy one."""
    epsilon: tf.Tensor = rate if tf.is_tensor(rate) else epsilon_at(rate, step, scores.shape[0])
    best = best_action(scores, mask)
    random = uniform(specs.discrete_spec(scores.shape[1]), keys.fold("action"), mask)
    action = tf.where(keys.fold("explore").uniform() < epsilon, random.action, best)
    # The best action can be reached both ways.
    probability = epsilon * random.probability + tf.where(action == best, 1 - epsilon, 0.0)
    return Decision(action, probability)


class Holds:
    """For how many steps running each environment explores with the same random numbers."""

    def __init__(self, lengths: int | tuple[int, ...], until: int | Share | None = None) -> None:
        self._lengths, self._until = lengths, until and steps_of(until)

    def held_for(self, step: tf.Tensor, num_envs: int) -> tf.Tensor:
        """How many steps of the run ago each environment drew the numbers that it uses now."""
        length = self._lengths
        if isinstance(length, tuple):
            turns = tf.range(num_envs, dtype=tf.int64) + step // (_TURN * num_envs)
            length = tf.gather(tf.constant(length, tf.int64), turns % len(length))
        held = step % (length * num_envs)
        return held if self._until is None else held * tf.cast(step < self._until, tf.int64)


def check_epsilon(agent: str, epsilon: float | Linear | Ladder) -> None:
    if isinstance(epsilon, Linear) and max(epsilon.start, epsilon.end) > 1:
        raise UserError(
            f"{agent}.epsilon is a probability, so its schedule must stay within 0 to 1."
        )
