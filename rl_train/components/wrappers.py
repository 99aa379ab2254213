"""Agents around agents: what any agent can be given without knowing of it."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import samplers, specs
from rl_train.actions import Actions
from rl_train.components.masks import MASK, mask_of
from rl_train.errors import UserError
from rl_train.interfaces import Agent, Batch, Decision, Transition, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables
from rl_train.storage.checkpoints import Parts

NORMALIZER = "normalizer"
NORMALIZED_LIMIT = 10.0


class Wrapper(Agent):
    """Passes everything on, with each observation as `_seen` makes it."""

    def __init__(self, inner: Agent) -> None:
        self.inner = inner
        self.batch_size, self.discount = inner.batch_size, inner.discount
        self.sampler = samplers.sampler_of(inner)
        self.learns, self.statistic_names = inner.learns, inner.statistic_names

    def _seen(self, observation: Nest) -> Nest:
        return observation

    def initialize(self, keys: Keys) -> None:
        self.inner.initialize(keys)

    def act(self, observation: Nest, keys: Keys, step: tf.Tensor, **options: Any) -> Decision:
        return self.inner.act(self._seen(observation), keys, step, **options)

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        return self.inner.update(dataclasses.replace(batch, **self._both(batch)), keys, step)

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor | None:
        return self.inner.scores(self._seen(observation), dtype)

    def after_warm_start(self) -> None:
        self.inner.after_warm_start()

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        self.inner.observe(transition._replace(**self._both(transition)), step)

    def policy_variables(self) -> Variables:
        return self.inner.policy_variables()

    def learner_variables(self) -> Variables:
        return self.inner.learner_variables()

    def _both(self, rows: Batch | Transition) -> dict[str, Nest]:
        return {
            "observation": self._seen(rows.observation),
            "next_observation": self._seen(rows.next_observation),
        }


def core(agent: Agent) -> Agent:
    """The agent inside any wrappers."""
    return core(agent.inner) if isinstance(agent, Wrapper) else agent


def name_of(agent: Agent) -> str:
    return type(core(agent)).__name__


def _without_mask(observation: Nest) -> Nest:
    rest = {key: part for key, part in observation.items() if key != MASK}
    return rest["observation"] if list(rest) == ["observation"] else rest


class Masked(Wrapper):
    """The `action_mask` of a Dict observation is the agent's mask, and none of its inputs."""

    def __init__(self, make: Callable[[Nest], Agent], spec: Nest, action_spec: Nest) -> None:
        actions = Actions.of(action_spec)
        if getattr(spec[MASK], "shape", None) != actions.mask_shape or len(spec) == 1:
            raise UserError(
                f"An observation's {MASK!r} needs discrete actions, a flag for each of them, and "
                "the rest of the observation beside it."
            )
        super().__init__(make(_without_mask(spec)))

    def _seen(self, observation: Nest) -> Nest:
        return _without_mask(observation)

    def act(self, observation: Nest, keys: Keys, step: tf.Tensor, **options: Any) -> Decision:
        return super().act(observation, keys, step, **options | {"mask": mask_of(observation)})

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        masked = dataclasses.replace(batch, next_mask=mask_of(batch.next_observation))
        return super().update(masked, keys, step)

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor | None:
        scores = super().scores(observation, dtype)
        return None if scores is None else tf.where(mask_of(observation), scores, -np.inf)


class Refitting(Agent):
    """An agent that keeps the rows that it observes, and fits on them again from time to time.

    Rows normalised on arrival would be on many scales, so `Normalized` lets it observe raw ones.
    """

    @abstractmethod
    def normalize_with(self, normalize: Callable[[Nest], Nest], renew: Callable[[], None]) -> None:
        """`normalize`, which also applies to acting, stands still until `renew` is called."""


class Normalized(Wrapper):
    """Each floating-point input less its mean over all steps so far, in standard deviations."""

    def __init__(self, make: Callable[[Nest], Agent], spec: Nest) -> None:
        self._moments = {
            path: _Moments(leaf.shape)
            for path, leaf in specs.named("observation", spec).items()
            if leaf.dtype.is_floating
        }
        if not self._moments:
            raise UserError("train_eval.normalize_observations needs floating-point observations.")
        super().__init__(make(self._map(spec, lambda _, leaf: tf.TensorSpec(leaf.shape))))
        if isinstance(self.sampler, samplers.Once):
            raise UserError(
                f"train_eval.normalize_observations is for the neural agents: {name_of(self)} "
                "keeps sums over its past inputs, so their scale must stand still."
            )
        if isinstance(agent := core(self), Refitting):
            agent.normalize_with(self._seen, self._renew)

    def _seen(self, observation: Nest) -> Nest:
        return self._map(observation, _Moments.normalize)

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        for moments in self._moments.values():
            moments.initialize()

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        self._map(transition.observation, _Moments.add)
        if isinstance(core(self), Refitting):
            self.inner.observe(transition, step)
        else:
            self._renew()
            super().observe(transition, step)

    def policy_variables(self) -> Variables:
        own = {path: moments.transform for path, moments in self._moments.items()}
        return super().policy_variables() | specs.named(NORMALIZER, own)

    def learner_variables(self) -> Variables:
        own = {path: moments.running for path, moments in self._moments.items()}
        return super().learner_variables() | specs.named(NORMALIZER, own)

    def _renew(self) -> None:
        for moments in self._moments.values():
            moments.renew()

    def _map(self, nest: Nest, function: Callable[["_Moments", Any], Any]) -> Nest:
        leaves = [
            function(self._moments[path], leaf) if path in self._moments else leaf
            for path, leaf in specs.named("observation", nest).items()
        ]
        return tf.nest.pack_sequence_as(nest, leaves)


def upgraded(agent: Agent, parts: Parts) -> Parts:
    """Release 1 stored a refitting agent's rows normalised, under `recent/observation`. They become
    the raw rows that the stored statistics turn into the same values.
    """
    if not isinstance(core(agent), Refitting):
        return parts
    policy = parts["policy"]
    if not any(name.startswith(NORMALIZER) for name in policy):
        return parts
    learner = {}
    for name, rows in parts["learner"].items():
        if not name.startswith("recent/observation"):
            learner[name] = rows
            continue
        path = name.removeprefix("recent/")
        if (own := f"{NORMALIZER}/{path}") + "/scale" in policy:  # Integers were left as they were.
            rows = rows / policy[f"{own}/scale"] + policy[f"{own}/shift"]
        learner[f"recent/raw_{path}"] = rows
    return parts | {"learner": learner}


class _Moments:
    """Chan's running mean and variance in float64, and the float32 transform that follows."""

    def __init__(self, shape: tf.TensorShape) -> None:
        self.running = {
            "count": specs.zero_variable(dtype=tf.int64),
            "mean": specs.zero_variable(shape, tf.float64),
            "squares": specs.zero_variable(shape, tf.float64),
        }
        # Trainable in name, so that they are averaged with the weights that depend on them.
        self.transform = {name: tf.Variable(tf.zeros(shape)) for name in ("shift", "scale")}

    def initialize(self) -> None:
        specs.clear([self.running, self.transform])
        self.transform["scale"].assign_add(tf.ones(self.transform["scale"].shape))

    def add(self, rows: tf.Tensor) -> None:
        rows, before = tf.cast(rows, tf.float64), self.running["mean"].value()
        count = self.running["count"] + rows.shape[0]
        mean = before + tf.reduce_sum(rows - before, axis=0) / tf.cast(count, tf.float64)
        squares = self.running["squares"] + tf.reduce_sum((rows - before) * (rows - mean), axis=0)
        specs.assign(self.running, {"count": count, "mean": mean, "squares": squares})

    def renew(self) -> None:
        count = tf.cast(tf.maximum(self.running["count"], 1), tf.float64)
        scale = tf.math.rsqrt(self.running["squares"] / count + 1e-8)
        specs.assign(self.transform, {"shift": self.running["mean"], "scale": scale})

    def normalize(self, rows: tf.Tensor) -> tf.Tensor:
        values = (tf.cast(rows, tf.float32) - self.transform["shift"]) * self.transform["scale"]
        return tf.clip_by_value(values, -NORMALIZED_LIMIT, NORMALIZED_LIMIT)
