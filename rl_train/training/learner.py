"""The learning half of a step: store it, and make the updates that the sampler says are due."""

from collections.abc import Callable

import tensorflow as tf

from rl_train import samplers, specs
from rl_train.components import wrappers
from rl_train.components.devices import run_part
from rl_train.components.schedules import with_budget
from rl_train.errors import UserError, warn
from rl_train.interfaces import Agent, Batch, Env, Transition, Update
from rl_train.keys import Keys
from rl_train.replay import ReplayBuffer
from rl_train.runtime.xla import as_one_task
from rl_train.specs import Nest
from rl_train.training.averaging import WeightAverage
from rl_train.training.metrics import Metrics
from rl_train.training.settings import Plan
from rl_train.vector import tensor_envs


def require_update(agent: Agent, plan: Plan, first_step: int, length: str) -> None:
    """Refuses a run that would score an untrained policy. `length` names the setting to raise."""
    needed, cure = samplers.sampler_of(agent).first_update(plan)
    if agent.learns and (steps := plan.rounded(plan.num_steps) - first_step) < needed:
        raise UserError(
            f"{wrappers.name_of(agent)} would learn nothing in {steps:,} steps: its first update "
            f"comes after {needed:,}. Raise {length}, or {cure}."
        )


class Learner:
    def __init__(
        self,
        env: Env,
        agent: Agent,
        plan: Plan,
        metrics: Metrics,
        seed: tf.Variable,
        extras_spec: Nest,
    ) -> None:
        self.agent, self.plan = agent, plan
        self._metrics, self._seed = metrics, seed
        self._sampler = samplers.sampler_of(agent)
        # Where a warm start took up the count. The replay and the warm-up begin there.
        self.first_step = specs.zero_variable(dtype=tf.int64)
        self.skipped_warmup = specs.zero_variable(dtype=tf.int64)
        self.updates = specs.zero_variable(dtype=tf.int64)
        with tf.device(None):  # Beside the weights, wherever the rest lives.
            self.average = WeightAverage(agent, plan.weight_averaging)
        self.replay = ReplayBuffer(
            tensor_envs.transition_spec(env),
            self._sampler.capacity(plan, wrappers.name_of(agent)) if agent.learns else 1,
            plan.env_count,
            agent.discount,
            plan.replay.n_step,
            plan.replay.priorities,
            env.stacks_frames
            and self._sampler.stores_frames_once
            and not tf.nest.is_nested(env.observation_spec),
            extras_spec,
        )

    def initialize(self, first_step: int) -> None:
        specs.assign([self.first_step, self.skipped_warmup, self.updates], [first_step, 0, 0])
        self.average.restart()
        self.replay.initialize()

    def ensure_update(self) -> None:
        """As a run begins. A warm-up that would take all of it ends halfway instead."""
        plan, first_step = self.plan, int(self.first_step.numpy())
        if not self.agent.learns or plan.num_steps < plan.budget_steps:
            return  # A longer run's start must do as that run would.
        steps, (needed, _) = (
            plan.rounded(plan.num_steps) - first_step,
            self._sampler.first_update(plan),
        )
        if steps >= needed or not isinstance(self._sampler, samplers.Transitions):
            require_update(self.agent, plan, first_step, "train_eval.num_steps")
            return
        self.skipped_warmup.assign(needed - (first := -(-steps // 2)))
        warn(
            f"The warm-up would leave no update in {steps:,} steps, so learning starts after "
            f"{first:,}, not {needed:,}."
        )

    def store(self, transition: Transition, extras: Nest, step: tf.Tensor) -> Transition:
        """Takes in one step of each environment, and gives it back as the agent is to see it. The
        first of them is step number `step`.
        """
        if not self.agent.learns:
            return transition
        if self.plan.replay.clip_rewards:
            transition = transition._replace(reward=tf.clip_by_value(transition.reward, -1, 1))
        as_one_task(step, lambda: self.replay.add(transition, step - self.first_step, extras))
        return transition

    def learn(self, transition: Transition, step: tf.Tensor) -> None:
        """Shows the agent what `store` has just taken in, and makes the updates that are due."""
        if not self.agent.learns:
            return
        with with_budget(self.plan.budget_steps):
            self.agent.observe(transition, step)
            self._sampler.run_updates(self, step + self.plan.env_count)

    def keys(self) -> Keys:
        """The key of the update that comes next."""
        return Keys(self._seed).fold("update").fold(self.updates.value())

    def drawn(self, draw: Callable[[], Batch]) -> Batch:
        """`draw()`, as a compiled part of the step."""
        return Batch(**run_part(self.plan.devices, lambda: vars(draw())))

    def update(self, batch: Batch, step: tf.Tensor) -> None:
        update = self.agent.update(batch, self.keys().fold("agent"), step)
        run_part(self.plan.devices, lambda: self._record(batch, update, step))

    def _record(self, batch: Batch, update: Update, step: tf.Tensor) -> None:
        self.replay.report_errors(batch, update.errors)
        self._metrics.record_update(update.statistics, step)
        self.average.update(self.updates.value())
        self.updates.assign_add(1)
