"""Agents around agents: what any agent can be given without knowing of it."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import samplers, specs
from rl_train.actions import Actions, DiscreteActions, MultiDiscreteActions, WrongActions
from rl_train.components.masks import MASK, mask_of
from rl_train.components.normalization import NORMALIZER, Normalizer, is_picture, is_quantity
from rl_train.errors import UserError
from rl_train.interfaces import Agent, Batch, Decision, Transition, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables

MAX_COMBINATIONS = 1_024


class Wrapper(Agent):
    """Passes everything on, with each observation as `_seen` makes it, and each batch as
    `_seen_batch` does.
    """

    def __init__(self, inner: Agent) -> None:
        self.inner = inner
        self.batch_size, self.discount = inner.batch_size, inner.discount
        self.sampler = inner.sampler
        self.learns, self.statistic_names = inner.learns, inner.statistic_names

    def _seen(self, observation: Nest) -> Nest:
        return observation

    def _seen_batch(self, batch: Batch) -> Batch:
        return dataclasses.replace(batch, **self._both(batch))

    def initialize(self, keys: Keys) -> None:
        self.inner.initialize(keys)

    def act(self, observation: Nest, keys: Keys, step: tf.Tensor, **options: Any) -> Decision:
        return self.inner.act(self._seen(observation), keys, step, **options)

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        return self.inner.update(self._seen_batch(batch), keys, step)

    def prepare(self, rollout: Batch, step: tf.Tensor) -> Nest:
        return self.inner.prepare(self._seen_batch(rollout), step)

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

    def _seen_batch(self, batch: Batch) -> Batch:
        masked = dataclasses.replace(batch, next_mask=mask_of(batch.next_observation))
        return super()._seen_batch(masked)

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

    def expect_raw(self, spec: Nest) -> None:
        """`spec` is that of the raw rows, which may be finer than the normalised ones."""


class Normalized(Wrapper):
    """Each input that `applies` less its mean over all steps so far, in standard deviations."""

    def __init__(
        self, make: Callable[[Nest], Agent], spec: Nest, applies: Callable[[tf.TensorSpec], bool]
    ) -> None:
        self._normalizer = Normalizer(spec, applies)
        super().__init__(make(self._normalizer.spec))
        if isinstance(self.sampler, samplers.Once):
            raise UserError(
                f"train_eval.normalize_observations is for the neural agents: {name_of(self)} "
                "keeps sums over its past inputs, so their scale must stand still."
            )
        if isinstance(agent := core(self), Refitting):
            agent.expect_raw(spec)
            agent.normalize_with(self._seen, self._normalizer.renew)

    def _seen(self, observation: Nest) -> Nest:
        return self._normalizer(observation)

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        self._normalizer.initialize()

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        self._normalizer.add(transition.observation)
        if isinstance(core(self), Refitting):
            self.inner.observe(transition, step)
        else:
            self._normalizer.renew()
            super().observe(transition, step)

    def policy_variables(self) -> Variables:
        return super().policy_variables() | specs.named(NORMALIZER, self._normalizer.transforms)

    def learner_variables(self) -> Variables:
        return super().learner_variables() | specs.named(NORMALIZER, self._normalizer.running)


def normalized(make: Callable[[Nest], Agent], spec: Nest, setting: bool | str) -> Agent:
    """True takes the floating-point inputs. 'auto' takes counts too, and is content with none."""

    def applies(leaf: tf.TensorSpec) -> bool:
        if setting == "auto":
            return is_quantity(leaf) and not is_picture(leaf)
        return bool(setting) and leaf.dtype.is_floating

    if any(map(applies, tf.nest.flatten(spec))):
        return Normalized(make, spec, applies)
    if setting is True:
        raise UserError("train_eval.normalize_observations needs floating-point observations.")
    return make(spec)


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
    """Lets an agent that makes one discrete choice play a small multi-discrete action."""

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
