"""Python's objects as gin's bindings, so that a call and a gin file take one path.

Only the settings that an object was given are bound. The others keep the run's defaults.
"""

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import gin
from gin import config as gin_config

from rl_train import redaction
from rl_train.configuration import other_names, registry
from rl_train.configuration.gin_files import Binding, Kind, Whole
from rl_train.configuration.registry import Default, is_own, is_registered
from rl_train.configuration.user_code import is_users
from rl_train.errors import UserError

LOOP = "rl_train.train_eval"


class UnknownKeyword(UserError, TypeError):
    """Python's own error for it is a TypeError."""


def of_value(
    key: tuple[str, str, str], value: Any, kind: Kind = Kind.GIVEN, whole: bool = False
) -> Iterator[Binding]:
    """`key` is a scope, a configurable and its parameter. `whole` binds all of an object."""
    scope, _, parameter = key
    if isinstance(value, Default):
        scope, cls, settings = value.scope, value.cls, value.values
    elif is_own(value):
        scope, cls = f"{scope}/{parameter}".lstrip("/"), type(value)
        settings = registry.settings_of(value) if whole else registry.given_to(value)
    else:
        yield _bound(key, value, kind)
        return
    yield _bound(key, _reference(scope, cls, is_called=True), kind)
    yield from of_settings(scope, cls, settings, kind, whole)


def of_settings(
    scope: str, cls: Any, settings: dict[str, Any], kind: Kind = Kind.GIVEN, whole: bool = False
) -> Iterator[Binding]:
    for name, value in settings.items():
        if "GIN_NAME" in vars(cls) and name not in (known := registry.setting_names(cls)):
            hint = other_names.hint(name, known) or f" It has {', '.join(known)}."
            raise UnknownKeyword(f"{cls.GIN_NAME} has no setting {name!r}.{hint}")
        yield from of_value((scope, _selector(cls), name), value, kind, whole)


def of_factory(parameter: str, factory: Any, scope: str = "") -> Iterator[Binding]:
    """An agent or an environment: a class or a function, or a partial of one."""
    is_partial = isinstance(factory, functools.partial)
    cls, given, keywords = (
        (factory.func, factory.args, factory.keywords) if is_partial else (factory, (), {})
    )
    base = registry.own_base(cls)
    if base is cls and given and parameter != "agent":
        keywords = dict(zip(registry.setting_names(cls), given, strict=False)) | keywords
    elif given:
        base, cls = None, None
    # In a notebook, a name may come to mean another class, and a policy must outlive that.
    if is_registered(cls) and not (parameter == "agent" and cls.__module__ == "__main__"):
        yield _bound(("", LOOP, parameter), _reference(scope, cls, is_called=False), Kind.GIVEN)
        is_inherited = base and inspect.unwrap(cls.__init__) is inspect.unwrap(base.__init__)
        yield from of_settings(scope, base if is_inherited else cls, keywords)
    elif base and parameter == "agent" and cls.__init__ is base.__init__:
        yield _bound(("", LOOP, parameter), cls, Kind.GIVEN)
        yield from of_settings(scope, base, keywords)
    else:
        yield _bound(("", LOOP, parameter), factory, Kind.GIVEN)


def of_instance(parameter: str, made: Any) -> Iterator[Binding]:
    """What names an agent or an environment that a function has made."""
    yield _bound(("", LOOP, parameter), _reference("", type(made), is_called=False), Kind.GIVEN)
    yield from of_settings("", type(made), registry.settings_of(made), whole=True)


def of_defaults(agent: Any, has_dataset: bool = False) -> Iterator[Binding]:
    """What an agent's class holds, for itself and for the loop."""
    if base := registry.own_base(agent):
        defaults = {each.name: registry.default_of(each) for each in registry.fields_of(base)}
        plain = {name: value for name, value in defaults.items() if not inspect.isclass(value)}
        yield from of_settings("", base, plain, Kind.DEFAULT)
    others = getattr(agent, "dataset_defaults", {}) if has_dataset else {}
    for name, value in {**getattr(agent, "loop_defaults", {}), **others}.items():
        scope, _, setting = name.rpartition("/")
        owner, _, parameter = setting.partition(".")
        yield from of_value((scope, f"rl_train.{owner}", parameter), value, Kind.DEFAULT)


def of_program() -> list[Binding]:
    """What the calling program has bound in gin itself."""
    return [
        Binding(scope, selector, parameter, value, "The program's own gin", None, Kind.PROGRAM)
        for (scope, selector), values in gin_config._CONFIG.items()
        for parameter, value in values.items()
    ]


def modules_registering(value: Any) -> list[str]:
    """What another process must import before gin knows the names in this value."""
    if isinstance(value, functools.partial):
        return modules_registering([value.func, *value.keywords.values()])
    if isinstance(value, list | tuple):
        return [module for item in value for module in modules_registering(item)]
    if not is_registered(value) or "<" in getattr(value, "__qualname__", "<"):
        return []
    is_importable = value.__module__ != "__main__" and value.__module__ in sys.modules
    return [value.__module__] if is_importable and is_users(value.__module__) else []


def _bound(key: tuple[str, str, str], value: Any, kind: Kind) -> Binding:
    is_for_gin = isinstance(value, gin_config.ConfigurableReference | int | float | None) or (
        isinstance(value, str | dict) and redaction.PLACEHOLDER.search(repr(value))
    )
    if isinstance(value, dict):
        redaction.secrets_in(repr(value))  # Before any message can quote one.
    place = "train_eval" if kind == Kind.GIVEN else f"The default of {key}"
    return Binding(*key, value if is_for_gin else Whole(value), place, None, kind)


def _reference(scope: str, cls: Any, is_called: bool) -> Any:
    name = gin_config._REGISTRY.minimal_selector(_selector(cls))
    return gin.config.ConfigurableReference(f"{scope}/{name}".lstrip("/"), is_called)


def _selector(cls: Any) -> str:
    return gin_config._inverse_lookup(cls).selector
