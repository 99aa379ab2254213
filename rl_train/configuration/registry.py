"""The decorator that makes a class a checked, gin-configurable dataclass."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import gin

from rl_train import redaction
from rl_train.configuration.checks import checked
from rl_train.errors import UserError
from rl_train.runtime.caller import holding

T = TypeVar("T")

# The loop hands these to an agent; they are not settings.
SPECS = ("observation_spec", "action_spec")

REQUIRED: Any = object()
"""The default of a setting that the user must give."""

_built: contextvars.ContextVar[list[tuple[str, Any]]] = contextvars.ContextVar("built")


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def configurable(cls: type[T]) -> type[T]:
    """Makes `cls` a dataclass whose fields gin can bind, checked against their annotations."""
    name = cls.__dict__.get("GIN_NAME", cls.__name__)
    build = getattr(cls, "__post_init__", None)

    def check_and_build(self: Any) -> None:
        annotations = typing.get_type_hints(cls, include_extras=True)
        for field in setting_names(cls):
            value = getattr(self, field)
            if value is REQUIRED:
                raise UserError(
                    f"{name}.{field} is not set. Bind it in the gin file, or add "
                    f'--gin_bindings="{name}.{field} = ...".'
                )
            if isinstance(value, dict):
                redaction.secrets_in(repr(value))  # An environment's own error may quote one.
            setattr(self, field, checked(f"{name}.{field}", value, annotations[field]))
        _built.get([]).append((gin.current_scope_str(), self))
        if build:
            build(self)

    cls.__post_init__ = check_and_build  # type: ignore[attr-defined]
    cls.GIN_NAME = name  # type: ignore[attr-defined]
    cls = dataclasses.dataclass(eq=False)(cls)
    cls.__init__ = _noting_what_is_given(cls)  # type: ignore[method-assign]
    for each in fields_of(cls):
        if isinstance(each.default_factory, Default):
            setattr(cls, each.name, each.default_factory)  # As a plain default is, for `help`.
    handed = [field for field in SPECS if field in cls.__dataclass_fields__]  # type: ignore[attr-defined]
    return gin.configurable(name, module="rl_train", denylist=handed)(cls)


class Default:
    """A default that is an object: `cls` with other values than its own. Gin can bind each of
    them, under `scope`, and the others stay.
    """

    def __init__(self, cls: Any, scope: str = "", **values: Any) -> None:
        self.cls, self.scope, self.values = cls, scope, values

    def __call__(self) -> Any:
        with gin.config_scope(self.scope.split("/") if self.scope else gin.current_scope()):
            bound = gin.get_bindings(self.cls, resolve_references=False)
            free = {name: value for name, value in self.values.items() if name not in bound}
            return self.cls(**{k: v() if isinstance(v, Default) else v for k, v in free.items()})

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self.values.items())
        return f"{self.cls.__name__}({values})"


def _noting_what_is_given(cls: Any) -> Callable[..., None]:
    """Its signature also shows the real default in place of a factory."""
    usual, signature = cls.__init__, inspect.signature(cls.__init__)
    factories = {each.name: each.default_factory for each in dataclasses.fields(cls)}

    @functools.wraps(usual)
    def initialize(self: Any, *given: Any, **keywords: Any) -> None:
        self._given = {*list(signature.parameters)[1 : 1 + len(given)], *keywords}
        usual(self, *given, **keywords)

    shown = [
        each.replace(default=made if isinstance(made, Default) else Default(made))
        if callable(made := factories.get(each.name))
        else each
        for each in signature.parameters.values()
    ]
    initialize.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    return initialize


def own_base(cls: Any) -> Any:
    """The nearest class that `configurable` made, among it and its bases; None if none is."""
    return next((each for each in getattr(cls, "__mro__", ()) if "GIN_NAME" in vars(each)), None)


def is_own(value: Any) -> bool:
    """Whether `value` is an instance of a class that `configurable` made."""
    return "GIN_NAME" in vars(type(value))


def settings_of(instance: Any) -> dict[str, Any]:
    return {field: getattr(instance, field) for field in setting_names(type(instance))}


def given_to(instance: Any) -> dict[str, Any]:
    """The settings that it was made with, or that were set on it afterwards."""
    defaults = {each.name: each.default for each in fields_of(type(instance))}
    return {
        name: value
        for name, value in settings_of(instance).items()
        if name in instance._given or defaults[name] not in (dataclasses.MISSING, value)
    }


def recording() -> contextlib.AbstractContextManager[list[tuple[str, Any]]]:
    """Collects (gin scope, instance) for all that is built inside the block."""
    return holding(_built, [])


def record(built: list[tuple[str, Any]]) -> None:
    """Hands what an inner block has collected to the one around it."""
    _built.get([]).extend(built)


def fields_of(cls: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(cls) if field.name not in SPECS]


def setting_names(cls: Any) -> list[str]:
    return [field.name for field in fields_of(cls)]


def default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default_factory if field.default is dataclasses.MISSING else field.default


def is_registered(value: Any) -> bool:
    with contextlib.suppress(TypeError):
        return callable(value) and gin.config._inverse_lookup(value) is not None
    return False
