"""Packs what a study needs of the user's files, for nodes that cannot see them.

That is the gin files, the modules that they lead to, and the files and folders that either can
open. The rest of the working folder stays behind, with any keys and other data in it.
"""

import contextlib
import json
import os
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gin import config_parser

from rl_train.configuration import catalog, gin_files, secret_values, user_code
from rl_train.configuration.bindings import statements_in
from rl_train.errors import UserError, warn
from rl_train.mirror import contents
from rl_train.study.named_paths import Named, named_paths, tidy

MAX_BYTES = 500 * 10**6
"""Ray takes a package of up to 512 MiB."""
COPIES = "files"
INDEX = "index.json"
"""Beside the copies: the folders that modules were found in, and where linked gin files lead."""
_MOST_LISTED = 20
_LOADS_BY_NAME = re.compile(
    rb"""import_module|__import__|pkgutil|spec_from_file|import \*"""
    rb"""|entry_point\s*=(?!\s*["'][\w.]+:)"""
)


def pack(experiments: Sequence[Path], bindings: Sequence[str], archive: Path) -> None:
    """Each file goes in at its full path, so relative paths between them still hold. The user is
    shown the list.
    """
    read = gin_files.proofread(experiments, bindings)
    own_gin = [path for path in read if not catalog.shipped_name(path)]
    secret_values.check_can_be_sent(own_gin, bindings)
    links = {str(tidy(path)): str(path.resolve()) for path in own_gin}
    imports, settings = _mentions([*map(catalog.text_of, own_gin), *bindings])
    imports += user_code.ENTRY_POINT.findall(" ".join(text for _, text in settings))
    beside = [str(path.parent) for path in experiments if not catalog.shipped_name(path)]
    with gin_files.on_path([str(Path.cwd()), *beside]):
        modules = _modules(imports)

    named = named_paths(modules.values(), settings)
    code = {*map(Path, [*links, *links.values()]), *map(tidy, modules.values())}
    roots = {str(_import_folder(name, path)) for name, path in modules.items()}
    sent = sorted(_within_limit(code, named))
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as written:
        written.writestr(INDEX, json.dumps({"import_folders": sorted(roots), "links": links}))
        empty = named.homes - {above for path in sent for above in path.parents}
        for folder in {Path.cwd(), *empty}:
            written.writestr(f"{COPIES}{folder}/.keep", "")
        for path in sent:
            written.write(path, f"{COPIES}{path}")
    print(_listed(sent), file=sys.stderr)


def _listed(files: Sequence[Path]) -> str:
    """A crowd of one kind in one folder takes one line."""
    kinds = defaultdict(list)
    for path in files:
        path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        kinds[path.with_name(f"*{path.suffix}")].append(str(path))
    lines = [f"Sending {len(files):,} of your files to Ray ({_size(files) / 10**6:,.1f} MB)."]
    for kind, names in kinds.items():
        lines += names if len(names) <= _MOST_LISTED else [f"{kind} ({len(names):,} files)"]
    return "\n  ".join(lines)


def _modules(names: list[str]) -> dict[str, Path]:
    """With all modules of the same packages, if the code loads any by a computed name."""
    found = user_code.files(names)
    if not any(_LOADS_BY_NAME.search(path.read_bytes()) for path in found.values()):
        return found
    for name, path in found.items():
        if path.name == "__init__.py":
            sources = (each for each in _files_in(path.parent) if each.suffix == ".py")
            inner = (each.relative_to(path.parent).with_suffix("").parts for each in sources)
            names += [".".join([name, *parts]).removesuffix(".__init__") for parts in inner]
    return found if (more := user_code.files(names)) == found else _modules([*more])


def _import_folder(name: str, path: Path) -> Path:
    return path.parents[name.count(".") + (path.stem == "__init__")]


def _within_limit(code: set[Path], named: Named) -> set[Path]:
    """What a setting names may well be on storage that the nodes share, so the largest of that can
    stay behind. Code that found only some of its files would go on with those.
    """
    limit = f"Ray carries at most {MAX_BYTES // 10**6} MB"
    advice = "give its full path, and put it there on every node"
    files = code.union(*map(_files_in, named.needed))
    if _size(files) > MAX_BYTES:
        largest = max(files, key=lambda path: _size([path]))
        raise UserError(f"{limit}, and the study needs more. For data such as {largest}, {advice}.")
    groups, left = {path: set(_files_in(path)) for path in sorted(named.optional)}, set[Path]()
    sent = set(files)
    for path in sorted(groups, key=lambda path: _size(groups[path])):
        if _size(sent | groups[path]) <= MAX_BYTES:
            sent |= groups[path]
        else:
            left |= groups[path]  # Or a part of it would hide the node's own.
            warn(f"{path} stays behind, because {limit}. If the study reads it, {advice}.")
    return files | (sent - left)


def _mentions(texts: Iterable[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """The modules that gin texts import, and the strings in their values, each after the name of
    its parameter or key. A string may be gin itself, as a stage's bindings are.
    """
    imports: list[str] = []
    strings: list[tuple[str, str]] = []
    waiting = list(texts)
    while waiting:
        with contextlib.suppress(ValueError):
            for statement in statements_in(waiting.pop().strip()):
                if isinstance(statement, config_parser.ImportStatement):
                    imports.append(statement.module)
                elif isinstance(statement, config_parser.BindingStatement):
                    name = statement.arg_name or f"%{statement.selector}"
                    strings += (found := list(_strings_in(name, statement.value)))
                    waiting += [text for _, text in found]
    for name, text in strings:  # It grows, since a macro may stand for another.
        strings += {(name, value) for macro, value in strings if macro == text} - set(strings)
    return imports, [(name, text) for name, text in strings if not name.startswith("%")]


def _strings_in(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings_in(name if name.startswith("%") else str(key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings_in(name, item)


def _files_in(path: Path) -> Iterator[Path]:
    """Of a run that is named, as for a warm start, only what acting needs. Others stay behind."""
    if path.is_file():
        yield path
    elif "run.json" in (own := contents.listing(path)):
        needed = (name for name in own if contents.is_needed(name, own) or name.startswith("eval/"))
        yield from (path / name for name in needed if not name.endswith(contents.REPLAY))
        return
    for folder, children, names in os.walk(path, followlinks=True):
        is_work = {*contents.HEADERS} & {*names} and contents.listing(Path(folder))
        if is_work or "pyvenv.cfg" in names:
            children.clear()
            continue
        children[:] = [name for name in children if _is_worth_entering(Path(folder, name))]
        yield from filter(Path.is_file, (Path(folder, name) for name in names if name[0] != "."))


def _is_worth_entering(folder: Path) -> bool:
    is_cycle = any(above.resolve().is_relative_to(folder.resolve()) for above in folder.parents)
    return not (is_cycle or folder.name[0] == "." or folder.name == "__pycache__")


def _size(files: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in files)
