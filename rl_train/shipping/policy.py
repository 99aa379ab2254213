"""A trained policy, loaded from a run without its environment or replay."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import adapters
from rl_train.errors import UserError
from rl_train.gin_plan import GinPlan
from rl_train.interfaces import Agent
from rl_train.keys import Keys
from rl_train.player import assign_all, make_agent
from rl_train.signature import Signature
from rl_train.specs import Nest
from rl_train.stored_run import POLICY_PARTS, StoredRun, acting_weights


def load_policy(root_dir: str | Path, checkpoint: str | int = "latest") -> "Policy":
    """The greedy policy of a run's checkpoint: 'latest', 'best' or a step."""
    folder, stored = StoredRun(root_dir).load(checkpoint, POLICY_PARTS)
    signature = Signature.stored_in(folder)
    with GinPlan.of_run(folder, needs_env=False) as gin_plan:
        agent = make_agent(gin_plan.plan, signature.observation_spec, signature.action_spec)
    if not agent.learns:
        raise UserError(f"{adapters.name_of(agent)} learns nothing, so it has no policy to load.")
    assign_all(agent.policy_variables(), acting_weights(stored))
    return Policy(agent, signature, stored.step)


class Policy:
    """Call it with an observation for an action, or with a batch of them for a batch of actions.

    Observations are as the environment gives them. For a table they are raw values by column.
    """

    def __init__(self, agent: Agent, signature: Signature, step: int) -> None:
        self._agent, self._signature = agent, signature
        self.step = step
        self.arms = signature.arms
        """For a table, the name of each action; otherwise None."""
        self._compiled = tf.function(self._act, autograph=False, reduce_retracing=True)

    def __call__(self, observation: Any) -> Any:
        batch, is_single = self._encode(observation)
        actions = self._compiled(batch).numpy()
        return actions[0] if is_single else actions

    def as_tf_policy(self) -> Any:
        """A `tf_agents.policies.TFPolicy`. For a table it takes the encoded observation."""
        from rl_train.shipping.tf_policy import GreedyPolicy

        return GreedyPolicy(self._act, self._signature)

    def _act(self, observation: Nest) -> tf.Tensor:
        rows = tf.range(tf.shape(tf.nest.flatten(observation)[0])[0])
        action = self._agent.act(
            observation, Keys(0).fold(rows), tf.constant(self.step, tf.int64)
        ).action
        return action + self._signature.first_action if action.dtype.is_integer else action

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
                raise UserError("This policy takes a mapping from column names to raw values.")
            if any(np.ndim(observation[name]) for name in observation.keys()):  # noqa: SIM118
                return encoder.encode(observation), False
            return encoder.encode_row(observation)[None], True
        return _as_batch(spec, observation)


def _as_batch(spec: Nest, observation: Any, gaps: bool = False) -> tuple[Nest, bool]:
    if isinstance(spec, dict | tuple):
        keys = list(spec) if isinstance(spec, dict) else range(len(spec))
        try:
            parts, singles = zip(
                *(_as_batch(spec[key], observation[key]) for key in keys), strict=True
            )
        except (KeyError, IndexError, TypeError):
            raise UserError(f"The observation must have the parts {list(keys)}.") from None
        return (dict(zip(keys, parts, strict=True)) if isinstance(spec, dict) else parts), all(
            singles
        )
    array, shape = np.asarray(observation, spec.dtype.as_numpy_dtype), tuple(spec.shape)
    if shape not in (array.shape, array.shape[1:]):
        raise UserError(
            f"An observation has shape {shape}, or a batch axis before it; not {array.shape}."
        )
    if not gaps and not np.isfinite(array).all():
        raise UserError(
            f"The observation is NaN or infinite at {np.argwhere(~np.isfinite(array))[0].tolist()}."
        )
    return (array[None], True) if array.shape == shape else (array, False)
