"""Packs what a study needs of the user's files, for nodes that cannot see them.

That is the gin files, the modules that they lead to, and each file or folder that a string in
either names. The rest of the working folder stays behind, with any keys and other data in it.
"""

import ast
import contextlib
import json
import os
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gin import config_parser

from rl_train.configuration import catalog, gin_files, user_code
from rl_train.configuration.bindings import Unresolving
from rl_train.errors import UserError, warn

MAX_BYTES = 500 * 10**6
"""Ray takes a package of up to 512 MiB."""
COPIES = "files"
INDEX = "import_folders.json"
"""Beside the copies. It lists the folders that the user's modules were found in."""


def pack(experiments: Sequence[Path], bindings: Sequence[str], archive: Path) -> None:
    """Each file goes in at its full path, so relative paths between them still hold."""
    own_gin = [
        path
        for path in gin_files.proofread(experiments, bindings)
        if not catalog.shipped_name(path)
    ]
    texts = [*map(catalog.text_of, own_gin), *map(str.strip, bindings)]
    imports, strings = _mentions(texts)
    beside = [str(path.parent) for path in experiments if not catalog.shipped_name(path)]
    with gin_files.on_path([str(Path.cwd()), *beside]):
        modules = user_code.files([*imports, *user_code.modules_named_in(" ".join(strings))])

    code = {*own_gin, *(path for path in experiments if not catalog.shipped_name(path))}
    code |= set(modules.values())
    named = set(_named(strings, [Path.cwd()]))
    for path in modules.values():
        relative = [text for text in _strings_in_source(path) if not text.startswith(("/", "~"))]
        named |= set(_named(relative, [path.parent, Path.cwd()]))
        if path.name == "__init__.py":  # A package may load its modules by computed names.
            code |= {each for each in _files_in(path.parent) if each.suffix in (".py", ".so")}

    roots = {
        str(path.parents[name.count(".") + (path.stem == "__init__")])
        for name, path in modules.items()
    }
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as written:
        written.writestr(INDEX, json.dumps(sorted(roots)))
        written.writestr(f"{COPIES}{Path.cwd()}/.keep", "")
        for path in sorted(_within_limit({_tidy(path) for path in code}, named)):
            written.write(path, f"{COPIES}{path}")


def _within_limit(files: set[Path], named: Iterable[Path]) -> set[Path]:
    """The smallest go first. What is too large may well be on storage that the nodes share."""
    if _size(files) > MAX_BYTES:
        raise UserError(f"The study's code is over {MAX_BYTES // 10**6} MB, too much for Ray.")
    groups = {path: set(_files_in(path)) for path in sorted(named)}
    for path in sorted(groups, key=lambda path: _size(groups[path])):
        if _size(files | groups[path]) <= MAX_BYTES:
            files = files | groups[path]
        else:
            warn(
                f"{path} stays behind, because Ray carries at most {MAX_BYTES // 10**6} MB. If the "
                "study reads it, give its full path, and put it there on every node."
            )
    return files


def _mentions(texts: Iterable[str]) -> tuple[list[str], list[str]]:
    """The modules that gin texts import, and the strings in their values."""
    imports: list[str] = []
    strings: list[str] = []
    for text in texts:
        for statement in config_parser.ConfigParser(text, Unresolving()):
            if isinstance(statement, config_parser.ImportStatement):
                imports.append(statement.module)
            elif isinstance(statement, config_parser.BindingStatement):
                strings += _strings_in(statement.value)
    return imports, strings


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _strings_in_source(path: Path) -> list[str]:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
    return []  # The worker that imports it will name the mistake.


def _named(strings: Iterable[str], bases: Sequence[Path]) -> Iterator[Path]:
    """Not '.', '/' or the like, which would bring everything, and nothing hidden."""
    for text in strings:
        for base in bases:
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                path = _tidy(base / Path(text).expanduser())
                is_hidden = any(part[0] == "." and part != ".." for part in Path(text).parts)
                is_above = any(each.is_relative_to(path) for each in bases)
                if path.exists() and not is_above and not is_hidden:
                    yield path


def _files_in(path: Path) -> Iterator[Path]:
    """A run that is named, as for a warm start, goes without its replays. Others stay behind."""
    if path.is_file():
        yield path
    for folder, children, names in os.walk(path):
        is_foreign = folder != str(path) and not folder.startswith(f"{path}/stages/")
        if "pyvenv.cfg" in names or "study.json" in names or (is_foreign and "run.json" in names):
            children.clear()
            continue
        children[:] = [name for name in children if name[0] != "." and name != "__pycache__"]
        files = (Path(folder, name) for name in names if name[0] != "." and name != "replay.npz")
        yield from filter(Path.is_file, files)


def _size(files: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in files)


def _tidy(path: Path) -> Path:
    return Path(os.path.normpath(path))
