"""Reads gin files and bindings into gin's configuration.

This walks gin's parser itself, because gin's own loader looks for an `include` in the working
folder, recurses for ever on a cycle, and forgets where each binding came from.
"""

import contextlib
import contextvars
import enum
import graphlib
import importlib
import inspect
import re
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
from rl_train.configuration import other_names, registry, relocation
from rl_train.configuration.bindings import PYTHON_OBJECT, Unresolving
from rl_train.configuration.catalog import shipped_folder, shipped_name, text_of
from rl_train.configuration.secret_values import filled_on_use
from rl_train.errors import ADD_TF_AGENTS, UserError, did_you_mean
from rl_train.runtime import caller, global_random

MACRO = "gin.macro"
_STRING = re.compile(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*\"""")

_is_configured = contextvars.ContextVar("is_configured", default=False)
_Call = tuple[str, str]
"""A scope and a configurable's full name."""


class Kind(enum.IntEnum):
    """Where a binding comes from."""

    DEFAULT = 0
    SHIPPED = 1
    PROGRAM = 2
    """From the calling program's own use of gin, which may well be for other things."""
    GIVEN = 3


@dataclass(frozen=True)
class Whole:
    """Gin copies a bound value for each call. This hands over the very object."""

    value: Any

    def __deepcopy__(self, _: Any) -> Any:
        return self.value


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
    kind: Kind = Kind.GIVEN
    is_of_agent: bool = False
    """Whether it came from the agent that Python gave."""

    @property
    def name(self) -> str:
        if self.selector == MACRO:
            return self.scope
        return setting_name(self.scope, self.selector, self.parameter)

    def bind(self) -> None:
        is_stage = self.selector == "rl_train.Stage"  # Its lines are bound in their turn.
        value = self.value if is_stage else filled_on_use(self.value)
        gin.bind_parameter((self.scope, self.selector, self.parameter), value)


@dataclass(frozen=True)
class Command:
    """An experiment as the user spelled it."""

    paths: Sequence[Path] = ()
    bindings: Sequence[str] = ()
    objects: Sequence[Binding] = ()
    """From Python."""
    imports: Sequence[str] = ()
    import_folders: Sequence[str] = ()
    """Modules are looked for in the working folder, beside the files, and in these."""
    source_dir: str | Path | None = None
    """A run whose weights this one must fit, if no binding names it."""


@dataclass
class Source:
    """All that a set of gin files and bindings said, in order."""

    bindings: list[Binding] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)
    import_folders: list[str] = field(default_factory=list)
    experiments: list[str] = field(default_factory=list)
    """The shipped files that the user named."""
    paths: list[Path] = field(default_factory=list)
    is_proofread: bool = False
    """Whether it is only parsed, and nothing is looked up, imported or bound."""

    def last_bindings(self) -> list[Binding]:
        return list({each.name: each for each in self.bindings}.values())

    def lay_under(self, lower: list[Binding], shipped: list[Binding] | None = None) -> None:
        """`shipped` takes the place of what the shipped files said."""
        if shipped is not None:
            self.bindings = shipped + [b for b in self.last_bindings() if b.kind != Kind.SHIPPED]
        self.bindings = lower + self.bindings
        gin_config._CONFIG.clear()
        for binding in self.bindings:
            binding.bind()


def parsed(values: Mapping[str, str], kind: Kind = Kind.DEFAULT) -> list[Binding]:
    """Of stored gin text by binding name. What this process has no name for is left out."""
    found = []
    for name, text in values.items():
        with contextlib.suppress(_BadName, SyntaxError, ValueError, tokenize.TokenError):
            (statement,) = config_parser.ConfigParser(f"{name} = {text}", _Delegate())
            found.append(_binding(statement, f"The stored {name}", None, kind))
    return found


def is_python(text: str) -> bool:
    """Whether a value's text holds an object that gin cannot name."""
    return "<" in _STRING.sub("", text)


def short_name(selector: str) -> str:
    return gin_config._REGISTRY.minimal_selector(selector)


def setting_name(scope: str, selector: str, parameter: str) -> str:
    return f"{scope}/{short_name(selector)}.{parameter}".lstrip("/")


def register_shipped() -> None:
    for module in ("loop.settings", "agents", "envs", "datasets.episode_dataset"):
        importlib.import_module(f"rl_train.{module}")


def is_configured() -> bool:
    """Whether this is inside a `configured` block, as an environment's own code is in a run."""
    return _is_configured.get()


@contextlib.contextmanager
def configured(command: Command) -> Iterator[Source]:
    """Gin holds exactly this command inside the block, and its earlier state after it."""
    register_shipped()
    beside = [path.parent for path in command.paths if not path.is_relative_to(shipped_folder())]
    folders = list(dict.fromkeys(map(str, [Path.cwd(), *beside, *command.import_folders])))
    with caller.turn(), on_path(folders), _empty_gin(), refusing_cycles():
        recorded = [str(relocation.to_original(Path(folder))) for folder in folders]
        source = Source(list(command.objects), list(dict.fromkeys(command.imports)), recorded)
        for binding in command.objects:
            binding.bind()
        _read_all(command.paths, command.bindings, source)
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
    gin.clear_config()
    try:
        # What is built here is no part of an outer run's record.
        with gin.config_scope(None), registry.recording(), caller.holding(_is_configured, True):
            yield
    finally:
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
    if (name := shipped_name(path)) and not (including and shipped_name(including[-1])):
        source.experiments = sorted({*source.experiments, name})
    _read_text(text_of(path), source, (*including, path))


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
                found = _find_include(statement.filename, including, where)
                _read_file(found, source, including)
            elif source.is_proofread:
                continue
            elif isinstance(statement, config_parser.ImportStatement):
                _import(statement, source, where)
            elif isinstance(statement, config_parser.BindingStatement):
                kind = Kind.SHIPPED if including and shipped_name(including[-1]) else Kind.GIVEN
                try:
                    binding = _binding(statement, where, None if including else text, kind)
                except _BadName as error:
                    raise UserError(f"{where}: {error}") from None
                binding.bind()
                source.bindings.append(binding)
    except _BadName as error:
        assert parser is not None
        raise UserError(f"{place(parser.current_token.start[0])}: {error}") from None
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
    """Its words still lack the place."""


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


def _binding(statement: Any, where: str, argument: str | None, kind: Kind) -> Binding:
    scope, selector, parameter, value, _ = statement
    if not parameter:
        scope, selector, parameter = f"{scope}/{selector}".lstrip("/"), MACRO, "value"
    configurable = _look_up(selector)
    try:
        gin_config.ParsedBindingKey.parse((scope, selector, parameter))
    except ValueError:
        known = set(inspect.signature(configurable.wrapped).parameters)
        known -= set(configurable.denylist or ())
        hint = other_names.hint(parameter, known) or f" It has {', '.join(sorted(known))}."
        raise _BadName(f"{selector} has no setting {parameter!r}.{hint}") from None
    return Binding(scope, configurable.selector, parameter, value, where, argument, kind)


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


def _find_include(name: str, including: tuple[Path, ...], where: str) -> Path:
    """Beside the including file, then among the shipped files."""
    beside = relocation.to_copy((including[-1].parent if including else Path.cwd()) / name)
    shipped = shipped_folder() / name
    # A file may build on the shipped one of its own name.
    is_itself = including[-1:] == (relocation.resolved(beside),)
    if beside.is_file() and not (shipped.is_file() and is_itself):
        return beside
    if shipped.is_file():
        return shipped
    known = [
        path.relative_to(shipped_folder()).as_posix() for path in shipped_folder().rglob("*.gin")
    ]
    raise UserError(
        f"{where}: {name!r} is neither beside that file nor shipped.{did_you_mean(name, known)}"
    )


@contextlib.contextmanager
def refusing_cycles() -> Iterator[None]:
    """Names a cycle of values once gin has run into it. An unused one is harmless."""
    try:
        yield
    except RecursionError:
        if cycle := _cycle(only_calls=True) or _cycle(only_calls=False):
            shown = " -> ".join(map(_as_written, cycle))
            raise UserError(
                f"These gin values refer to each other in a cycle: {shown}. Give one of them a "
                "plain value, or tell two uses of a class apart with a scope."
            ) from None
        raise


def _cycle(only_calls: bool) -> list[_Call]:
    """With `only_calls`, `@Name` with no () is not followed: what receives it may not call it."""
    needs: dict[_Call, list[_Call]] = {}
    waiting = list(gin_config._CONFIG)
    while waiting:
        if (call := waiting.pop()) in needs:
            continue
        scope, selector = call
        bound = gin_config._get_bindings(selector, scope.split("/") if scope else [])
        needs[call] = [
            (reference.config_key[0] or scope, reference.config_key[1])
            for reference in gin_config.iterate_references(bound)
            if reference.evaluate or not only_calls
        ]
        waiting += needs[call]
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def _as_written(call: _Call) -> str:
    scope, selector = call
    if selector == "gin.macro":
        return f"%{scope}"
    return "@" + f"{scope}/{gin_config._REGISTRY.minimal_selector(selector)}".lstrip("/")
