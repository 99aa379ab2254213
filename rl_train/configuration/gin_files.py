"""Reads gin files and bindings into gin's configuration.

This walks gin's parser itself, because gin's own loader looks for an `include` in the working
folder, recurses for ever on a cycle, and forgets where each binding came from.
"""

import contextlib
import contextvars
import importlib
import inspect
import sys
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gin
from gin import config as gin_config
from gin import config_parser

from rl_train import redaction
from rl_train.configuration import registry, relocation
from rl_train.configuration.bindings import Unresolving
from rl_train.configuration.catalog import shipped_folder, shipped_name, text_of
from rl_train.configuration.cycles import refusing_cycles
from rl_train.configuration.secret_values import filled_on_use
from rl_train.errors import ADD_TF_AGENTS, UserError, did_you_mean
from rl_train.runtime import caller, global_random

MACRO = "gin.macro"
PYTHON_OBJECT = "# a Python object that gin cannot name"

_is_configured = contextvars.ContextVar("is_configured", default=False)


@dataclass(frozen=True)
class Binding:
    scope: str
    selector: str
    """The configurable's full name, or MACRO with the macro's name as the scope."""
    parameter: str
    value: Any
    place: str
    argument: str | None
    """The command-line binding that this came from, or None if it is from a file."""


@dataclass
class Source:
    """All that a set of gin files and bindings said, in order."""

    bindings: list[Binding] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)
    import_folders: list[str] = field(default_factory=list)
    earlier: Mapping[str, str] = field(default_factory=dict)
    """Texts that are read in place of today's shipped files, by their path among them."""
    shipped: dict[str, str] = field(default_factory=dict)
    """The text of each shipped file that was read."""
    paths: list[Path] = field(default_factory=list)
    is_proofread: bool = False
    """Whether it is only parsed, and nothing is looked up, imported or bound."""

    def has_file(self, path: Path) -> bool:
        return path.is_file() or shipped_name(path) in self.earlier

    def read(self, path: Path) -> str:
        if (name := shipped_name(path)) is None:
            return text_of(path)
        self.shipped[name] = self.earlier[name] if name in self.earlier else text_of(path)
        return self.shipped[name]


def short_name(selector: str) -> str:
    return gin_config._REGISTRY.minimal_selector(selector)


def register_shipped() -> None:
    for module in ("training.settings", "agents", "envs", "envs.gym_function"):
        importlib.import_module(f"rl_train.{module}")


def is_known(selector: str) -> bool:
    return bool(gin_config._REGISTRY.matching_selectors(selector.rpartition("/")[2]))


def is_configured() -> bool:
    """Whether this is inside a `configured` block, as an environment's own code is in a run."""
    return _is_configured.get()


@contextlib.contextmanager
def configured(
    gin_files: Sequence[Path],
    bindings: Sequence[str],
    import_folders: Sequence[str] = (),
    earlier: Mapping[str, str] | None = None,
) -> Iterator[Source]:
    """Gin holds exactly these files and bindings inside the block, and its earlier state after it.

    The user's modules are looked for in the working folder, beside the files, and in
    `import_folders`, after everything that is installed. `earlier` is a stored `Source.shipped`.
    """
    register_shipped()
    beside = [path.parent for path in gin_files if not path.is_relative_to(shipped_folder())]
    folders = list(dict.fromkeys(map(str, [Path.cwd(), *beside, *import_folders])))
    with caller.turn(), on_path(folders), _empty_gin(), refusing_cycles():
        recorded = [str(relocation.to_original(Path(folder))) for folder in folders]
        source = Source(import_folders=recorded, earlier=earlier or {})
        _read_all(gin_files, bindings, source)
        yield source


def proofread(gin_files: Sequence[Path], bindings: Sequence[str]) -> list[Path]:
    """Finds the mistakes that need no TensorFlow: those of syntax, and in included files' names.
    Returns the files that it has read.
    """
    _read_all(gin_files, bindings, source := Source(is_proofread=True))
    return source.paths


@contextlib.contextmanager
def on_path(folders: Sequence[str]) -> Iterator[None]:
    """Modules are looked for in these too, after everything that is installed."""
    added = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    sys.path.extend(added)
    try:
        yield
    finally:
        for folder in added:
            sys.path.remove(folder)


@contextlib.contextmanager
def _empty_gin() -> Iterator[None]:
    """Sets aside all that gin holds, which may be an outer run's or the user's own program's."""
    stores = (
        gin_config._CONFIG,
        gin_config._OPERATIVE_CONFIG,
        gin_config._SINGLETONS,
        gin_config._IMPORTS,
    )
    saved, was_locked = [store.copy() for store in stores], gin.config_is_locked()
    was_configured = _is_configured.get()
    gin.clear_config()
    _is_configured.set(True)
    try:
        # What is built here is no part of an outer run's record.
        with gin.config_scope(None), registry.recording():
            yield
    finally:
        _is_configured.set(was_configured)
        gin.clear_config()
        for store, content in zip(stores, saved, strict=True):
            store.update(content)
        gin_config._set_config_is_locked(was_locked)


def _read_all(gin_files: Sequence[Path], bindings: Sequence[str], source: Source) -> None:
    for path in gin_files:
        _read_file(path, source, including=())
    for binding in bindings:
        _read_text(binding.strip(), source, including=())


def _read_file(path: Path, source: Source, including: tuple[Path, ...]) -> None:
    source.paths.append(path)
    path = relocation.resolved(path)
    if path in including:
        cycle = " -> ".join(each.name for each in (*including[including.index(path) :], path))
        raise UserError(f"These gin files include each other: {cycle}.")
    _read_text(source.read(path), source, (*including, path))


def _read_text(text: str, source: Source, including: tuple[Path, ...]) -> None:
    def place(line: int | None) -> str:
        if including:
            return f"{including[-1]}, line {line}"
        lines = text.split("\n")
        return f"The binding {lines[line - 1] if line and line <= len(lines) else text[:80]!r}"

    redaction.secrets_in(text)  # Before any message can quote one.
    parser, delegate = None, Unresolving() if source.is_proofread else _Delegate()
    try:
        parser = config_parser.ConfigParser(text, delegate)
        for statement in parser:
            where = place(statement.location.line_num)
            if isinstance(statement, config_parser.IncludeStatement):
                found = _find_include(statement.filename, source, including, where)
                _read_file(found, source, including)
            elif source.is_proofread:
                continue
            elif isinstance(statement, config_parser.ImportStatement):
                _import(statement, source, where)
            elif isinstance(statement, config_parser.BindingStatement):
                source.bindings.append(_bind(statement, where, None if including else text))
    except _BadName as error:
        assert parser is not None
        raise UserError(f"{place(parser.current_token.start[0])}: {error.words}") from None
    except SyntaxError as error:
        if PYTHON_OBJECT in (line := error.text or ""):
            raise UserError(
                f"This run was made in Python, and its {line.split()[0]} is an object that gin "
                "cannot name. Give an environment by its id, or register the object with "
                "gin.configurable, before training. load_policy needs no environment."
            ) from None
        raise UserError(
            f"{place(error.lineno)} cannot be read: {(error.text or '').strip()[:80]!r}. A binding "
            "is Name.setting = value, with no indent, text in straight quotes, True or False, "
            "and numbers like 0.5 or 10_000."
        ) from None
    except tokenize.TokenError as error:
        raise UserError(f"{place(error.args[1][0])}: a bracket or quote is never closed.") from None
    except RecursionError:
        raise UserError(f"{place(None).removesuffix(', line None')} nests too deeply.") from None


class _BadName(Exception):
    def __init__(self, words: str) -> None:
        self.words = words


class _Delegate(gin_config.ParserDelegate):
    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> Any:
        configurable = _look_up(scoped_selector.rpartition("/")[2])
        if evaluate and "observation_spec" in (configurable.denylist or ()):
            raise _BadName(f"write @{scoped_selector} with no (): the loop builds the agent.")
        return super().configurable_reference(scoped_selector, evaluate)


def _look_up(selector: str) -> gin_config.Configurable:
    matches = gin_config._REGISTRY.matching_selectors(selector)
    if len(matches) == 1:
        return gin_config._REGISTRY[matches[0]]
    if matches:
        raise _BadName(f"{selector!r} could be any of {', '.join(matches)}. Write it in full.")
    known = [configurable.name for _, configurable in gin_config._REGISTRY.items()]
    hint = did_you_mean(selector, known) or " A class of your own needs an `import` line first."
    raise _BadName(f"nothing is named {selector!r}.{hint}")


def _bind(statement: config_parser.BindingStatement, where: str, argument: str | None) -> Binding:
    scope, selector, parameter, value, _ = statement
    if not parameter:
        scope, selector, parameter = f"{scope}/{selector}".lstrip("/"), MACRO, "value"
    try:
        configurable = _look_up(selector)
        if configurable.selector != "rl_train.Stage":  # Its lines are bound in their turn.
            value = filled_on_use(value)
        gin.bind_parameter((scope, selector, parameter), value)
    except _BadName as error:
        raise UserError(f"{where}: {error.words}") from None
    except ValueError:
        known = set(inspect.signature(configurable.wrapped).parameters)
        known -= set(configurable.denylist or ())
        hint = did_you_mean(parameter, known) or f" It has {', '.join(sorted(known))}."
        raise UserError(f"{where}: {selector} has no setting {parameter!r}.{hint}") from None
    return Binding(scope, configurable.selector, parameter, value, where, argument)


def _import(statement: config_parser.ImportStatement, source: Source, where: str) -> None:
    try:
        with global_random.fixed():  # A task that it draws is the same in every process.
            importlib.import_module(statement.module)
    except (ImportError, SyntaxError) as error:
        advice = f" {ADD_TF_AGENTS}" if getattr(error, "name", "") == "tf_agents" else ""
        raise UserError(
            f"{where}: {statement.module} cannot be imported: {error}.{advice}"
        ) from None
    if statement.module not in source.imports:
        source.imports.append(statement.module)


def _find_include(name: str, source: Source, including: tuple[Path, ...], where: str) -> Path:
    """Beside the including file, then among the shipped files."""
    beside = relocation.to_copy((including[-1].parent if including else Path.cwd()) / name)
    shipped = shipped_folder() / name
    # A file may build on the shipped one of its own name.
    is_itself = including[-1:] == (relocation.resolved(beside),)
    if source.has_file(beside) and not (source.has_file(shipped) and is_itself):
        return beside
    if source.has_file(shipped):
        return shipped
    known = [
        path.relative_to(shipped_folder()).as_posix() for path in shipped_folder().rglob("*.gin")
    ]
    raise UserError(
        f"{where}: {name!r} is neither beside that file nor shipped.{did_you_mean(name, known)}"
    )
