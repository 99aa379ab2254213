"""Builds the parts of a run from its plan, and gathers their state for checkpoints."""

import contextlib
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.checkpoints import Parts
from rl_train.driver import Driver, HostDriver, TensorDriver
from rl_train.errors import TrainingError, UserError
from rl_train.evaluation import MAX_HOST_ENVS, Evaluator, HostEvaluator, TensorEvaluator
from rl_train.interfaces import Agent, Bandit, Env, HostEnv, TensorEnv
from rl_train.keys import Keys
from rl_train.plan import Plan
from rl_train.specs import Variables


class Trainer:
    """Once built and compiled, it serves any number of seeds. It must be closed."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._open_envs = contextlib.ExitStack()
        try:
            self.env = self._make_env(plan.env)
            self.agent = self._make_agent()
            self.driver = self._make_driver()
            self.evaluator = self._make_evaluator() if plan.eval_episodes else None
        except BaseException:
            self.close()
            raise

    @property
    def has_regret(self) -> bool:
        return isinstance(self.env, Bandit)

    def initialize(self, seed: int) -> None:
        self.agent.initialize(Keys(seed).fold("agent"))
        self.driver.initialize(seed)

    def snapshot(self) -> Parts:
        """A copy of all state. Weights that are not finite are refused, so they are never saved."""
        parts = {part: _values(variables) for part, variables in self._agent_parts().items()}
        for arrays in parts.values():
            for name, array in arrays.items():
                if not np.isfinite(array).all():
                    raise TrainingError(
                        f"By step {self.driver.step:,}, {name} was NaN or infinite."
                    )
        replay = self.driver.replay.snapshot(self.driver.step)
        return parts | {"loop": self.driver.snapshot(), "replay": replay}

    def restore(self, parts: Parts) -> None:
        for part, variables in self._agent_parts().items():
            assign_all(variables, parts[part])
        self.driver.replay.restore(parts["replay"])
        self.driver.restore(parts["loop"])

    def parameters_sha256(self) -> str:
        """A digest of all that the agent has learned, the optimiser's state included."""
        digest = hashlib.sha256()
        for variables in self._agent_parts().values():
            for name, array in sorted(_values(variables).items()):
                digest.update(name.encode())
                digest.update(array.tobytes())
        return digest.hexdigest()

    def close(self) -> None:
        self._open_envs.close()

    def _agent_parts(self) -> dict[str, Variables]:
        return {"policy": self.agent.policy_variables(), "learner": self.agent.learner_variables()}

    def _make_env(self, factory: Callable[[], Env]) -> Any:
        if _is_class_of(factory, Agent):
            raise UserError("train_eval.env must make an environment, not an agent.")
        env = factory()
        if not isinstance(env, TensorEnv | Bandit | HostEnv):
            raise UserError(
                f"An environment must be a TensorEnv, Bandit or HostEnv, not {type(env).__name__}. "
                "Name a Gymnasium environment with GymEnv.id."
            )
        if isinstance(env, HostEnv):
            self._open_envs.callback(env.close)
        return env

    def _make_agent(self) -> Agent:
        if _is_class_of(self.plan.agent, Env):
            raise UserError("train_eval.agent must make an Agent, not an environment.")
        agent = self.plan.agent(self.env.observation_spec, self.env.action_spec)
        if not isinstance(agent, Agent):
            raise UserError(f"train_eval.agent must make an Agent, not {type(agent).__name__}.")
        return agent

    def _make_driver(self) -> Driver:
        if not isinstance(self.env, HostEnv):
            return TensorDriver(self.env, self.agent, self.plan)
        others = [self._make_env(self.plan.env) for _ in range(self.plan.num_envs - 1)]
        return HostDriver([self.env, *others], self.agent, self.plan)

    def _make_evaluator(self) -> Evaluator:
        plan = self.plan
        factory = plan.eval_env or plan.env
        # A tensor environment has no state, so it can be shared.
        shared = plan.eval_env is None and not isinstance(self.env, HostEnv)
        env = self.env if shared else self._make_env(factory)
        if _layout(env) != _layout(self.env):
            raise UserError(
                "train_eval.eval_env must have the observations and actions of train_eval.env: "
                f"it has {_layout(env)}, not {_layout(self.env)}."
            )
        if not isinstance(env, HostEnv):
            return TensorEvaluator(env, self.agent, plan.eval_episodes, plan.evaluation)
        others = [
            self._make_env(factory) for _ in range(min(plan.eval_episodes, MAX_HOST_ENVS) - 1)
        ]
        return HostEvaluator([env, *others], self.agent, plan.eval_episodes, plan.evaluation)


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


def _values(variables: Variables) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in variables.items()}


def _layout(env: Env) -> str:
    shapes = tf.nest.map_structure(lambda leaf: tuple(leaf.shape), env.observation_spec)
    spec = env.action_spec
    bounds = [
        np.broadcast_to(getattr(spec, end, np.nan), spec.shape) for end in ("minimum", "maximum")
    ]
    return f"observations of shape {shapes} and actions from {bounds[0]} to {bounds[1]}"
