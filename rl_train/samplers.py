"""How an agent is fed: what is stored, when an update is due, and what a batch is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from rl_train.errors import UserError
from rl_train.runtime.xla import repeat

if TYPE_CHECKING:
    from rl_train.training.learner import Learner
    from rl_train.training.settings import Plan


class Sampler(ABC):
    """An agent names one as its `sampler`. It holds settings only: the state is the learner's."""

    @abstractmethod
    def capacity(self, plan: "Plan", agent: str) -> int:
        """The steps that the replay keeps. Refuses settings that this sampler cannot follow."""

    @abstractmethod
    def run_updates(self, learner: "Learner", step: tf.Tensor) -> None:
        """Makes the updates that are due now that `step` steps have been taken and stored."""


@dataclass(frozen=True)
class Transitions(Sampler):
    """`batch_size` rows drawn from the replay, as often as `Rounds` says."""

    batch_size: int

    def capacity(self, plan: "Plan", agent: str) -> int:
        return plan.replay.capacity

    def run_updates(self, learner: "Learner", step: tf.Tensor) -> None:
        def update() -> None:
            first, keys = learner.first_step.value(), learner.keys().fold("replay")
            learner.update(learner.replay.sample(self.batch_size, keys, step - first, first), step)

        repeat(learner.plan.rounds.updates_due(step - learner.first_step) - learner.updates, update)


@dataclass(frozen=True)
class Once(Sampler):
    """Every step exactly once, in order: a round's steps make one batch."""

    def capacity(self, plan: "Plan", agent: str) -> int:
        if plan.rounds.updates != 1 or plan.rounds.warmup_steps or plan.replay.priorities:
            raise UserError(
                f"{agent} learns from every step exactly once, so Rounds.updates must be 1, "
                "Rounds.warmup_steps 0 and Replay.priorities None."
            )
        return plan.round_steps

    def run_updates(self, learner: "Learner", step: tf.Tensor) -> None:
        def update() -> None:
            learner.update(learner.replay.in_order(), step)

        plan = learner.plan
        if plan.round_steps == plan.num_envs:
            update()
        else:
            repeat((step - learner.first_step) // plan.round_steps - learner.updates, update)


def default_for(batch_size: int | None) -> Sampler:
    return Once() if batch_size is None else Transitions(batch_size)


def sampler_of(agent: Any) -> Sampler:
    """An agent that is older than samplers may use the name for something of its own."""
    return agent.sampler if isinstance(agent.sampler, Sampler) else default_for(agent.batch_size)
