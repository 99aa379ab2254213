"""Builds an agent, its environment and its evaluator from a plan."""

import contextlib
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components import arm_features, masks, wrappers
from rl_train.components.actor import Actor
from rl_train.components.devices import Devices, among_hosts
from rl_train.components.lagrangian import Lagrangian
from rl_train.components.schedules import with_budget
from rl_train.configuration import registry
from rl_train.errors import UserError, warn
from rl_train.interfaces import Agent, Bandit, Env, HostEnv, TensorEnv
from rl_train.loop.allowance import MOST_SIDE_BY_SIDE
from rl_train.loop.evaluation import Evaluator, HostEvaluator, TensorEvaluator
from rl_train.loop.matching import InEnvironment
from rl_train.loop.row_evaluation import RowsEvaluator
from rl_train.loop.settings import Plan
from rl_train.loop.signature import Signature
from rl_train.runtime import global_random, machine
from rl_train.runtime.caller import holding
from rl_train.samplers import Sampler
from rl_train.specs import Nest, Variables
from rl_train.storage.run_folder import StoredDefaults
from rl_train.vector import attributes, info_metrics, probe, row_probe
from rl_train.vector.copies import Copies
from rl_train.vector.probe import Probe


class Setup:
    """An agent, its environment and its evaluator, with no replay. It must be closed."""

    env: Any
    """What the agent learns from: an environment, or a recording."""
    simulator: Any = None
    """What `plan.env` makes."""
    copies: Copies | None = None
    """Of the simulator, if it is a host environment."""
    probe: Probe
    eval_probe: Probe | None = None
    """Of `plan.eval_env`, if that is evaluated on."""

    def __init__(
        self,
        plan: Plan,
        eval_episodes: int,
        began: StoredDefaults | None = None,
        trained_on: Signature | None = None,
        devices: Devices | None = None,
    ) -> None:
        self.plan, self._began = plan, began or StoredDefaults()
        self._open_envs = contextlib.ExitStack()
        self._cautions: set[str] = set()
        self._last_simulator: Callable[[], Any] = lambda: None
        self._uses_masks: bool | None = None
        with self._closing_on_error():
            if plan.env:
                self._make_simulator(plan.env, trained_on)
            else:
                self.probe = Probe()
            recording = plan.dataset.recording if plan.offline and plan.dataset else None
            self.env = recording or self.simulator
            plan.fit_to(self.env)
            self.signature = (plan.offline and trained_on) or Signature.of(self.env)
            if self._began.bounds_as_written:  # An environment's specs may be read-only.
                self.signature = self.signature.as_written()
            self.agent = make_agent(plan, self.signature, devices)
            # The player acts in the environment, whose specs need not be the agent's.
            self.actor = self.player = Actor(self.agent, plan.budget_steps)
            self.evaluator = (
                self._make_evaluator(eval_episodes) if eval_episodes and plan.env else None
            )
            if plan.eval_env and not eval_episodes:
                self._described(plan.eval_env)  # So that its settings are recorded for later.

    @property
    def eval_env(self) -> Any:
        """It is closed if it is a host environment of `plan.eval_env`."""
        assert self.evaluator is not None
        return self.copies.envs[0] if self.copies and not self.plan.eval_env else self.evaluator.env

    def close(self) -> None:
        self._open_envs.close()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _make_simulator(self, factory: Callable[[], Env], trained_on: Signature | None) -> None:
        plan, env = self.plan, None
        if not hasattr(self, "probe"):  # A second build has the first one's.
            self.probe, env = self._probed(factory, plan.num_steps, plan.env_count == 1)
        if trained_on:
            self._uses_masks = masks.has_mask(trained_on.observation_spec) or None
        elif plan.action_masks and not plan.offline:
            self._uses_masks = self.probe.offers_masks
        self.simulator = env or self._make_env(factory)
        if isinstance(self.simulator, HostEnv):
            self.copies = Copies(self.simulator, lambda: self._make_env(factory), self.probe)
            self._open_envs.callback(self.copies.close)
        if trained_on:
            trained_on.impose_on(self.simulator)

    def _probed(self, factory: Callable[[], Env], steps: int, is_alone: bool) -> tuple[Probe, Any]:
        """And the environment, if it needed no playing."""
        workers = self.plan.workers
        with registry.recording() as built:
            made = [self._new_env(factory)]
        if not isinstance(made[0], HostEnv):
            registry.record(built)
            is_stock = attributes.is_stock(env := made[0])
            return (Probe(), env) if is_stock else (probe.of_tensor(env), None)
        built.clear()  # A record would keep the closed copies in memory.
        if (rows := made[0].row_simulator) and workers.processes and factory is self.plan.env:
            made.pop().close()
            raise UserError(
                f"Workers.processes is not for {rows.name}, whose rows are stepped together. A "
                "batch has processes of its own with make_vec(..., vectorization_mode='async')."
            )
        size, rows = rows and rows.size, None  # Nothing may keep a closed copy in memory.
        if patience := not size and workers.processes and workers.timeout:
            made.pop().close()

        def make() -> HostEnv:
            with registry.recording():
                return made.pop() if made else self._new_env(factory)

        if size:
            return row_probe.of_rows(make, size, steps), None
        return probe.of_host(make, steps, patience, is_alone), None

    def _described(self, factory: Callable[[], Env]) -> Any:
        """A copy that is only asked for its specs and settings."""
        if isinstance(env := self._make_env(factory), HostEnv):
            env.close()
        return env

    def _make_env(self, factory: Callable[[], Env]) -> Any:
        """Its caller closes it."""
        env = self._new_env(factory)
        if self._uses_masks is not None and isinstance(env, HostEnv):
            env.put_masks_in_observation(self._uses_masks)
        return env

    def _new_env(self, factory: Callable[[], Env]) -> Any:
        if _is_class_of(factory, Agent):
            raise UserError("train_eval.env must make an environment, not an agent.")
        with global_random.fixed(), global_random.fixed_entropy() as generators:
            env: Any = factory()
        if not isinstance(env, TensorEnv | Bandit | HostEnv):
            raise UserError(
                f"An environment must be a TensorEnv, Bandit or HostEnv, not {type(env).__name__}. "
                "Name a Gymnasium environment with GymEnv.id."
            )
        if env.simulator_factory and env.wrapped_gym_env is not None:
            if (simulator := env.wrapped_gym_env.unwrapped) is self._last_simulator():
                raise UserError(
                    "The function returns the same environment every time, and a run needs "
                    "several. Make it inside the function, as in lambda: gymnasium.make(...)."
                )
            self._last_simulator = weakref.ref(simulator)
        if self.plan.limits:
            info_metrics.set_limited_keys(env, tuple(self.plan.limits))
        if isinstance(env, HostEnv):
            generators.find_in(env)
            object.__setattr__(env, "unseeded_generators", generators)  # It may be frozen.
        for spec in ("observation_spec", "action_spec"):
            if not all(
                isinstance(leaf, tf.TensorSpec)
                for leaf in tf.nest.flatten(getattr(env, spec, None))
            ):
                raise UserError(
                    f"{type(env).__name__}.{spec} must be set, and made of TensorSpecs."
                )
            if self._began.bounds_as_written:
                vars(env)[spec] = tf.nest.map_structure(specs.as_written, getattr(env, spec))
        for caution in env.startup_warnings:
            if caution not in self._cautions:  # Once, not for every copy.
                self._cautions.add(caution)
                warn(caution)
        return env

    def _make_evaluator(self, episodes: int) -> Evaluator:
        plan = self.plan
        env, copies = self.simulator, self.copies
        if factory := plan.eval_env:
            env = None
            if not self.eval_probe:
                self.eval_probe, env = self._probed(factory, 0, is_alone=True)
            env = env or self._described(factory)
        self.signature.impose_on(env)
        if _layout(env) != _layout(self.simulator):
            raise UserError(
                "train_eval.eval_env must have the observations and actions of train_eval.env: "
                f"it has {_layout(env)}, not {_layout(self.simulator)}."
            )
        if plan.offline:
            adapted = InEnvironment(self.agent, self.signature, Signature.of(env))
            self.player = Actor(adapted, plan.budget_steps)
        if not isinstance(env, HostEnv):
            return TensorEvaluator(env, self.player, episodes, plan)
        count = 1
        if factory:
            copies = Copies(env, lambda: self._make_env(factory), Probe())  # It lends none.
        assert copies is not None
        if env.row_simulator:
            return RowsEvaluator(copies, self.player, episodes, plan)
        # Copies side by side are faster, and right only where the probe has shown them to be.
        if copies.lends and not self.probe.shares_simulator:
            count = min(episodes, MOST_SIDE_BY_SIDE, plan.env_count)
        copies.grow_to(1 if plan.workers.processes else count)
        return HostEvaluator(copies, self.player, episodes, plan, count)


def make_agent(plan: Plan, signature: Signature, devices: Devices | None = None) -> Agent:
    """The plan's agent inside the wrappers that it needs. Only training needs `devices`."""
    if _is_class_of(plan.agent, Env):
        raise UserError("train_eval.agent must make an Agent, not an environment.")
    machine.keep_float32()
    observation_spec, action_spec = signature.observation_spec, signature.action_spec

    def plain(spec: Nest, actions: Nest) -> Agent:
        with with_budget(plan.budget_steps):
            agent = plan.agent(spec, actions)
        if not isinstance(agent, Agent):
            raise UserError(f"train_eval.agent must make an Agent, not {type(agent).__name__}.")
        _check_reserved_names(agent)
        return agent

    def placed(spec: Nest) -> Agent:
        def make(actions: Nest) -> Agent:
            return devices.place(lambda: plain(spec, actions)) if devices else plain(spec, actions)

        return wrappers.fitted(make, action_spec)

    def normalized(spec: Nest) -> Agent:
        return wrappers.normalized(placed, spec, plan.normalize_observations)

    with holding(arm_features.is_reserved, signature.describes_arms):
        if masks.has_mask(observation_spec):
            agent: Agent = wrappers.Masked(normalized, observation_spec, action_spec)
        else:
            agent = normalized(observation_spec)
    if plan.limits and agent.learns:
        agent = Lagrangian(agent, plan.limits, plan.env_count, plan.budget_steps)
    return among_hosts(devices, agent) if devices else agent


def _check_reserved_names(agent: Agent) -> None:
    name, advice = type(agent).__name__, "If it is something else, give it another name."
    if not isinstance(agent.sampler, Sampler):
        raise UserError(f"{name}.sampler must be Transitions, Sequences, Rollout or Once. {advice}")
    if tf.nest.flatten(agent.state_spec):
        try:
            inspect.signature(agent.act).bind_partial(state=None)
        except TypeError:
            raise UserError(
                f"{name}.state_spec declares a memory, so `act` must take `state`. {advice}"
            ) from None


def assign_all(variables: Variables, arrays: dict[str, np.ndarray]) -> None:
    """Loads every variable, or none."""
    wanted = {name: tuple(variable.shape) for name, variable in variables.items()}
    stored = {name: array.shape for name, array in arrays.items()}
    if differing := sorted({name for name, _ in wanted.items() ^ stored.items()}):
        raise UserError(
            f"The checkpoint does not fit this agent: {', '.join(differing[:5])} differ."
        )
    for name, variable in variables.items():
        variable.assign(arrays[name])


def _is_class_of(factory: Any, kind: type) -> bool:
    return isinstance(factory, type) and issubclass(factory, kind)


def _layout(env: Env) -> str:
    shapes = tf.nest.map_structure(lambda leaf: tuple(leaf.shape), env.observation_spec)
    spec = env.action_spec
    if tf.nest.is_nested(spec):
        return f"observations of shape {shapes} and the actions {spec}"
    bounds = [
        np.broadcast_to(getattr(spec, end, np.nan), spec.shape) for end in ("minimum", "maximum")
    ]
    return f"observations of shape {shapes} and actions from {bounds[0]} to {bounds[1]}"
