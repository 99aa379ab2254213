"""Unpacks compressed files and archives into a temporary folder."""

import itertools
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

from fsspec.compression import compr
from fsspec.utils import infer_compression

from rl_train.errors import UserError

SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".zip", ".tar", ".tgz")
_BLOCK = 2**20


class Scratch:
    """A temporary folder, made when it is first needed and removed with this object."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    @cached_property
    def _folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="rl_train-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def new_path(self) -> Path:
        return self._folder / str(next(self._numbers))

    def copy(self, stream: IO[bytes], path: Path) -> Path:
        """A file of what `stream` holds. A small archive can hold more than any disk."""
        with (file := self.new_path()).open("wb") as target:
            while block := stream.read(_BLOCK):
                target.write(block)
                if target.tell() > shutil.disk_usage(self._folder).free:
                    raise UserError(
                        f"{path} unpacks to more than half of the free space in "
                        f"{self._folder.parent}. Set TMPDIR to a folder with more room."
                    )
        return file


def decompressed(path: Path, file: Path, scratch: Scratch) -> Path:
    """The file's content, or the file itself if its name, `path`, is not a compressed one's."""
    kind = infer_compression(path.name.lower().replace(".tgz", ".tar.gz"))
    if kind in (None, "zip"):
        return file
    with _explaining_damage(path), file.open("rb") as raw, compr[kind](raw, mode="rb") as stream:
        return scratch.copy(stream, path)


def is_archive(path: Path) -> bool:
    return bool(re.search(r"(?i)\.(zip|tgz|tar(\.(gz|bz2|xz|zst))?)$", path.name))


def members(path: Path, file: Path, scratch: Scratch) -> dict[str, Path]:
    """An archive's files by their names in it. The names never reach the file system."""
    found = {}
    with _explaining_damage(path):
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as zipped:
                for entry in zipped.infolist():
                    if entry.flag_bits & 1:
                        raise UserError(f"{path} needs a password. Unpack it first.")
                    if not entry.is_dir():
                        with zipped.open(entry) as stream:
                            found[entry.filename] = scratch.copy(stream, path)
        else:
            with tarfile.open(file, "r:") as tar:
                for member in tar:
                    if member.isfile() and (content := tar.extractfile(member)):
                        found[member.name] = scratch.copy(content, path)
    return found


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except NotImplementedError as error:
        raise UserError(f"{path} cannot be unpacked: {error}. Unpack it first.") from None
    except Exception as error:  # Each codec has a kind of its own.
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"{path} cannot be unpacked: {error.strerror}.") from None
        cause = str(error).rstrip(".")
        raise UserError(f"{path} is damaged, cut short or wrongly named: {cause}.") from None
