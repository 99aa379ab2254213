"""A Gymnasium environment that a function or a class makes."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

from rl_train.configuration.registry import REQUIRED, configurable
from rl_train.envs.gym_adapter import GymAdapter
from rl_train.errors import UserError
from rl_train.vector.attributes import is_gym_env
from rl_train.vector.info_metrics import check_keys


@configurable
class GymFunction(GymAdapter):
    """`make()` returns a new environment each time. A video needs it to take `render_mode`, or to
    set that itself.
    """

    make: Callable[..., Any] = REQUIRED
    _: KW_ONLY
    info_metrics: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_keys(self.info_metrics)
        self.simulator_factory = self.make
        self._open()

    def _make(self, **more: Any) -> Any:
        try:
            inspect.signature(self.make).bind(**more)
        except (TypeError, ValueError):
            more = {}
        env = self.make(**more)
        if not is_gym_env(env):
            raise UserError(f"The function must make a Gymnasium environment, not {env!r:.80}.")
        self.name = getattr(env.unwrapped.spec, "id", None) or type(env.unwrapped).__name__
        return env
