"""The decorator that makes a class a checked, gin-configurable dataclass."""

import contextlib
import contextvars
import dataclasses
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, dataclass_transform

import gin

from rl_train import redaction
from rl_train.configuration.checks import checked
from rl_train.errors import UserError

T = TypeVar("T")

# The loop hands these to an agent; they are not settings.
_SPECS = ("observation_spec", "action_spec")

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
        for field in _setting_names(cls):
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
    handed = [field for field in _SPECS if field in cls.__dataclass_fields__]  # type: ignore[attr-defined]
    return gin.configurable(name, module="rl_train", denylist=handed)(cls)


def unless_bound(cls: type[T], **defaults: Any) -> Callable[[], T]:
    """Makes `cls` with other defaults than its own. Gin's bindings still win."""

    def make() -> T:
        bound = gin.get_bindings(cls, resolve_references=False)
        return cls(**{name: value for name, value in defaults.items() if name not in bound})

    return make


def is_own(value: Any) -> bool:
    """Whether `value` is an instance of a class that `configurable` made."""
    return "GIN_NAME" in vars(type(value))


def settings_of(instance: Any) -> dict[str, Any]:
    return {field: getattr(instance, field) for field in _setting_names(type(instance))}


@contextlib.contextmanager
def recording() -> Iterator[list[tuple[str, Any]]]:
    """Collects (gin scope, instance) for all that is built inside the block."""
    built: list[tuple[str, Any]] = []
    token = _built.set(built)
    try:
        yield built
    finally:
        _built.reset(token)


def _setting_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.name not in _SPECS]
