"""Packs what a study needs of the user's files, for nodes that cannot see them.

That is the gin files, the modules that they lead to, and each file or folder that a string in
either names. The rest of the working folder stays behind, with any keys and other data in it.
"""

import ast
import contextlib
import itertools
import json
import os
import re
import tokenize
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gin import config_parser

from rl_train.configuration import catalog, gin_files, secret_values, user_code
from rl_train.configuration.bindings import Unresolving
from rl_train.errors import UserError, warn

MAX_BYTES = 500 * 10**6
"""Ray takes a package of up to 512 MiB."""
COPIES = "files"
INDEX = "index.json"
"""Beside the copies: the folders that modules were found in, and where linked gin files lead."""


def pack(experiments: Sequence[Path], bindings: Sequence[str], archive: Path) -> None:
    """Each file goes in at its full path, so relative paths between them still hold."""
    read = gin_files.proofread(experiments, bindings)
    own_gin = [path for path in read if not catalog.shipped_name(path)]
    secret_values.check_can_be_sent(own_gin, bindings)
    links = {str(_tidy(path)): str(path.resolve()) for path in own_gin}
    imports, strings = _mentions([*map(catalog.text_of, own_gin), *bindings])
    beside = [str(path.parent) for path in experiments if not catalog.shipped_name(path)]
    with gin_files.on_path([str(Path.cwd()), *beside]):
        modules = _modules([*imports, *user_code.modules_named_in(" ".join(strings))])

    named = set(_named(strings, [Path.cwd()]))
    for path in modules.values():
        # As in dirname(__file__) + "/map.txt". A full path in code cannot be led to a copy.
        relative = [text.lstrip("/~") for text in _strings_in_source(path)]
        named |= set(_named(relative, [path.parent, Path.cwd()]))
    code = {*map(Path, [*links, *links.values()]), *map(_tidy, modules.values())}
    roots = {str(_import_folder(name, path)) for name, path in modules.items()}
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as written:
        written.writestr(INDEX, json.dumps({"import_folders": sorted(roots), "links": links}))
        written.writestr(f"{COPIES}{Path.cwd()}/.keep", "")
        for path in sorted(_within_limit(code, named)):
            written.write(path, f"{COPIES}{path}")


def _modules(names: list[str]) -> dict[str, Path]:
    """With all modules of the same packages, since a package may load them by computed names."""
    found = user_code.files(names)
    for name, path in found.items():
        if path.name == "__init__.py":
            sources = (each for each in _files_in(path.parent) if each.suffix == ".py")
            inner = (each.relative_to(path.parent).with_suffix("").parts for each in sources)
            names += [".".join([name, *parts]).removesuffix(".__init__") for parts in inner]
    return found if (more := user_code.files(names)) == found else _modules([*more])


def _import_folder(name: str, path: Path) -> Path:
    return path.parents[name.count(".") + (path.stem == "__init__")]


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
    """The modules that gin texts import, and the strings in their values. A string may be gin
    itself, as a stage's bindings are.
    """
    imports: list[str] = []
    strings: list[str] = []
    waiting = list(texts)
    while waiting:
        with contextlib.suppress(SyntaxError, tokenize.TokenError, TypeError, ValueError):
            for statement in config_parser.ConfigParser(waiting.pop().strip(), Unresolving()):
                if isinstance(statement, config_parser.ImportStatement):
                    imports.append(statement.module)
                elif isinstance(statement, config_parser.BindingStatement):
                    strings += (found := list(_strings_in(statement.value)))
                    waiting += found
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
    """A pattern or the start of a name, such as 'maps/*.txt', stands for its folder. Nothing hidden
    is named, nor '.', '/' or the like, which would bring everything.
    """
    for text, base in itertools.product(strings, bases):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            if any(part[0] == "." and part != ".." for part in Path(text).parts):
                continue
            folder = re.split(r"[*?{%]", text)[0].rpartition("/")[0]
            paths = (_tidy(base / Path(each).expanduser()) for each in (text, folder))
            path = next(filter(Path.exists, paths), base)
            if not any(each.is_relative_to(path) for each in bases):
                yield path


def _files_in(path: Path) -> Iterator[Path]:
    """A run that is named, as for a warm start, goes without its replays. Others stay behind."""
    if path.is_file():
        yield path
    for folder, children, names in os.walk(path, followlinks=True):
        is_foreign = folder != str(path) and not folder.startswith(f"{path}/stages/")
        if "pyvenv.cfg" in names or "study.json" in names or (is_foreign and "run.json" in names):
            children.clear()
            continue
        children[:] = [name for name in children if _is_worth_entering(Path(folder, name))]
        files = (Path(folder, name) for name in names if name[0] != "." and name != "replay.npz")
        yield from filter(Path.is_file, files)


def _is_worth_entering(folder: Path) -> bool:
    is_cycle = any(above.resolve().is_relative_to(folder.resolve()) for above in folder.parents)
    return not (is_cycle or folder.name[0] == "." or folder.name == "__pycache__")


def _size(files: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in files)


def _tidy(path: Path) -> Path:
    return Path(os.path.normpath(path))
