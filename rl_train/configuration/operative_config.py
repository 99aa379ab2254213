"""Every value in effect, as gin text: what `config.gin` holds, and what a restart is held to."""

import contextlib
import functools
import inspect
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gin import config as gin_config

from rl_train import redaction
from rl_train.configuration import gin_files, relocation
from rl_train.configuration.bindings import PYTHON_OBJECT
from rl_train.configuration.gin_files import MACRO, Binding, Kind, Source, Whole, is_python
from rl_train.configuration.registry import is_own, is_registered, settings_of

BASELINE = "train_eval.baseline"
# These do not change what a run learns. The budget, which may, is stored and checked apart.
_BOOKKEEPING = (
    "train_eval.num_steps",
    "train_eval.budget",
    "train_eval.log_every",
    "train_eval.eval_every",
    "train_eval.checkpoint_every",
    "train_eval.checkpoints",
    "train_eval.profile_steps",
    "train_eval.workers",
    "train_eval.call_back",
    BASELINE,
    "Checkpoints.",
    "GymEnv.info_metrics",
    "GymFunction.info_metrics",
    "Workers.",
)
# These may change within a run. But runs that differ in them are not to be averaged.
_FREE_IN_A_RUN = (
    "train_eval.eval_episodes",
    "train_eval.evaluation",
    "train_eval.early_stopping",
    "train_eval.warm_start",
    "EarlyStopping.",
    "WarmStart.",
    "Evaluation.",
)


@dataclass
class OperativeConfig:
    values: dict[str, str] = field(default_factory=dict)
    """Gin text by binding name. A Python object that gin cannot name is text in <brackets>."""
    chosen: set[str] = field(default_factory=set)
    """The names that the user set, as against defaults."""
    paths: set[str] = field(default_factory=set)
    imports: list[str] = field(default_factory=list)

    def text(self) -> str:
        blocks = ["\n".join(f"import {module}" for module in self.imports)]
        marks = {name: f"  {PYTHON_OBJECT}" for name, v in self.values.items() if is_python(v)}
        for _, names in itertools.groupby(self.values, key=lambda name: name.rpartition(".")[0]):
            lines = (f"{name} = {self.values[name]}" + marks.get(name, "") for name in names)
            blocks.append("\n".join(lines))
        return "\n\n".join(filter(None, blocks)) + "\n"

    def identity(self) -> dict[str, str]:
        """The values that shape training. A file may move: its content is checked instead."""
        items = self.study_identity().items()
        return {name: value for name, value in items if not _is_among(name, _FREE_IN_A_RUN)}

    def study_identity(self) -> dict[str, str]:
        """The values that all of a variant's runs must share."""
        controller = self.values.get(BASELINE, "").strip("@()").rpartition("/")[2]
        free = (*_BOOKKEEPING, f"{controller}.")
        return {
            name: value
            for name, value in self.values.items()
            if _is_among(name, _FREE_IN_A_RUN) or not (_is_among(name, free) or name in self.paths)
        }

    def differences(self, stored: dict[str, str]) -> list[str]:
        return differences(stored, self.identity(), self.chosen)

    def _add(self, name: str, value: Any) -> None:
        self.values[name] = _gin_text(value)
        value = value.value if isinstance(value, Whole) else value
        if isinstance(value[0] if isinstance(value, tuple) and value else value, Path):
            self.paths.add(name)


def _is_among(name: str, prefixes: tuple[str, ...]) -> bool:
    return name.rpartition("/")[2].startswith(prefixes)


def follows_budget(settings: dict[str, str]) -> bool:
    """Whether any is a `Share`, or there are several counts of environments to choose from."""
    return settings.get("train_eval.num_envs", "").startswith(("(", "[")) or any(
        re.search(r"\bShare(\.| with )", f"{name} {text}") for name, text in settings.items()
    )


def differences(stored: dict[str, str], current: dict[str, str], chosen: set[str]) -> list[str]:
    """A line for each departure from a stored identity.

    A default that the stored run lacks is none: a later release may have more settings.
    """
    shown = redaction.masked(stored)  # An earlier release stored secrets.
    return [
        f"{name}: {shown.get(name, 'not set')} there, {current.get(name, 'not set')} here"
        for name in {**current, **stored}
        if not redaction.is_masked_as(stored.get(name), current.get(name))
        and (name in stored or name in chosen)
    ]


def config_from_gin(source: Source, built: list[tuple[str, Any]]) -> OperativeConfig:
    """For a run that gin has just built. `built` is from `registry.recording`."""
    config = OperativeConfig(imports=source.imports)
    given = {each.name for each in source.last_bindings() if each.kind == Kind.GIVEN}
    foreign = {
        key: values
        for key, values in gin_config._CONFIG.items()
        if not key[1].startswith("rl_train.")
    }
    # The checked values: 100000 for 1e5, a path made absolute.
    settings = {(scope, f"rl_train.{own.GIN_NAME}"): settings_of(own) for scope, own in built}
    for key, values in [*gin_config._OPERATIVE_CONFIG.items(), *foreign.items()]:
        if key[1].startswith("gin.") and key[1] != "gin.singleton":
            continue
        bound = gin_config._get_bindings(key[1], key[0].split("/") if key[0] else [])
        for parameter, value in values.items():
            name = gin_files.setting_name(key[0], key[1], parameter)
            value = _without_macros(value)
            is_filled_in = redaction.PLACEHOLDER.search(_gin_text(value))
            if not (is_filled_in or any(gin_config.iterate_references([value]))):
                value = settings.get(key, {}).get(parameter, value)
            scopes = name.split("/")
            if any("/".join([*scopes[:n], scopes[-1]]) in given for n in range(len(scopes))):
                config.chosen.add(name)
            if parameter in bound or not _gin_text(value).startswith("<"):
                config._add(name, value)
    if is_python(config.values.get(BASELINE, "")):  # The run can be repeated without it.
        del config.values[BASELINE]
    return replace(config, values=redaction.masked(config.values))


def config_as_written(source: Source, in_use: Iterable[str]) -> OperativeConfig:
    """What was given, and those of the other bindings that are `in_use` or are a stage's. Nothing
    need have been built.
    """
    given = {each.name for each in source.bindings if each.kind == Kind.GIVEN}
    names, always = given | {*in_use}, ("rl_train.Stage", MACRO)
    kept = (each for each in source.bindings if each.name in names or each.selector in always)
    return OperativeConfig(texts_of(kept), given, imports=source.imports)


def texts_of(bindings: Iterable[Binding]) -> dict[str, str]:
    return redaction.masked({each.name: _gin_text(each.value) for each in bindings})


def _without_macros(value: Any) -> Any:
    if isinstance(value, gin_config.ConfigurableReference) and value.config_key[1] == MACRO:
        return _without_macros(gin_config._CONFIG[value.config_key]["value"])
    if isinstance(value, dict):
        return {key: _without_macros(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_macros, value))
    return value


def _gin_text(value: Any) -> str:
    if isinstance(value, Whole):
        return _gin_text(value.value)
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return repr(value.item())
    if isinstance(value, Path):
        return repr(str(relocation.to_original(value)))
    if isinstance(value, dict):
        items = (f"{key!r}: {_gin_text(item)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    if type(value) is list:
        return "[" + ", ".join(map(_gin_text, value)) + "]"
    if type(value) is tuple:
        return "(" + ", ".join(map(_gin_text, value)) + ("," if len(value) == 1 else "") + ")"
    if value is None or isinstance(
        value, bool | int | float | str | gin_config.ConfigurableReference
    ):
        return repr(value)
    if isinstance(value, functools.partial):
        arguments = ", ".join([*_positional_texts(value), _gin_text(value.keywords)])
        return f"<{_gin_text(value.func).strip('<>')} with [{arguments}]>"
    if is_registered(value):
        return f"@{gin_files.short_name(gin_config._inverse_lookup(value).selector)}"
    if is_own(value):
        return f"<{value.GIN_NAME} with {_gin_text(settings_of(value))}>"
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def _positional_texts(call: functools.partial[Any]) -> list[str]:
    """Masked here, since the text will not have their names."""
    names: list[str] = []
    with contextlib.suppress(ValueError, TypeError):
        names = list(inspect.signature(call.func).parameters)
    named = zip(
        map(_gin_text, call.args), itertools.chain(names, itertools.repeat("")), strict=False
    )
    return [redaction.masked_text(text, name) for text, name in named]
