"""Finds the user's own modules, and their source.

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

ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[\w./-]+")
"""The module in 'my_module:Name', as in `GymEnv.id` and `gymnasium.register`."""


def digests(modules: Iterable[str]) -> dict[str, str]:
    """Of the whole text of each, and of all that they import in turn."""
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, _, text in _followed(modules)}


def source_of(module: str) -> tuple[list[str], str]:
    """Its text, or a notebook's cells, and its package. No text if it is not the user's own."""
    if module != "__main__":
        spec = _find(module)
        text = spec and _own_source(spec)
        return ([text], spec.parent or "") if spec and text else ([], "")
    main = sys.modules[module]
    if isinstance(cells := vars(main).get("_ih"), list):
        return cells, ""
    spec = ModuleSpec(module, None, origin=getattr(main, "__file__", None))
    return [_own_source(spec) or ""], getattr(main, "__package__", None) or ""


def parsed(text: str | bytes) -> ast.Module:
    """Empty for what is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def imports_in(tree: ast.AST, package: str) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, and the dotted name that it stands for."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                for each in names:
                    top = each.name.partition(".")[0]
                    yield each.asname or top, each.name if each.asname else top
            case ast.ImportFrom(module, names, level):
                above = package.rsplit(".", level - 1)[0] if level else ""
                base = ".".join(filter(None, (above, module)))
                yield from ((each.asname or each.name, f"{base}.{each.name}") for each in names)


def files(modules: Iterable[str]) -> dict[str, Path]:
    """Of those of `modules` that are the user's own, and of all that they import in turn."""
    return {name: Path(str(spec.origin)).absolute() for name, spec, _ in _followed(modules)}


def is_users(module: str) -> bool:
    if module == "__main__" or module not in sys.modules:
        return module != "builtins"
    file = getattr(sys.modules[module], "__file__", None)
    is_ours = module.partition(".")[0] == "rl_train"
    return bool(file) and not is_ours and not _is_installed(module, Path(str(file)).resolve())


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


def _imported_by(text: str, package: str) -> Iterator[str]:
    """Names that may be modules: `from a import b` does not say whether `a.b` is one."""
    tree = parsed(text)
    yield from (source for _, source in imports_in(tree, package))
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module"),
                [ast.Constant(str(name)), *_],
            ):
                yield name
            case ast.Constant(str(value)) if entry_point := ENTRY_POINT.fullmatch(value):
                yield entry_point[1]
