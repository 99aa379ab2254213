"""The defaults for a Gymnasium environment given to `train_eval`: those of the agent's template."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import gin

from rl_train.agents import DQN, PPO, SAC
from rl_train.configuration import catalog, gin_files
from rl_train.training.settings import Plan

_TEMPLATES: dict[Any, str] = {PPO: "ppo_gym", DQN: "dqn_gym", SAC: "sac_gym"}
_CADENCE = {"log_every": "auto", "eval_every": "auto"}


def plan_over_template(
    agent: Callable[..., Any], settings: dict[str, Any], earlier: dict[str, str] | None = None
) -> tuple[Plan, dict[str, str]]:
    """`settings`, the agent's own keywords and the user's gin bindings win over the template.

    Also returns the shipped files that were read. A run that goes on gives them as `earlier`.
    """
    given = _bound(Plan) | settings.keys()
    cls = agent.func if isinstance(agent, functools.partial) else agent
    base = next((each for each in getattr(cls, "__mro__", ()) if each in _TEMPLATES), None)
    defaults: dict[str, Any] = {}
    shipped: dict[str, str] = {}
    if base:
        ours, path = _groups_in_gin(), catalog.shipped_folder() / f"{_TEMPLATES[base]}.gin"
        with gin_files.configured([path], [], earlier=earlier) as source:
            shipped = source.shipped
            defaults, keywords = _set_by_gin(Plan, ours), _set_by_gin(base, ours)
        taken = _bound(base) | _bound(cls) | getattr(agent, "keywords", {}).keys()
        free = _inherited_settings(cls, base) - taken
        if keywords := {name: value for name, value in keywords.items() if name in free}:
            agent = functools.partial(agent, **keywords)
    defaults = {name: value for name, value in (_CADENCE | defaults).items() if name not in given}
    return Plan(**{**defaults, **settings, "agent": agent}), shipped


def _bound(cls: Any) -> set[str]:
    try:
        return set(gin.get_bindings(cls, resolve_references=False))
    except ValueError:  # It is not registered.
        return set()


def _groups_in_gin() -> set[str]:
    return {selector for (scope, selector), values in gin.config._CONFIG.items() if not scope}


def _set_by_gin(cls: Any, left_alone: set[str]) -> dict[str, Any]:
    """What is bound, and each default object, such as an optimiser, that has a binding itself."""
    values = gin.get_bindings(cls)
    groups = _groups_in_gin() - left_alone
    for field in dataclasses.fields(cls):
        if field.name not in values and field.default_factory is not dataclasses.MISSING:
            made = field.default_factory()
            if f"rl_train.{type(made).__name__}" in groups:
                values[field.name] = made
    return values


def _inherited_settings(cls: Any, base: Any) -> set[str]:
    """A constructor of the user's own may set any of them, so it is handed none."""
    if inspect.unwrap(cls.__init__) is inspect.unwrap(base.__init__):
        return set(base.__dataclass_fields__)
    if "__dataclass_fields__" not in vars(cls):
        return set()
    own = cls.__dataclass_fields__
    taken = inspect.signature(cls).parameters
    return {k for k, field in base.__dataclass_fields__.items() if own[k] is field and k in taken}
