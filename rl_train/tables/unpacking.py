"""Unpacks compressed files and archives into a temporary folder."""

import bz2
import gzip
import itertools
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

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
    """The file's content, or the file itself if it is not compressed. Messages call it `path`.

    Its first bytes decide, since names mislead: pandas' manual calls plain Parquet `.parquet.gzip`.
    """
    start = first_bytes(file)
    for signature, opener in _COMPRESSIONS.items():
        if re.match(signature, start):
            with _explaining_damage(path), opener(file) as stream:
                return scratch.copy(stream, path)
    return file


def is_archive(file: Path) -> bool:
    start = first_bytes(file)
    return start.startswith(_ZIP) or start[257:263] in (b"ustar\0", b"ustar ")


def members(path: Path, file: Path, scratch: Scratch) -> dict[str, Path]:
    """An archive's files by their names in it. The names never reach the file system."""
    found = {}
    with _explaining_damage(path):
        if first_bytes(file).startswith(_ZIP):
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


def first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(512)


@contextmanager
def _open_zstandard(file: Path) -> Iterator[Any]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.open(file) as stream:
            yield stream
    except zstd.ZstdError as error:
        raise OSError(str(error)) from None


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    damage = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
    try:
        yield
    except NotImplementedError as error:
        raise UserError(f"{path} cannot be unpacked: {error}. Unpack it first.") from None
    except (*damage, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"{path} cannot be unpacked: {error.strerror}.") from None
        raise UserError(f"{path} is damaged or cut short: {str(error).rstrip('.')}.") from None


_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\(\xb5/\xfd|[P-_]\*M\x18": _open_zstandard,
}
