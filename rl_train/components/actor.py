"""Acting with memory. Training, evaluation, video and export all act through this."""

import tensorflow as tf

from rl_train import specs
from rl_train.components import wrappers
from rl_train.components.schedules import with_budget
from rl_train.errors import UserError
from rl_train.interfaces import Agent, Decision
from rl_train.keys import Keys
from rl_train.specs import Nest


class Actor:
    """For an agent with no memory, every state is the empty nest."""

    def __init__(self, agent: Agent, budget: int | None = None) -> None:
        self._agent, self._budget = agent, budget
        self.state_spec: Nest = wrappers.core(agent).state_spec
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
            decision = self._agent.act(observation, keys, step, explore=explore, **memory)
        if self.has_memory and not tf.nest.flatten(decision.state):
            raise UserError(
                f"{wrappers.name_of(self._agent)}.state_spec declares a memory, so `act` must "
                "return Decision(action, state=...). If it is something else, give it another name."
            )
        return decision

    def carried(self, state: Nest, starts: tf.Tensor) -> Nest:
        """The state to act on next: the initial one in each row where an episode `starts`."""
        state = specs.cast_like(self.state_spec, state)
        return specs.select_rows(starts, self.initial_state(starts.shape[0]), state)
