"""The inner loop: act, step, store, sample, update.

Both kinds of environment share one step body. A tensor environment runs it inside a compiled
`tf.while_loop` whose length is a tensor, so there is one program however the run is cut into
chunks. For a host environment the compiled body and Python take turns, once a step.
"""

import functools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions, DiscreteActions
from rl_train.components import exploration
from rl_train.components.actor import Actor
from rl_train.components.devices import as_program, run_part
from rl_train.components.schedules import with_budget
from rl_train.datasets.recording import Recording
from rl_train.errors import UserError, warn
from rl_train.interfaces import Agent, Bandit, Env, TensorEnv, Transition, VectorEnv
from rl_train.keys import Keys
from rl_train.loop import examples, host_programs, matching
from rl_train.loop.learner import LearnerSettings, OfflineLearner, learner_class
from rl_train.loop.metrics import Totals
from rl_train.loop.settings import Plan
from rl_train.loop.signature import Signature
from rl_train.runtime import global_random
from rl_train.runtime.host_call import HostCall
from rl_train.runtime.host_loop import HostLoop
from rl_train.runtime.xla import as_one_task, repeat
from rl_train.specs import Nest
from rl_train.vector import info_metrics, tensor_envs

_EXAMPLES = examples.MOST_ROWS, examples.MOST_BYTES


class Driver(ABC):
    kind = "compiled"
    """How the steps are taken, for the summary's `inner_loop`."""
    _learner_class: Any = staticmethod(learner_class)

    def __init__(self, env: Env, agent: Agent, plan: Plan, has_idle_rows: bool = False) -> None:
        self._actor = Actor(agent, plan.budget_steps)
        self._actions = Actions.of(env.action_spec)
        self._num_envs, self._part = plan.env_count, functools.partial(run_part, plan.devices)
        with with_budget(plan.budget_steps):
            self._holds = exploration.Holds(plan.exploration_hold, plan.hold_until)
        self._step = specs.zero_variable(dtype=tf.int64)
        self.info = info_metrics.InfoMeans(env.logged_info_keys or (), env.limited_info_keys)
        self._extras_spec = _extras_spec(self._actor, env, plan.env_count)
        settings = LearnerSettings(
            plan.budget_steps,
            plan.env_count,
            plan.rounds,
            plan.replay,
            plan.devices,
            plan.weight_averaging,
            self._recorded_steps(plan.dataset.recording, env) if plan.dataset else None,
        )
        spec = tensor_envs.transition_spec(env)
        spec = spec._replace(is_active=spec.terminated) if has_idle_rows else spec
        self.learner = learner = self._learner_class(agent.sampler)(
            agent, spec, settings, self._extras_spec, env.stacks_frames
        )
        self.replay, self.average, self.metrics = learner.replay, learner.average, learner.metrics
        # Those of the actions whose outcome is not yet known.
        self._extras = specs.zero_variables(specs.batched(self._extras_spec, plan.env_count))
        # The memory before those actions and after. Acting again therefore changes nothing.
        self._memory, self._next_memory = (
            specs.zero_variables(specs.batched(self._actor.state_spec, plan.env_count))
            for _ in range(2)
        )
        self._variables = {
            "step": self._step,
            "first_step": self.learner.first_step,
            "skipped_warmup": self.learner.skipped_warmup,
            "updates": self.learner.updates,
            **specs.named("metrics", self.metrics.variables),
            **specs.named("extras", self._extras),
            **specs.named("memory", self._memory),
            **specs.named("next_memory", self._next_memory),
        }

    @property
    def step(self) -> int:
        return int(self._step.numpy())

    @property
    def own_steps(self) -> int:
        """The steps that this run has taken itself."""
        return self.step - int(self.learner.first_step.numpy())

    @abstractmethod
    def run(self, num_steps: int) -> None:
        """Takes `num_steps` steps, a multiple of the number of environments."""

    def initialize(self, seed: int, first_step: int = 0) -> None:
        self._step.assign(first_step)
        specs.clear([self._extras, self._memory, self._next_memory])
        self.info.initialize()
        self.learner.initialize(seed, first_step)

    def start_window(self) -> None:
        self.metrics.start_window()
        self.info.start_window()

    def totals(self) -> Totals:
        counts = {
            "step": self.step,
            "scored_steps": self.own_steps,
            "updates": int(self.learner.updates.numpy()),
        }
        return counts | self.metrics.totals()

    def snapshot(self) -> dict[str, np.ndarray]:
        return specs.values_of(self._variables)

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        if (stored := arrays.get("metrics/statistics")) is not None:
            arrays = arrays | {"metrics/statistics": self.metrics.with_new_statistics(stored)}
        for name, variable in self._variables.items():
            if name not in arrays or np.shape(arrays[name]) != variable.shape:
                raise UserError(
                    f"The checkpoint does not fit this code: {name} has changed. Choose another "
                    "--root_dir."
                )
            variable.assign(arrays[name])

    def some_observations(self) -> Nest:
        """That the agent has learned from."""
        return self.replay.some_observations(self.own_steps, *_EXAMPLES)

    def _recorded_steps(self, recording: Recording, env: Env) -> Transition:
        return matching.steps_in(recording, Signature.of(env))

    def _keys(self, stream: str) -> Keys:
        return Keys(self.learner.seed).fold(stream)

    def _next_steps(self) -> tf.Tensor:
        """The number of each environment's next step."""
        return self._step + tf.range(self._num_envs, dtype=tf.int64)

    def _act(self, observation: Nest) -> tf.Tensor:
        held_for = self._holds.held_for(self._step.value(), self._num_envs)
        keys = self._keys("act").fold(self._next_steps() - held_for)
        decision = self._actor.act(
            observation, self._memory, keys, self._step.value(), explore=True
        )
        specs.assign([self._extras, self._next_memory], [decision.extras, decision.state])
        return decision.action

    def _record(
        self,
        transition: Transition,
        expected_rewards: tf.Tensor | None = None,
        stand_ins: tf.Tensor | None = None,
    ) -> tuple[Transition, tf.Tensor]:
        """Takes in one step of each environment, and gives the arguments of `Learner.learn`.

        A row that sat the step out takes its stand-in's step, cut off from all that follows. So no
        part of an agent can see what such a row held, even one that ignores `Batch.weight`.
        """
        step, extras = self._step.value(), specs.cast_like(self._extras_spec, self._extras)
        if stand_ins is not None:
            transition, extras = _with_stand_ins(transition, extras, stand_ins)
        as_one_task(step, lambda: self.metrics.record_step(transition, expected_rewards, step))
        self._step.assign_add(self._num_envs)
        ended = transition.terminated | transition.truncated
        specs.assign(self._memory, self._actor.carried(self._next_memory, ended))
        return self.learner.store(transition, extras, step), step


def _with_stand_ins(transition: Transition, extras: Nest, stand_ins: tf.Tensor) -> Nest:
    is_active = stand_ins == tf.range(stand_ins.shape[0])
    transition = transition._replace(is_active=is_active)

    def replaced() -> Nest:
        rows, own = tf.nest.map_structure(lambda x: tf.gather(x, stand_ins), (transition, extras))
        return rows._replace(truncated=rows.truncated | ~is_active, is_active=is_active), own

    # A branch counts as one op. So many at once would wake a second thread: see `as_one_task`.
    return tf.cond(tf.reduce_all(is_active), lambda: (transition, extras), replaced)


def _extras_spec(actor: Actor, env: Env, num_envs: int) -> Nest:
    """One row of `Decision.extras`, found by tracing `act`."""

    def extras(observation: Nest, rows: tf.Tensor) -> Nest:
        state = actor.initial_state(num_envs)
        return actor.act(observation, state, Keys(rows), rows[0], explore=True).extras

    inputs = specs.batched([env.observation_spec, tf.TensorSpec((), tf.int64)], num_envs)
    found = tf.function(extras, autograph=False).get_concrete_function(*inputs).structured_outputs
    for name, leaf in specs.named("Decision.extras", found).items():
        if leaf is None or leaf.shape[:1] != [num_envs] or not leaf.shape.is_fully_defined():
            raise UserError(f"{name} must be a tensor with a row for each environment.")
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:], leaf.dtype), found)


class OfflineDriver(Driver):
    """It has nothing to step, so a step is an update."""

    _learner_class = staticmethod(lambda sampler: OfflineLearner)

    def __init__(self, recording: Recording, agent: Agent, plan: Plan) -> None:
        super().__init__(recording, agent, plan)
        self._run = as_program(plan.devices, self._advance_many)

    def run(self, num_steps: int) -> None:
        self._run(tf.constant(num_steps, tf.int64))

    def some_observations(self) -> Nest:
        return self.learner.recorded.buffer.some_observations(
            self.learner.recorded.count, *_EXAMPLES
        )

    def _recorded_steps(self, recording: Recording, env: Env) -> Transition:
        return matching.own_steps(recording)

    def _advance_many(self, count: tf.Tensor) -> None:
        repeat(count, lambda: self.learner.learn_recorded(self._step.assign_add(1)))


class TensorDriver(Driver):
    def __init__(self, env: TensorEnv | Bandit, agent: Agent, plan: Plan) -> None:
        super().__init__(env, agent, plan)
        self._env = env
        self._state_spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, self._initial_state())
        self._state = specs.zero_variables(self._state_spec)
        self._variables |= specs.named("state", self._state)
        self._num_rows = env.rows_before_repeat if isinstance(env, Bandit) else None
        self._scored_until = specs.zero_variable(dtype=tf.int64)
        if self._num_rows:
            self._variables["scored_until"] = self._scored_until
        self._run = as_program(plan.devices, self._advance_many)

    def run(self, num_steps: int) -> None:
        self._run(tf.constant(num_steps // self._num_envs, tf.int64))

    def initialize(self, seed: int, first_step: int = 0) -> None:
        super().initialize(seed, first_step)
        specs.assign(
            [self._state, self._scored_until], [self._initial_state(), self._num_rows or 0]
        )

    def totals(self) -> Totals:
        repeated = max(0, self.step - int(self._scored_until.numpy())) if self._num_rows else 0
        return super().totals() | {"scored_steps": self.own_steps - repeated}

    def _initial_state(self) -> Nest:
        return tensor_envs.initial_state(self._env, self._keys("problem"), self._num_envs)

    def _advance_many(self, count: tf.Tensor) -> None:
        repeat(count, self._advance)

    def _advance(self) -> None:
        self.learner.learn(*self._part(self._collect))

    def _collect(self) -> tuple[Transition, tf.Tensor]:
        steps = self._next_steps()
        state = specs.cast_like(self._state_spec, self._state)
        state, transition, expected_rewards = tensor_envs.advance(
            self._env, state, self._act, steps, self._keys("env").fold(steps)
        )
        specs.assign(self._state, state)
        if self._num_rows:  # A row that may be known by heart has no regret, for any policy.
            expected_rewards = tf.where((steps < self._scored_until)[:, None], expected_rewards, 0)
        sound = tensor_envs.sound_values(
            self._env.observation_spec, self._actions, transition.observation
        )
        self.metrics.faults.note_each(sound, self._step.value(), UserError)
        return self._record(transition, expected_rewards)


class HostDriver(Driver):
    def __init__(self, envs: VectorEnv, agent: Agent, plan: Plan) -> None:
        env = envs.single_env
        with plan.devices.loop_device():
            super().__init__(env, agent, plan, envs.has_idle_rows)
        self._envs, self._has_regret = envs, env.has_regret
        # The next action is saved, not worked out again: a program that only acts could round
        # differently from the one that learns and then acts.
        self._action: np.ndarray | None = None
        observation = specs.batched(env.observation_spec, plan.env_count)
        step = specs.batched(tensor_envs.transition_spec(env), plan.env_count)
        arms = DiscreteActions.of(env.action_spec, "Regret").count if env.has_regret else 0
        more = (
            {"expected_rewards": tf.TensorSpec([plan.env_count, arms], tf.float64)} if arms else {}
        )
        if envs.has_idle_rows:
            more["stand_ins"] = tf.TensorSpec([plan.env_count], tf.int32)
        self._may_be_nan = not self._actions.is_exact
        self._act_alone = HostCall(self._act, [observation], compile_it=False)
        self._learn_and_act = host_programs.make(
            plan,
            functools.partial(self._step_body, plan.rounds.overlap),
            [observation, step, more],
            specs.batched(self._actions.spec, plan.env_count),
            meanwhile=self._catch_up if plan.rounds.overlap else None,
        )
        self.kind = "call back" if isinstance(self._learn_and_act, HostLoop) else "call each step"
        self._steps_left = 0

    @global_random.borrowed()
    def run(self, num_steps: int) -> None:
        action = self._action
        if action is None:
            action = self._act_alone(self._envs.observation)
        self._steps_left = num_steps // self._num_envs
        while self._steps_left:
            if not self._is_sound(action):
                self.metrics.faults.check()  # Names the cause, before a simulator chokes on it.
            action = self._learn_and_act.repeat(self._play(action), self._play_on)
        self._action = action

    def initialize(self, seed: int, first_step: int = 0) -> None:
        super().initialize(seed, first_step)
        self._envs.initialize(seed)
        self._action = None

    def snapshot(self) -> dict[str, np.ndarray]:
        pending = {} if self._action is None else {"action": self._action}
        return super().snapshot() | self._envs.snapshot() | self.info.snapshot() | pending

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._action = arrays.get("action")
        self.info.restore(arrays)
        self.replay_open_episodes(arrays)
        if lost := sorted(set(self._envs.lost_counters(arrays))):
            warn(
                f"The environment keeps {', '.join(lost[:3])} from one episode to the next, and no "
                "checkpoint can restore that. If its episodes depend on it, as under a curriculum, "
                "this run will differ from an unbroken one."
            )

    def replay_open_episodes(self, arrays: dict[str, np.ndarray]) -> None:
        abandoned = self._envs.restore(arrays)
        if abandoned.any():
            warn(
                f"Replaying the seed and actions would take too long or did not reproduce "
                f"{abandoned.sum()} of {self._num_envs} open episodes. Going on with new ones, so "
                "this run will differ from an unbroken one."
            )
            self.metrics.abandon_episodes(abandoned)
            specs.assign(self._memory, self._actor.carried(self._memory, tf.constant(abandoned)))
            self.replay.end_episodes(abandoned, self.own_steps)
            self._action = None

    def _is_sound(self, action: np.ndarray) -> bool:
        return not self._may_be_nan or specs.is_finite(action)

    def _play(self, action: np.ndarray) -> list[Nest]:
        """Steps the environments, and gives the arguments of `_step_body`."""
        more = {"expected_rewards": self._envs.expected_rewards()} if self._has_regret else {}
        if self._envs.has_idle_rows:
            more["stand_ins"] = self._envs.stand_ins
        transition = self._envs.step(action)
        for figures in self._envs.final_figures:
            self.info.add(figures)
        self._steps_left -= 1
        return [self._envs.observation, transition, more]

    def _play_on(self, action: np.ndarray) -> list[Nest] | None:
        return self._play(action) if self._steps_left and self._is_sound(action) else None

    def _act(self, observation: Nest) -> tf.Tensor:
        return tf.cast(super()._act(observation), self._actions.spec.dtype)

    def _step_body(
        self, acts_first: bool, observation: Nest, transition: Transition, more: Nest
    ) -> tf.Tensor:
        take_in = self.learner.observe if acts_first else self.learner.learn
        take_in(*self._part(lambda: self._record(transition, **more)))
        return self._part(lambda: self._act(observation))

    def _catch_up(self) -> None:
        self.learner.catch_up(self._step.value())
