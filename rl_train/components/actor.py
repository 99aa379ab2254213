"""Acting with memory. Training, evaluation, video and export all act through this."""

import inspect

import tensorflow as tf

from rl_train import specs
from rl_train.components import wrappers
from rl_train.components.schedules import with_budget
from rl_train.interfaces import Agent, Decision
from rl_train.keys import Keys
from rl_train.specs import Nest


class Actor:
    """For an agent with no memory, every state is the empty nest."""

    def __init__(self, agent: Agent, budget: int | None = None) -> None:
        self._agent, self._budget = agent, budget
        core = wrappers.core(agent)
        # An agent that is older than memory may use the name `state_spec` for something else.
        takes_state = "state" in inspect.signature(core.act).parameters
        self.state_spec: Nest = core.state_spec if takes_state else ()
        self.has_memory = bool(tf.nest.flatten(self.state_spec))

    def initial_state(self, size: int | tf.Tensor) -> Nest:
        return tf.nest.map_structure(
            lambda leaf: tf.zeros([size, *leaf.shape], leaf.dtype), self.state_spec
        )

    def act(
        self, observation: Nest, state: Nest, keys: Keys, step: tf.Tensor, explore: bool = False
    ) -> Decision:
        memory = {"state": specs.cast_like(self.state_spec, state)} if self.has_memory else {}
        with with_budget(self._budget):
            return self._agent.act(observation, keys, step, explore=explore, **memory)

    def carried(self, state: Nest, starts: tf.Tensor) -> Nest:
        """The state to act on next: the initial one in each row where an episode `starts`."""
        state = specs.cast_like(self.state_spec, state)
        return specs.select_rows(starts, self.initial_state(starts.shape[0]), state)
