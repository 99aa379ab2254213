"""The kinds of action. Whatever depends on the kind asks here, and tests no dtype itself.

Agents number discrete actions from 0, whatever the environment calls them. To an agent and the
loop, an action is always one array: a `Packing` makes a row of one that is a tuple or a dict.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.errors import UserError
from rl_train.keys import Keys
from rl_train.specs import Nest


class WrongActions(UserError):
    """An agent was given another kind of action than it needs."""

    wanted_by: str
    wanted: type["Actions"]
    found: "Actions"


class Actions:
    """Actions of no kind that the shipped agents know. They pass to the environment as they are."""

    KIND = "of no known kind"
    ADVICE = "An action must be an array of floats, or of integers with bounds."

    is_exact = False
    """Whether two actions are either the same or wholly different."""

    mask_shape: tuple[int, ...] | None = None

    first: Any = 0
    """What the environment calls an agent's 0."""

    packing: "Packing | None" = None
    """If the environment takes a tuple or a dict."""

    def __init__(self, spec: tf.TensorSpec) -> None:
        self.spec = spec
        """The actions as agents give them."""
        self.env_spec = spec
        """The same array in the environment's numbering."""

    @classmethod
    def of(cls, spec: Nest, wanted_by: str = "This agent") -> Self:
        """Refuses a spec of another kind than this class's."""
        if isinstance(spec, dict | tuple | list):
            actions = Actions.of((packing := Packing(spec)).spec)
            actions.packing, actions.first = packing, packing.first
            actions.env_spec = packing.env_spec
        else:
            actions = _kind_of(spec)(spec)
        if not isinstance(actions, cls):
            refusal = WrongActions(
                f"{wanted_by} needs {cls.KIND} actions, and this environment's are "
                f"{actions.KIND}. {actions.ADVICE}"
            )
            refusal.wanted_by, refusal.wanted, refusal.found = wanted_by, cls, actions
            raise refusal
        return actions

    def mask_parts(self, mask: Any) -> list[Any]:
        """The flags of each choice that an action is made of."""
        return [mask]

    def allows_any(self, mask: np.ndarray) -> bool:
        """Whether every choice has something to choose from, in each row of a batch."""
        return all(part.any(axis=-1).all() for part in self.mask_parts(mask))

    def starting_at(self, first: Any) -> "Actions":
        """For an environment that numbers them from `first`."""
        return self

    @property
    def are_as_env_takes(self) -> bool:
        return self.spec is self.env_spec and not self.packing

    def for_env(self, action: Any) -> Any:
        """An agent's action or a batch, as a tensor or an array, as the environment takes it."""
        if self.packing:
            return self.packing.unpack(action)
        return action if self.are_as_env_takes else action + self.first

    def uniform(self, keys: Keys, mask: tf.Tensor | None = None) -> tf.Tensor:
        """A random action for each key: any allowed one, or any point within the bounds."""
        raise UserError(f"No random policy fits the actions {self.spec}.")

    def uniform_probability(self, action: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor | None:
        return None

    def idle(self, size: int, mask: tf.Tensor | None = None) -> tf.Tensor:
        """A batch of the allowed action that is nearest to 0."""
        zeros = tf.zeros([size, *self.spec.shape], self.spec.dtype)
        if mask is None:
            return zeros
        firsts = [tf.argmax(tf.cast(part, tf.int32), axis=1) for part in self.mask_parts(mask)]
        return tf.cast(tf.reshape(tf.stack(firsts, axis=1), zeros.shape), zeros.dtype)


class DiscreteActions(Actions):
    """One choice among `count`."""

    KIND = "discrete"
    ADVICE = "Use DQN or PPO, or LinUCB for a bandit."
    is_exact = True

    def __init__(self, spec: specs.BoundedTensorSpec) -> None:
        super().__init__(spec)
        self.count, self.first = specs.num_choices(spec), int(spec.minimum)
        self.mask_shape = (self.count,)
        if self.first:
            self.spec = specs.discrete_spec(self.count)

    def starting_at(self, first: Any) -> "Actions":
        return DiscreteActions(specs.BoundedTensorSpec((), tf.int32, first, first + self.count - 1))

    def uniform(self, keys: Keys, mask: tf.Tensor | None = None) -> tf.Tensor:
        if mask is None:
            return keys.integers(self.count)
        draws = tf.where(mask, keys.uniform([self.count]), -1)
        return tf.argmax(draws, axis=1, output_type=tf.int32)

    def uniform_probability(self, action: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        if mask is None:
            return tf.ones_like(action, tf.float32) / self.count
        return 1 / tf.reduce_sum(tf.cast(mask, tf.float32), axis=1)


class MultiDiscreteActions(Actions):
    """Several choices at once, each among its own `counts`. Two for each makes it multi-binary.

    A mask is flat: the flags of the first choice, then those of the second, and so on.
    """

    KIND = "multi-discrete"
    ADVICE = "Use PPO."
    is_exact = True

    def __init__(self, spec: specs.BoundedTensorSpec) -> None:
        super().__init__(spec)
        self.counts, self.first = specs.counts_of(spec), spec.minimum.astype(np.int32)
        self.mask_shape = (sum(self.counts),)
        self._last = np.reshape(self.counts, spec.shape) - 1
        if self.first.any():
            self.spec = specs.BoundedTensorSpec(spec.shape, tf.int32, 0, self._last)

    def mask_parts(self, mask: Any) -> list[Any]:
        ends = itertools.accumulate(self.counts, initial=0)
        return [mask[..., start:end] for start, end in itertools.pairwise(ends)]

    def by_part(self, flat: tf.Tensor, padding: float) -> tf.Tensor:
        """From [B, sum of the counts] to [B, choices, largest count]."""
        most = max(self.counts)
        if min(self.counts) < most:
            parts = [
                tf.pad(part, [[0, 0], [0, most - part.shape[1]]], constant_values=padding)
                for part in tf.split(flat, self.counts, axis=1)
            ]
            flat = tf.concat(parts, axis=1)
        return tf.reshape(flat, [-1, len(self.counts), most])

    def starting_at(self, first: Any) -> "Actions":
        spec = specs.BoundedTensorSpec(self.spec.shape, tf.int32, first, first + self._last)
        return MultiDiscreteActions(spec)

    def uniform(self, keys: Keys, mask: tf.Tensor | None = None) -> tf.Tensor:
        draws = keys.uniform([sum(self.counts)])
        draws = self.by_part(draws if mask is None else tf.where(mask, draws, -1), -1.0)
        return tf.reshape(tf.argmax(draws, axis=2, output_type=tf.int32), [-1, *self.spec.shape])


class RealActions(Actions):
    """An array of `size` numbers between `low` and `high`, which may be infinite.

    An agent works best with them flat and in [-1, 1], where their units do not matter. For a
    number that lacks a bound, that range stands for 2 of its own units. One whose bounds are equal
    is fixed: it is not among the places in `free`.
    """

    KIND = "continuous without finite bounds"
    ADVICE = (
        "Give every action the finite bounds that it really has, or use PPO. A bound such as 1e9 "
        "or the largest float stands for none: if it is meant, give the action larger units."
    )

    def __init__(self, spec: tf.TensorSpec) -> None:
        super().__init__(spec)
        self.size = math.prod(spec.shape)
        infinity = np.array(np.inf, spec.dtype.as_numpy_dtype)
        self.low = np.broadcast_to(getattr(spec, "minimum", -infinity), spec.shape)
        self.high = np.broadcast_to(getattr(spec, "maximum", infinity), spec.shape)
        has_low, has_high = np.isfinite(specs.real_bounds(spec))
        start = np.where(has_low, self.low, np.where(has_high, self.high - 2, -1))
        span = np.where(has_low & has_high, np.where(has_high, self.high, 0) - start, 2)
        self._start, self.span = start.astype(self.low.dtype), span.astype(self.low.dtype)
        self.free = np.flatnonzero(self.span)

    def uniform(self, keys: Keys, mask: tf.Tensor | None = None) -> tf.Tensor:
        return self.from_unit(keys.uniform([self.size], -1.0, 1.0))

    def idle(self, size: int, mask: tf.Tensor | None = None) -> tf.Tensor:
        return tf.clip_by_value(super().idle(size), self.low, self.high)

    def at_bounds(self, action: tf.Tensor) -> tf.Tensor:
        """[B, 2, free]: 1 where a number is within 1% of the range of its low or its high bound."""
        if not self.free.size:
            return tf.zeros([tf.shape(action)[0], 2, 1], tf.float64)
        action, near = tf.cast(action, self.spec.dtype), self.span / 100
        ends = tf.stack([action <= self.low + near, action >= self.high - near], axis=1)
        ends = tf.reshape(tf.cast(ends, tf.float64), [-1, 2, self.size])
        return tf.gather(ends, self.free, axis=2)

    def from_unit(self, unit: tf.Tensor) -> tf.Tensor:
        """From [B, size] in [-1, 1] to the spec's shape, dtype and bounds."""
        action = tf.cast(tf.reshape(unit, [-1, *self.spec.shape]), self.spec.dtype)
        scaled = (action + 1) / 2 * self.span + self._start
        # Rounding can step just outside, and some environments assert on their bounds.
        return tf.minimum(tf.maximum(scaled, self.low), self.high)

    def to_unit(self, action: tf.Tensor) -> tf.Tensor:
        """The inverse of `from_unit`, in float32. A fixed number gives 0."""
        is_free = self.span != 0
        unit = (action - self._start) / np.where(is_free, self.span, 1) * 2 - is_free.astype(
            self.span.dtype
        )
        return tf.cast(tf.reshape(unit, [-1, self.size]), tf.float32)


class ContinuousActions(RealActions):
    """Real numbers within finite bounds."""

    KIND = "continuous"
    ADVICE = "Use SAC or PPO."

    def uniform(self, keys: Keys, mask: tf.Tensor | None = None) -> tf.Tensor:
        return keys.uniform(self.spec.shape, self.low, self.high, self.spec.dtype)


class MixedActions(Actions):
    """A row of floats that holds both `choices` and real `amounts`. A mask is the choices'."""

    KIND = "partly discrete and partly continuous"
    ADVICE = "Use PPO."

    def __init__(self, spec: specs.BoundedTensorSpec) -> None:
        super().__init__(spec)
        low, high = (np.broadcast_to(end, spec.shape) for end in (spec.minimum, spec.maximum))
        whole = specs.choices_in(spec)
        real = np.delete(np.arange(len(low)), whole)
        self.choices = MultiDiscreteActions(
            specs.BoundedTensorSpec(whole.shape, tf.int32, 0, high[whole].astype(np.int32))
        )
        self.amounts = RealActions.of(
            specs.BoundedTensorSpec(real.shape, spec.dtype, low[real], high[real])
        )
        self.mask_shape, self._places = self.choices.mask_shape, (whole, real)
        self.order = np.argsort(np.concatenate(self._places)).astype(np.int32)
        """Where each of a row's numbers is among the choices followed by the amounts."""

    def join(self, choices: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor:
        both = tf.concat([tf.cast(choices, amounts.dtype), amounts], axis=1)
        return tf.gather(both, self.order, axis=1)

    def split(self, action: tf.Tensor) -> list[tf.Tensor]:
        return [tf.gather(action, places, axis=1) for places in self._places]

    def mask_parts(self, mask: Any) -> list[Any]:
        return self.choices.mask_parts(mask)

    def uniform(self, keys: Keys, mask: tf.Tensor | None = None) -> tf.Tensor:
        return self.join(
            self.choices.uniform(keys.fold("choice"), mask), self.amounts.uniform(keys)
        )

    def idle(self, size: int, mask: tf.Tensor | None = None) -> tf.Tensor:
        return self.join(self.choices.idle(size, mask), self.amounts.idle(size))


class Packing:
    """The `parts` of an action, in tuples and dicts, laid end to end in their own order."""

    def __init__(self, parts: Nest) -> None:
        self.parts = parts
        leaves = [leaf for _, leaf in leaves_of(parts, parts)]
        sizes = [math.prod(leaf.shape) for leaf in leaves]
        if not sum(sizes) or Actions in map(_kind_of, leaves):
            raise UserError(f"No agent fits the actions {parts}. {Actions.ADVICE}")
        self.is_choice = np.repeat([leaf.dtype.is_integer for leaf in leaves], sizes)
        low, high = (
            np.concatenate(
                [np.broadcast_to(getattr(leaf, end, far), leaf.shape).ravel() for leaf in leaves],
                dtype=float,
            )
            for end, far in (("minimum", -np.inf), ("maximum", np.inf))
        )
        self.first = np.where(self.is_choice, low, 0).astype(np.int64)
        is_fine = any(leaf.dtype == tf.float64 for leaf in leaves)
        dtype = np.int32 if self.is_choice.all() else np.float64 if is_fine else np.float32
        ends = (low - self.first).astype(dtype), (high - self.first).astype(dtype)
        self.spec = self.env_spec = specs.BoundedTensorSpec(low.shape, dtype, *ends)
        if self.is_choice.all():
            self.env_spec = specs.BoundedTensorSpec(low.shape, tf.int64, low, high)
        elif self.is_choice.any():
            self.spec = specs.mixed_spec(*ends, self.is_choice)
            self.env_spec = specs.BoundedTensorSpec(low.shape, tf.float64, low, high)
        # What `unpack` needs of each part at every step.
        self._layout = [
            (slice(*span), tuple(leaf.shape), leaf.dtype.as_numpy_dtype, leaf.dtype.is_integer)
            for span, leaf in zip(
                itertools.pairwise(itertools.accumulate(sizes, initial=0)), leaves, strict=True
            )
        ]

    def unpack(self, action: Any) -> Nest:
        """From an agent's row, or a batch of them, to the parts in their own dtypes."""
        leaves, is_tensor = [], tf.is_tensor(action)
        for span, shape, dtype, is_choice in self._layout:
            if is_tensor:
                part = action[:, span]
                part = tf.cast(part, tf.int64) + self.first[span] if is_choice else part
                leaves.append(tf.cast(tf.reshape(part, [-1, *shape]), dtype))
            else:
                part = action[..., span] + self.first[span] if is_choice else action[..., span]
                part = part.astype(dtype).reshape(action.shape[:-1] + shape)
                leaves.append(part[()] if is_choice else part)
        return self.filled(leaves)

    def filled(self, leaves: Iterable[Any]) -> Nest:
        """The parts, with these in their places."""
        return _filled(self.parts, iter(leaves))

    def rows(self, action: Nest, count: int) -> np.ndarray:
        """`count` of the environment's actions as rows of float64, in its own numbering. Raises
        ValueError or TypeError for what has other parts or sizes.
        """
        pairs = zip(leaves_of(self.parts, action), self._layout, strict=True)
        return np.hstack(
            [
                np.asarray(leaf, float).reshape(count, span.stop - span.start)
                for (_, leaf), (span, *_) in pairs
            ]
        )


def leaves_of(parts: Nest, value: Any, path: str = "action") -> Iterator[tuple[str, Any]]:
    """What `value` has for each spec in `parts`, with its path."""
    if isinstance(parts, dict):
        if not isinstance(value, Mapping) or value.keys() != parts.keys():
            raise ValueError(f"{path} must have the keys {list(parts)}.")
        for key, part in parts.items():
            yield from leaves_of(part, value[key], f"{path}/{key}")
    elif isinstance(parts, tuple | list):
        if isinstance(value, Mapping):
            raise ValueError(f"{path} must be a tuple.")
        for place, (part, own) in enumerate(zip(parts, value, strict=True)):
            yield from leaves_of(part, own, f"{path}/{place}")
    else:
        yield path, value


def _filled(parts: Nest, leaves: Iterator[Any]) -> Nest:
    """`tf.nest` would sort a dict's keys, and take longer than a step of many an environment."""
    if isinstance(parts, dict):
        return {key: _filled(part, leaves) for key, part in parts.items()}
    if isinstance(parts, tuple | list):
        return getattr(parts, "_make", tuple)([_filled(part, leaves) for part in parts])
    return next(leaves)


def _kind_of(spec: Any) -> type[Actions]:
    if specs.is_discrete(spec):
        return DiscreteActions
    if not isinstance(spec, tf.TensorSpec):
        return Actions
    if specs.choices_in(spec).size:
        return MixedActions
    has_bounds = isinstance(spec, specs.BoundedTensorSpec)
    if not spec.dtype.is_floating:
        return MultiDiscreteActions if has_bounds and spec.dtype.is_integer else Actions
    return ContinuousActions if np.isfinite(specs.real_bounds(spec)).all() else RealActions
