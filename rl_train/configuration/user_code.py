"""Digests of the user's own modules, by which a run notices that its code has been edited.

A module is the user's own unless it is installed or is part of this package. Imports are followed
in the source, so one inside a function counts before it has run, and nothing is imported here.
"""

import ast
import hashlib
import importlib.machinery
import importlib.util
import inspect
import re
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from rl_train.configuration.python_terms import worded
from rl_train.errors import warn

Digests = dict[str, str]
"""By module name."""

_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[\w./-]+")
"""As in `GymEnv.id` and `gymnasium.register`."""


def digests(modules: Iterable[str], definitions: Iterable[Any] = ()) -> Digests:
    """Of `modules`, of those that hold the classes and functions in `definitions`, and of all that
    they import in turn.
    """
    found: Digests = {}
    waiting = list(modules)
    for definition in definitions:
        module = getattr(definition, "__module__", None) or ""
        if module != "__main__":
            waiting.append(module)
        elif definition.__name__ == "<lambda>":  # Its source is the whole line, settings and all.
            waiting += _imported_by(_source_of(sys.modules[module]), package="")
        elif text := _source_of(definition):
            # The rest of a script holds the settings, and is edited to make a run longer.
            found[f"{definition.__name__} in the main script"] = _digest(text)
            waiting += _imported_by(_source_of(sys.modules[module]), package="")
    found |= {name: _digest(text) for name, _, text in _followed(waiting)}
    return dict(sorted(found.items()))


def files(modules: Iterable[str]) -> dict[str, Path]:
    """Of those of `modules` that are the user's own, and of all that they import in turn."""
    return {name: Path(str(spec.origin)).absolute() for name, spec, _ in _followed(modules)}


def modules_named_in(text: str) -> list[str]:
    """The module of every 'my_module:Name' in the text."""
    return _ENTRY_POINT.findall(text)


def edited(stored: Digests, current: Digests) -> list[str]:
    """A digest may start with its kind and a colon. Two of different kinds say nothing."""
    return [
        name
        for name, digest in stored.items()
        if (now := current.get(name, digest)) != digest
        and now.rpartition(":")[0] == digest.rpartition(":")[0]
    ]


def is_users(module: str) -> bool:
    if module == "__main__" or module not in sys.modules:
        return module != "builtins"
    file = getattr(sys.modules[module], "__file__", None)
    is_ours = module.partition(".")[0] == "rl_train"
    return bool(file) and not is_ours and not _is_installed(module, Path(str(file)).resolve())


def warn_of_edits(stored: Digests, current: Digests, since: str, consequence: str) -> None:
    if names := edited(stored, current):
        message = f"The code of {', '.join(names)} has changed since {since}. {consequence}"
        warn(worded(message))


def _followed(modules: Iterable[str]) -> Iterator[tuple[str, ModuleSpec, str]]:
    waiting, seen = list(modules), {"", "__main__"}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        if (spec := _find(name)) and (own := _own_source(spec)) is not None:
            yield name, spec, own
            waiting += _imported_by(own, spec.parent or "")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _find(name: str) -> ModuleSpec | None:
    if not all(part.isidentifier() for part in name.split(".")):
        return None
    if (module := sys.modules.get(name)) is not None:
        return inspect.getattr_static(module, "__spec__", None)  # A lazy module stays unloaded.
    parent, _, child = name.rpartition(".")
    if not parent:
        return None if name in sys.modules else importlib.util.find_spec(name)
    package = _find(parent)
    if not package or not package.submodule_search_locations:
        return None
    # Under its last name alone, because a namespace package's spec looks up its imported parent.
    spec = importlib.machinery.PathFinder.find_spec(child, list(package.submodule_search_locations))
    if spec and spec.origin:
        return importlib.util.spec_from_file_location(name, spec.origin)
    if spec:
        folders = [str(Path(folder, child)) for folder in package.submodule_search_locations]
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = folders
    return spec


def _own_source(spec: ModuleSpec) -> str | None:
    if not (spec.origin or "").endswith(".py"):
        return None
    path = Path(str(spec.origin)).resolve()
    if spec.name.partition(".")[0] == "rl_train" or _is_installed(spec.name, path):
        return None
    try:
        return importlib.util.decode_source(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ""


def _is_installed(name: str, path: Path) -> bool:
    """Also where `pip install --target` or another environment's folder is on the path."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    if any(path.is_relative_to(Path(folder).resolve()) for folder in folders):
        return True
    depth = name.count(".") + (path.stem == "__init__")
    if depth >= len(path.parents):
        return False
    root, top = path.parents[depth], name.partition(".")[0]
    return root.name in ("site-packages", "dist-packages") or any(root.glob(f"{top}-*.dist-info"))


def _source_of(definition: Any) -> str:
    try:
        return inspect.getsource(definition)
    except (OSError, TypeError):  # It was typed at a prompt.
        return ""


def _imported_by(text: str, package: str) -> Iterator[str]:
    """Names that may be modules: `from a import b` does not say whether `a.b` is one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                above = package.rsplit(".", level - 1)[0] if level else ""
                base = ".".join(filter(None, (above, module)))
                yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module"),
                [ast.Constant(str(name)), *_],
            ):
                yield name
            case ast.Constant(str(value)) if entry_point := _ENTRY_POINT.fullmatch(value):
                yield entry_point[1]
