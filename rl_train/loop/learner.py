"""Stores rows and makes the updates, wherever the rows come from.

There is a kind of learner for each kind of sampler, and `learner_class` picks it.
"""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components import wrappers
from rl_train.components.devices import Devices, as_program, run_part
from rl_train.components.schedules import steps_of, with_budget
from rl_train.errors import UserError, warn
from rl_train.interfaces import Agent, Batch, Transition, Update
from rl_train.keys import Keys
from rl_train.loop.metrics import Metrics
from rl_train.loop.settings import Rounds
from rl_train.replay import Replay, ReplayBuffer
from rl_train.replay.recorded import RecordedSteps
from rl_train.runtime.xla import as_one_task, ascending, repeat
from rl_train.samplers import Once, Rollout, Sampler, Sequences, Transitions
from rl_train.specs import Nest

_HEAD_START_ROWS = 256  # in a batch, for an agent that does not sample its own


@dataclass(frozen=True)
class LearnerSettings:
    """As in `train_eval`. Rows come `num_envs` at a time, one from each stream of episodes."""

    budget: int
    num_envs: int = 1
    rounds: Rounds = field(default_factory=Rounds)
    replay: Replay = field(default_factory=Replay)
    devices: Devices = field(default_factory=Devices)
    weight_averaging: float | None = None
    recorded: Transition | None = None
    """The steps of a data set, as `RecordedSteps` takes them."""


class WeightAverage:
    """The policy's exponential average, for evaluation and export. With no `decay` it is empty."""

    def __init__(self, agent: Agent, decay: float | None) -> None:
        self._decay = decay
        self._weights = {} if decay is None else agent.policy_variables()
        if decay is not None and not (
            self._weights and all(v.trainable for v in self._weights.values())
        ):
            raise UserError(
                f"train_eval.weight_averaging needs a policy that is a network alone, and "
                f"{wrappers.name_of(agent)}'s is not."
            )
        self.variables = specs.zero_variables(self._weights)

    def restart(self) -> None:
        specs.assign(self.variables, self._weights)

    def update(self, updates_before: tf.Tensor) -> None:
        if self._decay is None:
            return
        # A short memory at first, or the untrained weights would linger.
        count = tf.cast(updates_before, tf.float32)
        decay = tf.minimum(self._decay, (1 + count) / (10 + count))
        for name, average in self.variables.items():
            kept = tf.cast(decay, average.dtype)
            average.assign(kept * average + (1 - kept) * self._weights[name])


class Learner(ABC):
    """`spec` and `extras_spec` are those of one row."""

    _stores_frames_once = True

    def __init__(
        self,
        agent: Agent,
        spec: Transition,
        settings: LearnerSettings,
        extras_spec: Nest = (),
        stacks_frames: bool = False,
    ) -> None:
        self._agent, self._settings, self._name = agent, settings, wrappers.name_of(agent)
        self.metrics = Metrics(settings.num_envs, agent.statistic_names if agent.learns else ())
        # A variable, so that another seed needs no new compilation.
        self.seed = specs.zero_variable(dtype=tf.int64)
        # Where a warm start took up the count. The replay and the warm-up begin there.
        self.first_step = specs.zero_variable(dtype=tf.int64)
        self.skipped_warmup = specs.zero_variable(dtype=tf.int64)
        self.updates = specs.zero_variable(dtype=tf.int64)
        with tf.device(None):  # Beside the weights, wherever the rest lives.
            self.average = WeightAverage(agent, settings.weight_averaging)
        self.replay = ReplayBuffer(
            spec,
            self._capacity() if agent.learns else 1,
            settings.num_envs,
            agent.discount,
            settings.replay.n_step,
            settings.replay.priorities,
            stacks_frames and self._stores_frames_once and not tf.nest.is_nested(spec.observation),
            extras_spec,
        )
        self.recorded = None
        if settings.recorded:
            self._check_takes_recorded(extras_spec)
            n_step = settings.replay.n_step
            self.recorded = RecordedSteps(
                self._clipped(settings.recorded),
                spec._replace(is_active=()),
                agent.discount,
                n_step,
            )
            self._make_head_start = as_program(settings.devices, self._head_start)

    def initialize(self, seed: int, first_step: int = 0) -> None:
        specs.assign([self.seed, self.first_step], [seed, first_step])
        specs.clear([self.skipped_warmup, self.updates])
        self.metrics.initialize()
        self.average.restart()
        self.replay.initialize()

    def begin_with_recorded(self) -> None:
        """Shows the agent any data set, and makes the updates of `Rounds.head_start`."""
        if self.recorded:
            with with_budget(self._settings.budget):
                for steps in self.recorded.chunks():
                    self._agent.observe(steps, tf.constant(0, tf.int64))
                if self._settings.rounds.head_start:
                    self._make_head_start()
            self.average.restart()

    def first_update(self) -> tuple[int, str]:
        """The steps that come before it, and how to make them fewer."""
        return 0, ""

    def require_update(self, steps: int, length: str) -> None:
        """Refuses a run that would score an untrained policy. `length` is the setting to raise."""
        needed, cure = self.first_update()
        if self._agent.learns and steps < needed:
            raise UserError(
                f"{self._name} would learn nothing in {steps:,} steps: its first update comes "
                f"after {needed:,}. Raise {length}, or {cure}."
            )

    def ensure_update(self, steps: int) -> None:
        """As a run of `steps` steps begins."""
        self.require_update(steps, "train_eval.num_steps")

    def store(self, transition: Transition, extras: Nest, step: tf.Tensor) -> Transition:
        """Takes in `num_envs` rows, and gives them back as the agent is to see them. The first of
        them is step number `step`.
        """
        if not self._agent.learns:
            return transition
        transition = self._clipped(transition)
        as_one_task(step, lambda: self.replay.add(transition, step - self.first_step, extras))
        return transition

    def learn(self, transition: Transition, step: tf.Tensor) -> None:
        """Shows the agent what `store` has just taken in, and makes the updates that are due."""
        self.observe(transition, step)
        self.catch_up(step + self._settings.num_envs)

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        if self._agent.learns:
            with with_budget(self._settings.budget):
                self._agent.observe(transition, step)

    def catch_up(self, step: tf.Tensor) -> None:
        """Makes the updates that are due once `step` steps have been taken."""
        if self._agent.learns:
            with with_budget(self._settings.budget):
                self._make_due_updates(step)

    def update(self, batch: Batch, step: tf.Tensor) -> None:
        """Every update of every agent is made here."""
        with with_budget(self._settings.budget):
            update = self._agent.update(batch, self._keys().fold("agent"), step)
        run_part(self._settings.devices, lambda: self._record(batch, update, step))

    def _clipped(self, transition: Transition) -> Transition:
        if not self._settings.replay.clip_rewards:
            return transition
        return transition._replace(reward=tf.clip_by_value(transition.reward, -1, 1))

    def _check_takes_recorded(self, extras_spec: Nest) -> None:
        sampler, cause = self._agent.sampler, None
        if isinstance(sampler, Once) or not self._agent.learns:
            cause = "a bandit learns from a log through rl_train.logged"
        elif tf.nest.flatten(wrappers.core(self._agent).state_spec):
            cause = "a log does not hold its memory"
        elif isinstance(sampler, Rollout) and not self._settings.rounds.head_start:
            cause = "it learns from its own rollouts, and Rounds.head_start is 0"
        elif not isinstance(sampler, Rollout) and (
            isinstance(sampler, Sequences) or tf.nest.flatten(extras_spec)
        ):
            cause = "a log holds single steps, without an agent's extras"
        elif self._settings.replay.priorities:
            cause = "recorded steps have no Replay.priorities"
        if cause:
            raise UserError(f"{self._name} cannot take train_eval.dataset: {cause}.")

    def _head_start(self) -> None:
        """Its steps count up to 0, so that schedules stay at their start and targets move."""
        rounds, keys = self._settings.rounds, Keys(self.seed).fold("head start")
        size = getattr(self._agent.sampler, "batch_size", _HEAD_START_ROWS)

        def update(number: tf.Tensor) -> list[tf.Tensor]:
            assert self.recorded is not None
            batch = self.recorded.sample(size, keys.fold(number).fold("replay"))
            step = number * steps_of(rounds.steps) // rounds.updates
            self._agent.update(batch, keys.fold(number).fold("agent"), step)
            return [number + 1]

        tf.while_loop(lambda number: number < 0, update, [np.int64(-rounds.head_start)])

    @abstractmethod
    def _capacity(self) -> int:
        """The steps that the replay keeps. Refuses settings that the sampler cannot follow."""

    @abstractmethod
    def _make_due_updates(self, step: tf.Tensor) -> None:
        """Now that `step` steps have been taken and stored."""

    def _keys(self) -> Keys:
        """The key of the update that comes next."""
        return Keys(self.seed).fold("update").fold(self.updates.value())

    def _record(self, batch: Batch, update: Update, step: tf.Tensor) -> None:
        self.replay.report_errors(batch, update.errors)
        self.metrics.record_update(update.statistics, step)
        self.average.update(self.updates.value())
        self.updates.assign_add(1)


class ReplayLearner(Learner):
    """For `Transitions` and `Sequences`."""

    def first_update(self) -> tuple[int, str]:
        rounds = self._settings.rounds
        with with_budget(self._settings.budget):
            every, warmup = steps_of(rounds.steps), steps_of(rounds.warmup_steps)
        cure = (
            "shorten the warm-up, Rounds.warmup_steps" if warmup >= every else "lower Rounds.steps"
        )
        return (warmup // every + 1) * every, cure

    def ensure_update(self, steps: int) -> None:
        """A warm-up that would take the whole run ends halfway instead."""
        if self._agent.learns and steps < (needed := self.first_update()[0]):
            self.skipped_warmup.assign(needed - (first := -(-steps // 2)))
            warn(
                f"The warm-up would leave no update in {steps:,} steps, so learning starts after "
                f"{first:,}, not {needed:,}."
            )

    def draw(self, stored: tf.Tensor, step: tf.Tensor) -> Batch:
        """The next update's batch, once `stored` rows have come in. Schedules follow `step`."""
        sampler = self._agent.sampler
        assert isinstance(sampler, Transitions | Sequences)
        arguments = sampler.batch_size, self._keys().fold("replay"), stored, step - stored
        with with_budget(self._settings.budget):
            if self.recorded:  # Half of each batch, as in RLPD (Ball et al., 2023).
                own = self.replay.sample((half := -(-arguments[0] // 2)), *arguments[1:])
                left = 1 - step / steps_of(self._settings.rounds.imitation_steps)
                others = arguments[0] - half, self._keys().fold("data")
                return self.recorded.added_to(
                    own, *others, tf.cast(tf.nn.relu(left) ** 4, tf.float32)
                )
            if isinstance(sampler, Transitions):
                return self.replay.sample(*arguments)
            batch = self.replay.sample(*arguments, length=sampler.burn_in + sampler.length)
        counts = np.arange(sampler.burn_in + sampler.length) >= sampler.burn_in
        return dataclasses.replace(batch, weight=batch.weight * np.float32(counts))

    def _capacity(self) -> int:
        sampler, capacity = self._agent.sampler, self._settings.replay.capacity
        if isinstance(sampler, Sequences):
            least = (sampler.burn_in + sampler.length) * self._settings.num_envs
            if capacity < least:
                raise UserError(
                    f"Replay.capacity must be at least {least:,} for {self._name}'s sequences."
                )
        return capacity

    def _make_due_updates(self, step: tf.Tensor) -> None:
        def draw() -> dict[str, Nest]:
            return vars(self.draw(step - self.first_step, step))

        def update() -> None:
            self.update(Batch(**run_part(self._settings.devices, draw)), step)

        counted = step - self.first_step + self.skipped_warmup
        repeat(self._settings.rounds.updates_due(counted) - self.updates, update)


class OfflineLearner(Learner):
    """Each step is one update on recorded steps."""

    def _capacity(self) -> int:
        if not isinstance(self._agent.sampler, Transitions):
            raise UserError(
                f"train_eval.offline needs an agent that samples, and {self._name} does not."
            )
        return 1

    def _make_due_updates(self, step: tf.Tensor) -> None:
        assert self.recorded is not None
        assert isinstance(self._agent.sampler, Transitions)
        keys = self._keys().fold("data")
        self.update(self.recorded.sample(self._agent.sampler.batch_size, keys), step)

    def learn_recorded(self, step: tf.Tensor) -> None:
        self._make_due_updates(step)


class RolloutLearner(Learner):
    _stores_frames_once = False  # Short episodes would lose theirs, and every row is needed.

    @property
    def _sampler(self) -> Rollout:
        assert isinstance(self._agent.sampler, Rollout)
        return self._agent.sampler

    def first_update(self) -> tuple[int, str]:
        length, num_envs = self._sampler.length, self._settings.num_envs
        return length * num_envs, (
            f"shorten the rollout, which is {length:,} steps of each of "
            f"train_eval.num_envs = {num_envs:,} environments"
        )

    def _capacity(self) -> int:
        rounds, replay, sampler = self._settings.rounds, self._settings.replay, self._sampler
        if rounds.updates != 1 or rounds.warmup_steps or replay.n_step != 1 or replay.priorities:
            raise UserError(
                f"{self._name} learns from whole rollouts, so Rounds.updates and Replay.n_step "
                "must be 1, Rounds.warmup_steps 0 and Replay.priorities None."
            )
        if sampler.length % (sampler.sequence_length or 1):
            raise UserError(
                f"{self._name}'s rollout length must be a multiple of its sequence_length."
            )
        if (pieces := self._pieces()) < sampler.minibatches:
            raise UserError(
                f"{self._name}'s rollout has {pieces} rows or sequences, too few for "
                f"{sampler.minibatches} minibatches. Raise train_eval.num_envs or the rollout's "
                "length."
            )
        return sampler.length * self._settings.num_envs

    def _make_due_updates(self, step: tf.Tensor) -> None:
        played = (step - self.first_step) // self.replay.capacity
        learned = self.updates // (self._sampler.epochs * self._sampler.minibatches)
        # XLA would hoist the gathering of the rollout out of a loop, and do it at every step.
        tf.cond(played > learned, lambda: self._learn_rollout(step), lambda: None)

    def _pieces(self) -> int:
        each = self._sampler.length // (self._sampler.sequence_length or 1)
        return self._settings.num_envs * each

    def _learn_rollout(self, step: tf.Tensor) -> None:
        sampler, count, rollout = self._sampler, self._pieces(), self.replay.by_environment()
        rollout = dataclasses.replace(rollout, extras=self._agent.prepare(rollout, step))
        shape = [count, sampler.sequence_length] if sampler.sequence_length else [count]
        pieces = rollout.map(lambda rows: tf.reshape(rows, [*shape, *rows.shape[2:]]))
        size = count // sampler.minibatches
        draws = self._keys().fold("shuffle").uniform([sampler.epochs, count])
        order = ascending(draws)[:, : size * sampler.minibatches]
        order, first = tf.reshape(order, [-1, size]), self.updates.value()

        def update() -> None:
            chosen = tf.gather(order, self.updates - first)
            self.update(pieces.map(lambda rows: tf.gather(rows, chosen)), step)

        repeat(tf.constant(order.shape[0]), update)


class OnceLearner(Learner):
    def _capacity(self) -> int:
        rounds = self._settings.rounds
        if rounds.updates != 1 or rounds.warmup_steps or self._settings.replay.priorities:
            raise UserError(
                f"{self._name} learns from every step exactly once, so Rounds.updates must be 1, "
                "Rounds.warmup_steps 0 and Replay.priorities None."
            )
        return rounds.whole_steps(self._settings.num_envs)

    def _make_due_updates(self, step: tf.Tensor) -> None:
        def update() -> None:
            self.update(self.replay.in_order(), step)

        if self.replay.capacity == self._settings.num_envs:
            update()
        else:
            repeat((step - self.first_step) // self.replay.capacity - self.updates, update)


def learner_class(sampler: Sampler) -> type[Learner]:
    if isinstance(sampler, Rollout):
        return RolloutLearner
    return OnceLearner if isinstance(sampler, Once) else ReplayLearner
