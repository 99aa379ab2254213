"""How an agent is fed: what is stored, when an update is due, and what a batch is."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from rl_train.errors import UserError
from rl_train.keys import Keys
from rl_train.runtime.xla import repeat

if TYPE_CHECKING:
    from rl_train.interfaces import Batch
    from rl_train.replay import ReplayBuffer
    from rl_train.training.learner import Learner
    from rl_train.training.settings import Plan


class Sampler(ABC):
    """An agent names one as its `sampler`. It holds settings only: the state is the learner's."""

    stores_frames_once = True

    @abstractmethod
    def capacity(self, plan: "Plan", agent: str) -> int:
        """The steps that the replay keeps. Refuses settings that this sampler cannot follow."""

    @abstractmethod
    def run_updates(self, learner: "Learner", step: tf.Tensor) -> None:
        """Makes the updates that are due now that `step` steps have been taken and stored."""

    def first_update(self, plan: "Plan") -> tuple[int, str]:
        """The steps that a run takes before its first update, and how to make them fewer."""
        return 0, ""


@dataclass(frozen=True)
class Transitions(Sampler):
    """`batch_size` rows drawn from the replay, as often as `Rounds` says."""

    batch_size: int

    def capacity(self, plan: "Plan", agent: str) -> int:
        return plan.replay.capacity

    def first_update(self, plan: "Plan") -> tuple[int, str]:
        every, warmup = (
            each if isinstance(each, int) else each.of(plan.budget_steps)
            for each in (plan.rounds.steps, plan.rounds.warmup_steps)
        )
        cure = (
            "shorten the warm-up, Rounds.warmup_steps" if warmup >= every else "lower Rounds.steps"
        )
        return (warmup // every + 1) * every, cure

    def run_updates(self, learner: "Learner", step: tf.Tensor) -> None:
        def draw() -> "Batch":
            first, keys = learner.first_step.value(), learner.keys().fold("replay")
            return self._draw(learner.replay, keys, step - first, first)

        def update() -> None:
            learner.update(learner.drawn(draw), step)

        counted = step - learner.first_step + learner.skipped_warmup
        repeat(learner.plan.rounds.updates_due(counted) - learner.updates, update)

    def _draw(
        self, replay: "ReplayBuffer", keys: Keys, own: tf.Tensor, before: tf.Tensor
    ) -> "Batch":
        return replay.sample(self.batch_size, keys, own, before)


@dataclass(frozen=True, init=False)
class Sequences(Transitions):
    """`batch_size` runs of one environment's steps, which may cross the ends of episodes.

    Each has `burn_in` steps of weight 0, which only warm a memory up, and then `length` more.
    """

    length: int
    burn_in: int

    def __init__(self, length: int, burn_in: int = 0, batch_size: int = 32) -> None:
        vars(self).update(length=length, burn_in=burn_in, batch_size=batch_size)

    def capacity(self, plan: "Plan", agent: str) -> int:
        if plan.replay.capacity < (least := (self.burn_in + self.length) * plan.env_count):
            raise UserError(f"Replay.capacity must be at least {least:,} for {agent}'s sequences.")
        return plan.replay.capacity

    def _draw(
        self, replay: "ReplayBuffer", keys: Keys, own: tf.Tensor, before: tf.Tensor
    ) -> "Batch":
        batch = replay.sample(self.batch_size, keys, own, before, length=self.burn_in + self.length)
        counts = np.arange(self.burn_in + self.length) >= self.burn_in
        return dataclasses.replace(batch, weight=batch.weight * np.float32(counts))


@dataclass(frozen=True)
class Rollout(Sampler):
    """`length` steps of every environment go to `Agent.prepare`, and are then learned from in
    `epochs` passes of `minibatches` shuffled batches. Rows that do not fill a batch sit a pass out.

    With `sequence_length`, what is shuffled is pieces of that many steps.
    """

    length: int
    epochs: int
    minibatches: int
    sequence_length: int | None = None

    stores_frames_once = False  # Short episodes would lose theirs, and every row is needed.

    def capacity(self, plan: "Plan", agent: str) -> int:
        rounds, replay = plan.rounds, plan.replay
        if (rounds.updates, rounds.warmup_steps, replay.n_step, replay.priorities) != (
            1,
            0,
            1,
            None,
        ):
            raise UserError(
                f"{agent} learns from whole rollouts, so Rounds.updates and Replay.n_step must be "
                "1, Rounds.warmup_steps 0 and Replay.priorities None."
            )
        if self.length % (self.sequence_length or 1):
            raise UserError(f"{agent}'s rollout length must be a multiple of its sequence_length.")
        if (pieces := self._pieces(plan)) < self.minibatches:
            raise UserError(
                f"{agent}'s rollout has {pieces} rows or sequences, too few for {self.minibatches} "
                "minibatches. Raise train_eval.num_envs or the rollout's length."
            )
        return self.length * plan.env_count

    def first_update(self, plan: "Plan") -> tuple[int, str]:
        return self.length * plan.env_count, (
            f"shorten the rollout, which is {self.length:,} steps of each of "
            f"train_eval.num_envs = {plan.env_count:,} environments"
        )

    def run_updates(self, learner: "Learner", step: tf.Tensor) -> None:
        played = (step - learner.first_step) // learner.replay.capacity
        learned = learner.updates // (self.epochs * self.minibatches)
        # XLA would hoist the gathering of the rollout out of a loop, and do it at every step.
        tf.cond(played > learned, lambda: self._learn(learner, step), lambda: None)

    def _pieces(self, plan: "Plan") -> int:
        return plan.env_count * (self.length // (self.sequence_length or 1))

    def _learn(self, learner: "Learner", step: tf.Tensor) -> None:
        rollout = learner.replay.by_environment()
        rollout = dataclasses.replace(rollout, extras=learner.agent.prepare(rollout, step))
        count = self._pieces(learner.plan)
        shape = [count, self.sequence_length] if self.sequence_length else [count]
        pieces = rollout.map(lambda rows: tf.reshape(rows, [*shape, *rows.shape[2:]]))
        size = count // self.minibatches
        draws = learner.keys().fold("shuffle").uniform([self.epochs, count])
        order = tf.argsort(draws, stable=True)[:, : size * self.minibatches]
        order, first = tf.reshape(order, [-1, size]), learner.updates.value()

        def update() -> None:
            chosen = tf.gather(order, learner.updates - first)
            learner.update(pieces.map(lambda rows: tf.gather(rows, chosen)), step)

        repeat(tf.constant(order.shape[0]), update)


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
        if plan.round_steps == plan.env_count:
            update()
        else:
            repeat((step - learner.first_step) // plan.round_steps - learner.updates, update)


def default_for(batch_size: int | None) -> Sampler:
    return Once() if batch_size is None else Transitions(batch_size)


def sampler_of(agent: Any) -> Sampler:
    """An agent that is older than samplers may use the name for something of its own."""
    return agent.sampler if isinstance(agent.sampler, Sampler) else default_for(agent.batch_size)
