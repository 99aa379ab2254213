"""TF-Agents' Python environments, its bandits among them."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rl_train import specs
from rl_train.configuration.registry import REQUIRED, configurable
from rl_train.errors import UserError, import_tf_agents, message_of
from rl_train.interfaces import HostEnv
from rl_train.specs import Nest


@configurable
class TFAgentsEnv(HostEnv):
    """`make()` gives a `PyEnvironment`, unbatched or with a batch of one. For a bandit's regret,
    `arm_means(observation)` gives each arm's expected reward.

    Many of these draw from NumPy's global generator, so each is lent one of its own as it runs.
    """

    make: Callable[[], Any] = REQUIRED
    _: KW_ONLY
    arm_means: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        import_tf_agents("tf_agents", "TFAgentsEnv")
        from tf_agents.environments.py_environment import PyEnvironment
        from tf_agents.specs import tensor_spec

        self._bits = np.random.PCG64(0)  # So that every copy is built alike.
        try:
            with self._own_generator():
                self._env = env = self.make()
        except (TypeError, ValueError) as error:
            raise UserError(f"TFAgentsEnv.make failed: {message_of(error)}") from None
        if not isinstance(env, PyEnvironment):
            raise UserError(
                f"TFAgentsEnv.make must give a PyEnvironment, not {type(env).__name__}."
            )
        if env.batched and env.batch_size != 1:
            raise UserError(
                f"{type(env).__name__} has a batch of {env.batch_size}. Give it 1, and set "
                "train_eval.num_envs instead."
            )
        gym_spec = getattr(getattr(env, "gym", None), "spec", None)
        self.name = gym_spec.id if gym_spec else type(env).__name__
        limit = gym_spec and gym_spec.max_episode_steps
        if limit and getattr(env, "duration", 0) > limit:
            raise UserError(
                f"suite_gym cannot lift {self.name}'s time limit above {limit}. Use GymEnv, with "
                "GymEnv.max_episode_steps."
            )
        self.known_time_limit = getattr(env, "duration", None) or limit
        self.simulator_factory, self.has_regret = self.make, self.arm_means is not None
        self.observation_spec = _without_lists(tensor_spec.from_spec(env.observation_spec()))
        self.action_spec = self._their_actions = tensor_spec.from_spec(env.action_spec())
        is_whole = not tf.nest.is_nested(self.action_spec) and self.action_spec.dtype.is_integer
        if is_whole and not hasattr(self.action_spec, "minimum"):
            raise UserError("An integer action must have bounds.")
        if is_whole and self.action_spec.shape.num_elements() == 1:
            self.first_action_number = self.action_spec.minimum.item()
            last = self.action_spec.maximum.item()
            self.action_spec = specs.discrete_spec(last - self.first_action_number + 1)
        elif self.has_regret:
            raise UserError("TFAgentsEnv.arm_means needs discrete actions.")

    def reset(self, seed: int) -> Nest:
        self._bits = np.random.PCG64(seed)
        with self._own_generator():
            with contextlib.suppress(NotImplementedError), warnings.catch_warnings(action="ignore"):
                self._env.seed(seed)
            return self._observe(self._env.reset())

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool]:
        def theirs(spec: tf.TensorSpec, part: Any) -> np.ndarray:
            part = np.asarray(part + self.first_action_number, spec.dtype.as_numpy_dtype)
            return part.reshape([1] * self._env.batched + list(spec.shape))

        action = tf.nest.map_structure(theirs, self._their_actions, action, check_types=False)
        with self._own_generator():
            result = self._env.step(action)
        ended = bool(np.all(result.is_last()))
        # TF-Agents' time limit leaves the discount. gym's, under suite_gym, shows only in the info.
        truncated = ended and bool(np.all(result.discount > 0) or self._info("TimeLimit.truncated"))
        reward = np.asarray(result.reward, float).item()
        return self._observe(result), reward, ended and not truncated, truncated

    def expected_rewards(self) -> np.ndarray:
        assert self.arm_means is not None
        means = np.asarray(self.arm_means(self._observation), float).ravel()
        if len(means) != specs.num_choices(self.action_spec) or not np.isfinite(means).all():
            raise UserError(f"TFAgentsEnv.arm_means must give a number for each arm, not {means}.")
        return means

    def render(self) -> np.ndarray | None:
        with contextlib.suppress(NotImplementedError):
            return self._env.render("rgb_array")
        return None

    def close(self) -> None:
        self._env.close()

    def _info(self, key: str) -> Any:
        with contextlib.suppress(NotImplementedError):
            if isinstance(info := self._env.get_info(), dict):
                return info.get(key)
        return None

    def _observe(self, time_step: Any) -> Nest:
        self._observation = time_step.observation
        if self._env.batched:
            self._observation = tf.nest.map_structure(lambda rows: rows[0], self._observation)
        return self._observation

    @contextlib.contextmanager
    def _own_generator(self) -> Iterator[None]:
        others = get_bit_generator()
        set_bit_generator(self._bits)
        try:
            yield
        finally:
            set_bit_generator(others)


def _without_lists(spec: Nest) -> Nest:
    if isinstance(spec, dict):
        return {key: _without_lists(part) for key, part in spec.items()}
    return tuple(map(_without_lists, spec)) if isinstance(spec, list | tuple) else spec
