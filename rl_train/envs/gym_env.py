"""Gymnasium's and the old gym's environments, by id or from a function or a class."""

import copy
import importlib
import importlib.util
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Literal

import gymnasium
import numpy as np

from rl_train.configuration.checks import Count
from rl_train.configuration.registry import REQUIRED, configurable
from rl_train.envs.gym_adapter import GymAdapter, StackFrames, cautions, flat_mask
from rl_train.envs.gym_batch import GymBatch
from rl_train.envs.parallel_game import ParallelGame, is_pettingzoo
from rl_train.errors import RunWarning, UserError, did_you_mean, import_extra
from rl_train.interfaces import RowSimulator
from rl_train.runtime import global_random
from rl_train.vector.attributes import is_gym_env
from rl_train.vector.info_metrics import check_keys


@configurable
class GymEnv(GymAdapter):
    """`id` is a registered name, after `my_module:` if importing that module registers it.

    It is looked up in Gymnasium and then in gym, unless `library` names one. `kwargs` go to the
    environment's constructor, `max_episode_steps` replaces its registered time limit, and each of
    `wrappers` is called on the result. `frame_stack` shows the latest observations on a new last
    axis. `mask_in_info` insists on the allowed actions in `info["action_mask"]`. The keys of `info`
    in `info_metrics` are logged with their values at an episode's end, as `is_success` is, and with
    their sums over it.
    """

    id: str = REQUIRED
    _: KW_ONLY
    kwargs: dict[str, Any] | None = None
    max_episode_steps: Count | None = None
    wrappers: tuple[Callable[[Any], Any], ...] = ()
    frame_stack: Count = 1
    mask_in_info: bool = False
    library: Literal["gymnasium", "gym"] | None = None
    info_metrics: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_keys(self.info_metrics)
        self.name = self.id
        self.stacks_frames = self.frame_stack > 1
        self._open()
        self.forgets_at_reset &= not self.wrappers  # A stock one may hold a user's function.
        if self.mask_in_info:
            self._use_masks(insists=True)

    def _make(self, **more: Any) -> Any:
        env = self._make_registered((self.kwargs or {}) | more)
        for wrapper in self.wrappers:
            env = wrapper(env)
        if self.stacks_frames and not isinstance(env, gymnasium.Env):
            raise UserError("GymEnv.frame_stack is for Gymnasium, not gym.")
        return StackFrames(env, self.frame_stack) if self.stacks_frames else env

    def _make_registered(self, kwargs: dict[str, Any]) -> Any:
        module, _, name = self.id.strip().rpartition(":")
        try:
            if module:
                with global_random.fixed():  # Or only the first copy would follow its draws.
                    importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"GymEnv.id = {self.id!r}: {error}.") from None
        if name.startswith(("MiniGrid-", "BabyAI-")) and name not in gymnasium.registry:
            import_extra("minigrid", "minigrid", name)
        elif _may_be_atari(name):
            ale = import_extra("ale_py", "atari", name)
            ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
        elif ".mujoco." in str(getattr(gymnasium.registry.get(name), "entry_point", "")):
            mujoco = import_extra("mujoco", "mujoco", name)
            mujoco.set_mju_user_warning(mujoco.get_mju_user_warning() or _mujoco_warning)
        self._refuse_if_hidden(name)
        try:
            if self.library != "gym" and name in gymnasium.registry:
                # Gymnasium's passive checker would warn once for every copy.
                return gymnasium.make(
                    name, self.max_episode_steps, disable_env_checker=True, **kwargs
                )
            if self.library != "gymnasium" and (env := self._make_old_gym(name)) is not None:
                return env
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"GymEnv.id = {self.id!r} could not be made: {cause}") from None
        raise UserError(
            f"GymEnv.id = {self.id!r} is not a registered environment."
            f"{did_you_mean(name, gymnasium.registry)} If a package or a module of yours registers "
            f"it, import that first, or write 'the_module:{name}'."
        )

    def _refuse_if_hidden(self, name: str) -> None:
        """A module that registers with gym can use an id that Gymnasium has too."""
        if self.library is None and "gym" in sys.modules and name in gymnasium.registry:
            theirs = {spec.id: spec for spec in sys.modules["gym"].envs.registry.all()}.get(name)
            is_stock = str(gymnasium.registry[name].entry_point).startswith("gymnasium.")
            if is_stock and theirs and not str(theirs.entry_point).startswith("gym."):
                raise UserError(
                    f"Gymnasium has a {name}, and another was registered with gym. Say which is "
                    "meant: GymEnv.library = 'gym' or 'gymnasium'."
                )

    def _make_old_gym(self, name: str) -> Any:
        import gym

        registered = {spec.id: spec for spec in gym.envs.registry.all()}
        if name not in registered:
            return None
        spec = copy.copy(registered[name])
        if self.library is None and str(spec.entry_point).startswith("gym."):
            stem = name.rpartition("-v")[0]
            newer = [other for other in gymnasium.registry if other.rpartition("-v")[0] == stem]
            self.startup_warnings.append(
                f"Gymnasium has no {name}, so this is the one from the old gym 0.23. "
                + (f"Gymnasium's is {newer[-1]}. " if newer else "")
                + "GymEnv.library = 'gym' says that the old one is meant."
            )
        spec.max_episode_steps = self.max_episode_steps or spec.max_episode_steps
        return spec.make(**self.kwargs or {})


def _may_be_atari(name: str) -> bool:
    """ale-py registers its ids, `Pong-v4` among them, only when it is imported."""
    if re.search(r"^ALE/|NoFrameskip-v[04]$", name) and name not in gymnasium.registry:
        return True
    is_unknown = name not in gymnasium.registry and name.endswith(("-v0", "-v4"))
    return is_unknown and importlib.util.find_spec("ale_py") is not None


def _mujoco_warning(message: str) -> None:
    """MuJoCo itself would start a log file in the working folder. Its deprecations concern
    Gymnasium's models, which the user cannot change.
    """
    if "deprecated" not in message:
        warnings.warn(f"MuJoCo: {message}", RunWarning, stacklevel=1)


@configurable
class GymFunction(GymAdapter):
    """`make()` returns a new environment each time. A video needs it to take `render_mode`, or to
    set that itself. It may also make a Gymnasium vector environment, or a PettingZoo parallel one.
    """

    make: Callable[..., Any] = REQUIRED
    _: KW_ONLY
    info_metrics: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_keys(self.info_metrics)
        self.simulator_factory = self.make
        self._open()
        if rows := self.row_simulator:
            self.known_time_limit = rows.time_limit
            self.startup_warnings += cautions(self)

    def mask_outside_observation(self) -> Any:
        """With a `row_simulator`, one for each row."""
        if not (self.row_simulator and self._mask_shape):
            return super().mask_outside_observation()
        if isinstance(masks := self.row_simulator.masks(), np.ndarray):
            return masks
        is_given = any(mask is not None for mask in masks)
        return [flat_mask(self.action_spec, mask) for mask in masks] if is_given else None

    def info_to_log(self) -> Any:
        return self.row_simulator.info_to_log(0) if self.row_simulator else self.last_info

    def start_evaluating(self) -> None:
        super().start_evaluating()
        if self.row_simulator:
            self.row_simulator.start_evaluating()

    def render(self) -> np.ndarray | None:
        return self.row_simulator.render() if self.row_simulator else super().render()

    def _make(self, **more: Any) -> Any:
        try:
            inspect.signature(self.make).bind(**more)
        except (TypeError, ValueError):
            more = {}
        env = self.make(**more)
        if has_rows(env):
            try:
                self.row_simulator = rows = (ParallelGame if is_pettingzoo(env) else GymBatch)(env)
            except UserError:
                env.close()
                raise
            self.name = rows.name
            return _OneRow(rows)
        if not is_gym_env(env):
            raise UserError(
                f"The function must make a Gymnasium or PettingZoo environment, not {env!r:.80}."
            )
        self.name = getattr(env.unwrapped.spec, "id", None) or type(env.unwrapped).__name__
        return env


def has_rows(env: Any) -> bool:
    """Whether it is a vector environment, or one of several agents."""
    return isinstance(env, gymnasium.vector.VectorEnv) or is_pettingzoo(env)


class _OneRow(gymnasium.Env):
    """Stands for the simulator where its spaces are read, and where it is closed."""

    def __init__(self, rows: RowSimulator) -> None:
        self.observation_space, self.action_space = rows.observation_space, rows.action_space
        self._whole = rows.layers[0]
        self.metadata = getattr(self._whole, "metadata", {})

    @property
    def unwrapped(self) -> Any:
        return self._whole.unwrapped

    def close(self) -> None:
        self._whole.close()
