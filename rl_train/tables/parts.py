"""Finds the files that make up a table: those named, and those in folders and archives."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote

from rl_train.errors import UserError, warn
from rl_train.tables import unpacking
from rl_train.tables.unpacking import Scratch

Format = Literal["delimited", "json_lines", "parquet"]

_FORMATS: dict[str, Format] = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".jsonl": "json_lines",
    ".ndjson": "json_lines",
    ".json": "json_lines",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_NOT_TABLES = (
    *(".xlsx", ".xlsm", ".xls", ".ods"),
    *(".pkl", ".pickle", ".npy", ".npz", ".feather", ".orc", ".avro"),
    *(".7z", ".rar", ".lz4", ".snappy", ".deflate"),
)
# Such a folder keeps deleted rows in its files, and only its journal says which those are.
_JOURNALS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_MIN_COPY_LINES = 20  # Shorter files can be alike by chance.
_NO_KEY = ("__HIVE_DEFAULT_PARTITION__", "NULL")


@dataclass(frozen=True)
class Part:
    path: Path
    """What messages call it."""
    file: Path
    """Its content, unpacked."""
    format: Format
    keys: dict[str, str]
    """The columns that the names of its folders give, like `day=2026-01-01`."""
    stamp: tuple[int, int]
    text: Path | None = None
    """A data frame's rows as text, by which they can be known again."""

    def check_unchanged(self) -> None:
        if not self.file.exists() or stamp_of(self.file) != self.stamp:
            raise UserError(f"{self.path} changed while it was being read. Give a copy of it.")


def find_parts(paths: Sequence[Path | Part], scratch: Scratch) -> list[Part]:
    """In the order of `paths`, and within a folder or archive in the order of their names."""
    parts: list[Part] = []
    for path in paths:
        if isinstance(path, Part):
            parts.append(path)
            continue
        try:
            if path.is_dir():
                parts += _parts_among(path, _files_under(path), scratch)
            elif path.is_file():
                parts += _parts_of_file(path, path, {}, scratch)
            elif path.exists():
                raise UserError(f"{path} is not a file or a folder.")
            else:
                hint = " Wildcards are not expanded: give the folder." * ("*" in str(path))
                raise UserError(f"{path} does not exist.{hint}")
        except OSError as error:
            raise UserError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
    return _without_copies(parts)


def files_of(path: Path) -> list[Path]:
    """The file itself, or those in the folder that are not hidden."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in _files_under(path).values() if not _is_hidden(file.name))


def _files_under(folder: Path) -> dict[str, Path]:
    def stop(error: OSError) -> None:
        raise error

    files, visited = {}, set()
    for parent, folders, names in os.walk(folder, onerror=stop, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name in _JOURNALS or not _is_hidden(name))
        for name in names:
            file = Path(parent, name)
            files[file.relative_to(folder).as_posix()] = file
    return files


def _parts_among(path: Path, files: dict[str, Path], scratch: Scratch) -> Iterator[Part]:
    names = []
    for name in sorted(files, key=_natural_order):
        steps = PurePosixPath(name).parts
        for journal in _JOURNALS.keys() & steps:
            raise UserError(f"{path} is a {_JOURNALS[journal]} table. Export its rows to Parquet.")
        if not any(map(_is_hidden, steps)):
            names.append(name)
    tables = [name for name in names if _suffix(name) in _FORMATS or name.lower().endswith(".zip")]
    tables = tables or [name for name in names if not re.search(r"(?i)readme|licen[cs]e", name)]
    if not tables:
        raise UserError(f"{path} holds no CSV, TSV, Parquet or JSON Lines file.")
    if others := sorted(set(names) - set(tables)):
        message = f"{path}: {len(others):,} file(s) not named as tables are left out"
        warn(f"{message}, such as {others[0]!r}.")
    for name in tables:
        pairs = (step.partition("=") for step in PurePosixPath(name).parts[:-1])
        keys = {
            unquote(key): "" if value in _NO_KEY else unquote(value).strip()
            for key, sign, value in pairs
            if key and sign
        }
        if files[name].exists() and not files[name].is_file():
            raise UserError(f"{path / name} is not a file or a folder.")
        yield from _parts_of_file(path / name.lstrip("/"), files[name], keys, scratch)


def _parts_of_file(
    path: Path, file: Path, keys: dict[str, str], scratch: Scratch
) -> Iterator[Part]:
    if (suffix := _suffix(path.name)) in _NOT_TABLES:
        raise UserError(
            f"{path}: {suffix} files are not read. Use CSV, TSV, Parquet or JSON Lines."
        )
    is_member = file != path
    file = unpacking.decompressed(path, file, scratch)
    if unpacking.is_archive(path):
        if is_member:
            raise UserError(f"{path} is an archive within an archive. Unpack the outer one.")
        files = unpacking.members(path, file, scratch)
        for part in _parts_among(path, files, scratch):
            yield Part(part.path, part.file, part.format, keys | part.keys, part.stamp)
        return
    with file.open("rb") as stream:
        start = stream.read(5)
    unnamed: Format = "delimited"
    if start.startswith(b"PAR1\x15"):
        unnamed = "parquet"
    elif start.startswith(b'{"'):
        unnamed = "json_lines"
    yield Part(path, file, _FORMATS.get(suffix, unnamed), keys, stamp_of(file))


def _without_copies(parts: list[Part]) -> list[Part]:
    """`log.csv` beside `log.csv.gz` is one part, and so is Monday's export beside Tuesday's."""
    alike: dict[object, list[Part]] = {}
    for part in parts:
        with part.file.open("rb") as file:
            lines = [file.readline(2**16) for _ in range(_MIN_COPY_LINES)]
        if part.format == "parquet" or lines[-1]:
            likeness: object = hash(tuple(lines))
        else:
            likeness = _plain_name(str(part.path.resolve()))
        alike.setdefault((likeness, *part.keys.items()), []).append(part)
    copies = set()
    for rivals in alike.values():
        wholes: list[Part] = []
        for part in sorted(rivals, key=lambda each: -each.stamp[0]):
            if (whole := next((w for w in wholes if _starts_with(w, part)), None)) is None:
                wholes.append(part)
                continue
            copies.add(id(part))
            if whole.path != part.path:
                message = f"{part.path} is left out, since {whole.path} holds all of its rows."
                warn(message)
    return [part for part in parts if id(part) not in copies]


def _starts_with(whole: Part, part: Part) -> bool:
    with whole.file.open("rb") as longer, part.file.open("rb") as shorter:
        while block := shorter.read(2**16):
            if longer.read(len(block)) != block:
                return False
    return True


def _is_hidden(name: str) -> bool:
    """Spark's `_SUCCESS` and checksums, `.DS_Store`, `__MACOSX` and the like."""
    return (name.startswith((".", "_", "~$")) and "=" not in name and name != "..") or (
        name.endswith(".crc")
    )


def _plain_name(name: str) -> tuple[str, int]:
    """The name less compression and rotation, and the rotation: 2 for `log.csv.2.gz`."""
    while (suffix := PurePosixPath(name).suffix).lower() in unpacking.SUFFIXES:
        name = name.removesuffix(suffix)
    if rotated := re.fullmatch(r"(.*\.[A-Za-z]+)\.([0-9]{1,3})", name):
        return rotated[1], int(rotated[2])
    return name, 0


def _suffix(name: str) -> str:
    undated = re.sub(r"(\.[A-Za-z]+)[.-][0-9][0-9_-]+$", r"\1", _plain_name(name)[0])
    return PurePosixPath(undated).suffix.lower()


def _natural_order(name: str) -> tuple:
    """`part-2` comes before `part-10`, and the rotated `log.csv.1` before `log.csv`."""
    plain, rotation = _plain_name(name)
    pieces = re.split(r"([0-9]+)", plain.casefold())
    return [int(each) if i % 2 else each for i, each in enumerate(pieces)], -rotation, name


def stamp_of(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns
