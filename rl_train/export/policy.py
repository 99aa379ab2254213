"""A trained policy, loaded from a run without its environment or replay."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions
from rl_train.components import masks, wrappers
from rl_train.components.actor import Actor
from rl_train.configuration.python_terms import python_terms
from rl_train.errors import UserError, import_tf_agents, warn
from rl_train.experiment.gin_plan import GinPlan
from rl_train.export import exporter
from rl_train.export.output import checked_output
from rl_train.interfaces import Agent
from rl_train.keys import Keys
from rl_train.loop import examples
from rl_train.loop.setup import assign_all, make_agent
from rl_train.loop.signature import Signature
from rl_train.mirror import copies
from rl_train.runtime.host_call import OneRow
from rl_train.specs import Nest
from rl_train.storage import provenance
from rl_train.storage.checkpoints import EXAMPLES
from rl_train.storage.stored_run import POLICY_PARTS, RECOMMENDED, StoredRun, acting_weights
from rl_train.tables.encoder import Encoder


@python_terms()
def load_policy(
    root_dir: str | Path | None = None,
    checkpoint: str | int = RECOMMENDED,
    *,
    agent: Callable[..., Agent] | None = None,
    mirror: str | None = None,
    accept_changes: bool = False,
) -> "Policy":
    """The greedy policy of a run's checkpoint: 'recommended', 'latest', 'best' or a step.

    `agent` is what `train_eval` was given, for a run whose agent cannot be found by name.
    A `mirror` is fetched first, to `root_dir` if that is given. Its URL may also stand for that.
    A policy that no longer acts as it did in training is refused, unless you `accept_changes`.
    """
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(copies.readable(root_dir, mirror))
        policy = load(folder, checkpoint, agent, accept_changes)
        weakref.finalize(policy, stack.pop_all().close)  # An export reads the folder again.
    return policy


def load(
    root_dir: str | Path,
    checkpoint: str | int,
    given: Callable[..., Agent] | None = None,
    accept_changes: bool = False,
) -> "Policy":
    folder, stored = (run := StoredRun(root_dir)).load(checkpoint, (*POLICY_PARTS, EXAMPLES))
    run.warn_of_limits(folder, stored.step)
    signature = Signature.stored_in(folder)
    weights, step = acting_weights(stored), stored.step

    def build(signature: Signature) -> Policy:
        with GinPlan.of_run(folder, needs_env=False, agent=given) as gin_plan:
            agent = make_agent(gin_plan.plan, signature)
        if not agent.learns:
            name = wrappers.name_of(agent)
            raise UserError(f"{name} learns nothing, so it has no policy to load.")
        assign_all(agent.policy_variables(), weights)
        policy = Policy(agent, signature, step, gin_plan.plan.budget_steps)
        policy._rebuild = build
        learnt = folder.whole_header().get("dataset", {}).get("learnt_episodes", "")
        policy._learnt_episodes = np.frombuffer(bytes.fromhex(learnt), "<u8")
        return policy

    policy = build(signature)
    if kept := stored.parts.get(EXAMPLES):
        policy._met = examples.observations(kept, signature.observation_spec)
        now = examples.take(policy._agent, policy._actor, policy._met, step)
        if (count := examples.differing(kept, now)) and not accept_changes:
            raise UserError(
                f"The policy of {folder.path} acts otherwise than it did in training, on {count} "
                f"of {len(kept['action'])} observations that it met. The code of its agent or "
                "network has changed, or `act` reads something that policy_variables() lacks. To "
                "use it all the same, give --accept_changes."
            )
    elif changed := provenance.changes_since(folder.whole_header(), {}):
        warn(f"This has changed since {folder.path} was trained: {provenance.listed(changed)}.")
    return policy


class Policy:
    """Call it with an observation for an action, or with a batch of them for a batch of actions.

    Observations are as the environment gives them. For a table they are raw values: by column, or
    in the columns' order. An action that is a tuple or a dict has the batch axis in each part.

    One that `has_memory` is called as `action, state = policy(observation, state)`, with a state
    of None as an episode starts.
    """

    def __init__(
        self, agent: Agent, signature: Signature, step: int, budget: int | None = None
    ) -> None:
        self._agent, self._signature = agent, signature
        self._rebuild: Callable[[Signature], Policy] | None = None
        self._met: Nest | None = None
        """Observations from training."""
        self._learnt_episodes = np.zeros(0, "<u8")
        """The digests of the recorded episodes that it has learned from."""
        self._actor = Actor(agent, budget)
        self.has_memory = self._actor.has_memory
        self.step = step
        self.arms = signature.arms
        """For a table, the name of each action; otherwise None."""
        self._compiled = tf.function(self._act, autograph=False, reduce_retracing=True)
        self._for_one: OneRow | None = None
        spec, self._plain_layout = signature.observation_spec, None
        is_array = not (tf.nest.is_nested(spec) or signature.encoder or self.has_memory)
        if is_array and spec.dtype.is_floating and spec.shape.rank:
            self._plain_layout = tuple(spec.shape), spec.dtype.as_numpy_dtype

    def __call__(self, observation: Any, state: Any = None) -> Any:
        may_compile = not tf.config.functions_run_eagerly()  # A forked worker cannot.
        if may_compile and self._for_one and state is None and self._is_plain(observation):
            return self._for_one(observation[None], ())
        batch, is_single = self._encode(observation)
        size = 1 if is_single else len(tf.nest.flatten(batch)[0])
        if state is None:
            state = self.initial_state(size) if self.has_memory else ()
        elif not self.has_memory:
            raise UserError("This policy has no memory, so it takes no state.")
        else:
            state = _as_state(self._actor.state_spec, state, [] if is_single else [size])
        if is_single and may_compile:
            act = self._act if self.has_memory else lambda *given: self._act(*given)[0]
            self._for_one = self._for_one or OneRow(act, (batch, state))
            return self._for_one(batch, state)
        action, state = tf.nest.map_structure(
            lambda rows: rows.numpy()[0] if is_single else rows.numpy(),
            self._compiled(batch, state),
        )
        return (action, state) if self.has_memory else action

    def initial_state(self, batch_size: int | None = None) -> Any:
        """The memory as an episode starts, which is zeros: for one observation, or for a batch."""
        rows = [] if batch_size is None else [batch_size]
        return tf.nest.map_structure(
            lambda leaf: np.zeros([*rows, *leaf.shape], leaf.dtype.as_numpy_dtype),
            self._actor.state_spec,
        )

    @python_terms()
    def export(self, output: str | Path, *, format: str) -> dict[str, str]:
        """Does what `python -m rl_train.export` does, and returns what that prints, by name."""
        return dict(exporter.export(self, format, checked_output(output, format)))

    def as_tf_policy(self) -> Any:
        """A `tf_agents.policies.TFPolicy`. For a table it takes the encoded observation."""
        import_tf_agents("tf_agents", "as_tf_policy")
        from rl_train.export.tf_policy import GreedyPolicy

        return GreedyPolicy(
            self._act, self._agent.policy_variables(), self._signature, self._actor.state_spec
        )

    def _in_float32(self) -> "Policy":
        """The same weights, in an agent whose floating-point inputs and actions are all float32."""
        own = self._signature
        both = own.observation_spec, own.action_parts or own.action_spec
        if self._rebuild is None or not any(map(_is_other_float, tf.nest.flatten(both))):
            return self
        observation, action = tf.nest.map_structure(_as_float32, both)
        return self._rebuild(
            dataclasses.replace(
                own,
                observation_spec=observation,
                action_spec=Actions.of(action).spec,
                action_parts=own.action_parts and action,
            )
        )

    def _act(self, observation: Nest, state: Nest) -> tuple[Nest, Nest]:
        rows = tf.range(tf.shape(tf.nest.flatten(observation)[0])[0])
        keys, step = Keys(0).fold(rows), tf.constant(self.step, tf.int64)
        decision = self._actor.act(observation, state, keys, step)
        return self._signature.actions.for_env(decision.action), decision.state

    def _is_plain(self, observation: Any) -> bool:
        """Whether it is one finite array that is already as the agent sees it."""
        return (
            type(observation) is np.ndarray
            and (observation.shape, observation.dtype) == self._plain_layout
            and specs.is_finite(observation)
        )

    def _encode(self, observation: Any) -> tuple[Nest, bool]:
        """A batch as the agent sees it, and whether it was a single observation."""
        encoder, spec = self._signature.encoder, self._signature.observation_spec
        if encoder and self._signature.takes_matrix:
            matrix, is_single = _as_batch(
                tf.TensorSpec([len(encoder.columns)], tf.float64), observation, gaps=True
            )
            return encoder.encode_matrix(matrix), is_single
        if encoder:
            if not hasattr(observation, "keys"):
                observation = _by_column(encoder, observation)
            if any(np.ndim(observation[name]) for name in observation.keys()):  # noqa: SIM118
                return encoder.encode(observation), False
            return encoder.encode_row(observation)[None], True
        batch, is_single = _as_batch(spec, observation)
        if masks.has_mask(batch) and not self._signature.actions.allows_any(batch[masks.MASK]):
            raise UserError(f"The observation's {masks.MASK} allows no action.")
        return batch, is_single


def _by_column(encoder: Encoder, observation: Any) -> dict[str, Any]:
    names = [column.name for column in encoder.columns]
    rows = np.atleast_1d(np.asarray(observation, None if hasattr(observation, "dtype") else object))
    if rows.ndim > 2 or rows.shape[-1] != len(names):
        raise UserError(
            "This policy takes a mapping from column names to raw values, or those values in this "
            f"order: {', '.join(names)}."
        )
    return dict(zip(names, rows.T, strict=True))


def _as_state(spec: Nest, state: Any, rows: list[int]) -> Nest:
    def as_rows(leaf: tf.TensorSpec, given: Any) -> np.ndarray:
        if np.shape(given) != (shape := (*rows, *leaf.shape)):
            raise UserError(f"The state must have shape {shape} here, not {np.shape(given)}.")
        return np.asarray(given, leaf.dtype.as_numpy_dtype).reshape(-1, *leaf.shape)

    is_nested = tf.nest.is_nested(spec)
    return tf.nest.map_structure(as_rows, spec, state) if is_nested else as_rows(spec, state)


def _is_other_float(spec: tf.TensorSpec) -> bool:
    return spec.dtype.is_floating and spec.dtype != tf.float32


def _as_float32(spec: tf.TensorSpec) -> tf.TensorSpec:
    if not _is_other_float(spec):
        return spec
    if not isinstance(spec, specs.BoundedTensorSpec):
        return tf.TensorSpec(spec.shape, tf.float32)
    with np.errstate(over="ignore"):
        low, high = spec.minimum.astype(np.float32), spec.maximum.astype(np.float32)
    # Rounded inwards: the float32 nearest to 0.1 lies outside a bound of 0.1.
    inner_low = np.where(low < spec.minimum, np.nextafter(low, high), low)
    inner_high = np.where(high > spec.maximum, np.nextafter(high, low), high)
    return specs.BoundedTensorSpec(spec.shape, tf.float32, inner_low, inner_high, spec.name)


def _as_array(spec: tf.TensorSpec, observation: Any) -> np.ndarray:
    """In the spec's dtype, unless that would make other numbers of them."""
    if spec.dtype.is_floating:
        return np.asarray(observation, spec.dtype.as_numpy_dtype)
    given = np.asarray(observation)
    with np.errstate(invalid="ignore"):
        array = given.astype(spec.dtype.as_numpy_dtype)
    if (changed := array != given).any():
        raise UserError(
            f"The observation holds {given[changed][0]}, and its dtype is {spec.dtype.name}."
        )
    if (
        specs.is_categorical(spec)
        and (out := (array < spec.minimum) | (array > spec.maximum)).any()
    ):
        raise UserError(
            f"The observation is {array[out][0]}, outside {spec.minimum} to {spec.maximum}."
        )
    return array


def _as_batch(spec: Nest, observation: Any, gaps: bool = False) -> tuple[Nest, bool]:
    if isinstance(spec, tuple) and not spec:  # A part that is left out.
        return (), True
    if isinstance(spec, dict | tuple):
        keys = list(spec) if isinstance(spec, dict) else range(len(spec))
        try:
            parts, singles = zip(
                *(_as_batch(spec[key], observation[key]) for key in keys), strict=True
            )
        except (KeyError, IndexError, TypeError):
            hint = f" This policy keeps to the environment's {masks.MASK}." * masks.has_mask(spec)
            raise UserError(f"The observation must have the parts {list(keys)}.{hint}") from None
        batch = dict(zip(keys, parts, strict=True)) if isinstance(spec, dict) else parts
        return batch, all(singles)
    array, shape = _as_array(spec, observation), tuple(spec.shape)
    if shape not in (array.shape, array.shape[1:]):
        raise UserError(
            f"An observation has shape {shape}, or a batch axis before it; not {array.shape}."
        )
    if not gaps and not np.isfinite(array).all():
        raise UserError(
            f"The observation is NaN or infinite at {np.argwhere(~np.isfinite(array))[0].tolist()}."
        )
    return (array[None], True) if array.shape == shape else (array, False)
