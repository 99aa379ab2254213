"""A loaded policy behind TF-Agents' interface."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents import trajectories
from tf_agents.policies.tf_policy import TFPolicy

from rl_train import specs
from rl_train.loop.signature import Signature
from rl_train.specs import Nest, Variables


class GreedyPolicy(TFPolicy):
    def __init__(
        self,
        act: Callable[[Nest, Nest], tuple[Nest, Nest]],
        weights: Variables,
        signature: Signature,
        state_spec: Nest,
    ) -> None:
        spec = signature.actions.env_spec
        if packing := signature.actions.packing:
            spec = packing.parts
        elif signature.actions.is_exact:  # int64, as TF-Agents' own gym wrapper has it.
            spec = specs.BoundedTensorSpec(spec.shape, tf.int64, spec.minimum, spec.maximum)
        super().__init__(trajectories.time_step_spec(signature.observation_spec), spec, state_spec)
        self._act = act
        self._weights = list(weights.values())  # PolicySaver saves what it finds on the policy.

    def _distribution(self, time_step: Any, policy_state: Any) -> trajectories.PolicyStep:
        action, state = self._act(time_step.observation, policy_state)
        action = specs.cast_like(self.action_spec, action)
        certain = tf.nest.map_structure(tfp.distributions.Deterministic, action)
        return trajectories.PolicyStep(certain, state)
