"""Refuses bindings that gin would accept although they have no effect."""

import inspect
import re
from collections.abc import Collection

from gin import config as gin_config

from rl_train.configuration.gin_files import MACRO, Binding, Kind, Source, setting_name
from rl_train.errors import UserError, did_you_mean, warn

Origin = tuple[str, str | None]
"""A binding's `place` and `argument`."""


class NoEffect(UserError):
    """Bindings from the command line change nothing in this experiment. It reads as the first."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(next(iter(reasons.values())))
        self.reasons = reasons


def check_names(source: Source) -> None:
    """Every macro is both set and used, and every scope is one that something refers to."""
    macros = {binding.scope for binding in source.bindings if binding.selector == MACRO}
    used_macros, scopes = set(), {""}
    for binding in source.bindings:
        if binding.selector == "rl_train.Stage":  # Its lines of gin are only text so far.
            used_macros.update(re.findall(r"%([\w/]+)", str(binding.value)))
            scopes.update(re.findall(r"@([\w/]+)/", str(binding.value)))
        for reference in gin_config.iterate_references([binding.value]):
            scope, selector = reference.config_key
            if selector != MACRO:
                scopes.update(_prefixes(scope))
            elif scope in macros:
                used_macros.add(scope)
            else:
                raise UserError(
                    f"{binding.place}: %{scope} is never set.{did_you_mean(scope, macros)}"
                )

    for binding in (each for each in source.bindings if each.kind == Kind.GIVEN):
        if binding.selector == MACRO and binding.scope not in used_macros:
            kind = "macro"
            hint = did_you_mean(binding.scope, used_macros) or _nearest_setting(binding.scope)
        elif binding.selector != MACRO and binding.scope not in scopes:
            kind, hint = "scope", did_you_mean(binding.scope, scopes)
        else:
            continue
        message = f"{binding.place}: nothing uses a {kind} named {binding.scope!r}.{hint}"
        raise NoEffect({binding.argument: message}) if binding.argument else UserError(message)


def ineffective(source: Source) -> dict[Origin, str]:
    """Call once the run is built. Says why, for each binding that has had no effect."""
    found = {}
    built = list(gin_config._OPERATIVE_CONFIG)
    for binding in source.bindings:
        # A user's own function may be called only later, during training.
        is_ours = binding.selector.startswith("rl_train.") and binding.kind == Kind.GIVEN
        if not is_ours or _takes_effect(binding, built):
            continue
        in_use = [
            setting_name(scope, selector, binding.parameter)
            for scope, selector in built
            if binding.parameter in _parameters(selector)
        ]
        message = f"{binding.place}: {binding.name} has no effect in this experiment."
        if in_use:
            message += f" Did you mean {' or '.join(in_use)}?"
        found[binding.place, binding.argument] = message
    return found


def overridden(source: Source, by: list[str]) -> dict[Origin, str]:
    """The command-line bindings that a stage's own lines, `by`, set again."""
    rebound = {
        (each.scope, each.selector, each.parameter)
        for each in source.bindings
        if each.argument in by
    }
    return {
        (each.place, each.argument): f"{each.place} has no effect: every stage sets it again."
        for each in source.bindings
        if each.argument not in (None, *by)
        and (each.scope, each.selector, each.parameter) in rebound
    }


def object_to(ineffective: dict[Origin, str], among: Collection[str] | None = None) -> None:
    """A file may hold settings for parts that are not in use, as a base file does, so there it is
    a warning; on the command line it is an error. `among` are the only arguments that count.
    """
    ineffective = {k: why for k, why in ineffective.items() if among is None or k[1] in among}
    for (_, argument), message in ineffective.items():
        if not argument:
            warn(message)
    if reasons := {argument: why for (_, argument), why in ineffective.items() if argument}:
        raise NoEffect(reasons)


def ignored(source: Source, reasons: dict[str, str]) -> dict[str, str]:
    """A warning for each setting in `reasons` whose last binding is the user's own."""
    last = {setting_name("", each.selector, each.parameter): each for each in source.bindings}
    return {
        name: f"{last[name].place}: {name} has no effect, because {reason}."
        for name, reason in reasons.items()
        if name in last and last[name].kind == Kind.GIVEN
    }


def _takes_effect(binding: Binding, built: list[tuple[str, str]]) -> bool:
    """Whether something was built for which this is the binding with the narrowest scope."""
    for scope, selector in built:
        if selector == binding.selector:
            bound_in = [
                prefix
                for prefix in _prefixes(scope)
                if binding.parameter in gin_config._CONFIG.get((prefix, selector), {})
            ]
            if bound_in[-1:] == [binding.scope]:
                return True
    return False


def _prefixes(scope: str) -> list[str]:
    parts = scope.split("/") if scope else []
    return ["/".join(parts[:length]) for length in range(len(parts) + 1)]


def _parameters(selector: str) -> list[str]:
    return list(inspect.signature(gin_config._REGISTRY[selector].wrapped).parameters)


def _nearest_setting(name: str) -> str:
    settings = {
        setting_name("", selector, parameter): parameter
        for selector, _ in gin_config._REGISTRY.items()
        if selector.startswith("rl_train.")
        for parameter in _parameters(selector)
    }
    wanted = "learning_rate" if "lr" in name.lower().split("_") else name
    exact = [setting for setting, parameter in settings.items() if parameter == wanted]
    if exact:
        return f" Did you mean {' or '.join(exact)}?"
    return did_you_mean(wanted, settings) or " A setting is written Name.setting = value."
