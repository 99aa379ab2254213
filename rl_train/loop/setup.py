"""Builds an agent, its environment and its evaluator from a plan."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components import arm_features, masks, wrappers
from rl_train.components.actor import Actor
from rl_train.components.devices import Devices, among_hosts
from rl_train.components.schedules import with_budget
from rl_train.errors import UserError, warn
from rl_train.interfaces import Agent, Bandit, Env, HostEnv, TensorEnv
from rl_train.loop.evaluation import MAX_HOST_ENVS, Evaluator, HostEvaluator, TensorEvaluator
from rl_train.loop.host_programs import HostPrograms
from rl_train.loop.matching import InEnvironment
from rl_train.loop.settings import Plan
from rl_train.loop.signature import Signature
from rl_train.runtime import global_random, machine
from rl_train.runtime.caller import holding
from rl_train.samplers import Sampler
from rl_train.specs import Nest, Variables
from rl_train.storage.run_folder import StoredDefaults
from rl_train.vector import attributes, probe
from rl_train.vector.probe import Probe


class Setup:
    """An agent, its environment and its evaluator, with no replay. It must be closed."""

    env: Any
    """What the agent learns from: an environment, or a recording."""
    simulator: Any = None
    """What `plan.env` makes."""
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
        self._last_simulator: Any = None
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
                self._make_env(plan.eval_env)  # So that its settings are recorded for later.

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
        env = self._new_env(factory)
        if not hasattr(self, "probe"):  # A second build has the first one's.
            self.probe, env = self._probed(env, factory, self.plan.num_steps)
        if trained_on:
            self._uses_masks = masks.has_mask(trained_on.observation_spec) or None
        elif self.plan.action_masks and not self.plan.offline:
            self._uses_masks = self.probe.offers_masks
        self.simulator = self._kept(env)
        if trained_on:
            trained_on.impose_on(self.simulator)

    def _probed(self, env: Any, factory: Callable[[], Env], steps: int) -> tuple[Probe, Any]:
        """And a copy that nothing has played."""
        make = functools.partial(self._new_env, factory)
        if isinstance(env, HostEnv):
            workers = self.plan.workers
            return probe.of_host(env, make, steps, workers.processes and workers.timeout), make()
        return (Probe(), env) if attributes.is_stock(env) else (probe.of_tensor(env), make())

    def _make_env(self, factory: Callable[[], Env]) -> Any:
        return self._kept(self._new_env(factory))

    def _kept(self, env: Any) -> Any:
        if isinstance(env, HostEnv):
            self._open_envs.callback(env.close)
        return self._with_masks(env)

    def _with_masks(self, env: Any) -> Any:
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
            if (simulator := env.wrapped_gym_env.unwrapped) is self._last_simulator:
                raise UserError(
                    "The function returns the same environment every time, and a run needs "
                    "several. Make it inside the function, as in lambda: gymnasium.make(...)."
                )
            self._last_simulator = simulator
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
        factory = plan.eval_env or plan.env
        assert factory is not None
        # A tensor environment has no state, and a second copy would drive the same simulator.
        shared = not plan.eval_env and (
            self.probe.shares_simulator or not isinstance(self.simulator, HostEnv)
        )
        env = self.simulator if shared else self._new_env(factory)
        if plan.eval_env and not self.eval_probe:
            self.eval_probe, env = self._probed(env, factory, steps=0)
        self.eval_env = env if shared else self._kept(env)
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
        # Copies side by side are faster, and right only where the probe has shown them to be.
        in_turn = shared or self.probe.may_remember or plan.eval_env
        count = 1 if in_turn else min(episodes, MAX_HOST_ENVS)
        copies = [env, *(self._make_env(factory) for _ in range(count - 1))]
        make = None if shared else lambda: self._with_masks(self._new_env(factory))
        programs = HostPrograms(plan, self.agent)
        return HostEvaluator(copies, make, self.player, episodes, plan, programs, bool(in_turn))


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
    bounds = [
        np.broadcast_to(getattr(spec, end, np.nan), spec.shape) for end in ("minimum", "maximum")
    ]
    return f"observations of shape {shapes} and actions from {bounds[0]} to {bounds[1]}"
