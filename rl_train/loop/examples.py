"""Observations that a policy met, and what it made of them. A checkpoint keeps some, so that a
policy which is loaded or exported can be held to the one that was trained.
"""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components.actor import Actor
from rl_train.interfaces import Agent
from rl_train.keys import Keys
from rl_train.specs import Nest

Examples = dict[str, np.ndarray]

MOST_ROWS, MOST_BYTES = 256, 2**20
_TOLERANCE = 5e-3  # Wide enough for another processor's bfloat16.
_MOST_TIES = 0.02


def take(agent: Agent, actor: Actor, observation: Nest, step: int) -> Examples:
    rows = tf.range(len(tf.nest.flatten(observation)[0]))
    observation = tf.nest.map_structure(tf.convert_to_tensor, observation)
    state, now = actor.initial_state(len(rows)), tf.constant(step, tf.int64)
    decision = actor.act(observation, state, Keys(0).fold(rows), now)
    found = specs.named("observation", tf.nest.flatten(observation))
    found |= specs.named("state", decision.state)
    found["action"] = decision.action
    if not actor.has_memory and (scores := agent.scores(observation)) is not None:
        found["scores"] = tf.cast(scores, tf.float64)
    return {name: np.asarray(value) for name, value in found.items()}


def observations(examples: Examples, spec: Nest) -> Nest:
    names = specs.named("observation", tf.nest.flatten(spec))
    return tf.nest.pack_sequence_as(spec, [examples[name] for name in names])


def differing(stored: Examples, now: Examples) -> int:
    """How many rows differ by more than rounding; 0 if so few that they may be near-ties."""
    size = len(stored["action"])
    wrong = np.zeros(size, bool)
    for name in stored.keys() & now.keys():
        if stored[name].shape != now[name].shape:
            return size
        was, is_now = (np.nan_to_num(each[name].astype(float), neginf=0) for each in (stored, now))
        slack = _TOLERANCE * np.abs(was).max(initial=0) * (stored[name].dtype.kind == "f")
        off = (np.abs(was - is_now) > slack).reshape(size, -1).any(axis=1)
        if name == "action" and "scores" in stored and was.ndim == 1:
            scores = np.ma.masked_invalid(stored["scores"])
            rows = np.arange(size)
            gaps = np.abs(scores[rows, stored[name]] - scores[rows, now[name]])
            off &= np.ma.filled(gaps > _TOLERANCE * np.abs(scores).max(), True)
        wrong |= off
    return int(wrong.sum()) if wrong.mean() > _MOST_TIES else 0
