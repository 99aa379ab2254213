"""The few things that a mirror asks of an fsspec file system. None of them is a rename."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator

import fsspec

from rl_train.errors import UserError

FOLDER = "mirror"
"""Under a mirror's URL. It is flat, so that one listing shows claims, manifests and parts."""
CHUNK_BYTES = 8 * 2**20
_MOST_CHUNKS = 9_000  # S3 joins at most 10,000 into an object.
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


class StoreError(Exception):
    """A request has failed, and may succeed later."""


class Missing(StoreError):
    """There is no such object, folder or bucket."""


class Store:
    last_progress = 0.0
    """When any store last answered, or a chunk was last read. It tells slow from dead."""

    def __init__(self, url: str) -> None:
        self.url = url
        protocol = url.partition(":")[0]
        if protocol not in fsspec.available_protocols():
            raise UserError(f"fsspec knows no kind of store named {protocol!r}.")
        try:
            fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            advice = f"{str(error).rstrip('.')}."
            if protocol in _EXTRAS:
                advice = f"Install this package with its extra, '.[{_EXTRAS[protocol]}]'."
            raise UserError(f"{protocol}:// needs another package. {advice}") from None
        with _request():
            self._files, self._root = fsspec.url_to_fs(url)
        self._folder = f"{self._root}/{FOLDER}"

    def names(self) -> list[str]:
        """As they are now: fsspec would otherwise repeat its last listing."""
        with contextlib.suppress(Missing), _request():
            self._files.invalidate_cache()
            paths = self._files.ls(self._folder, detail=False)
            return sorted(path.rpartition("/")[2] for path in paths)
        return []

    def paths(self) -> list[str]:
        """Of all objects at any depth, relative to the URL."""
        with contextlib.suppress(Missing), _request():
            self._files.invalidate_cache()
            return [path.removeprefix(f"{self._root}/") for path in self._files.find(self._root)]
        return []

    def make_folder(self) -> None:
        """A bucket needs no folders, and asking for one would create a misspelt bucket."""
        if self._root.startswith("/"):
            with _request():
                self._files.makedirs(self._folder, exist_ok=True)

    def write(self, name: str, chunks: Iterable[bytes], size: int = 0) -> None:
        """A failure may leave half an object, so nothing may name it until this has returned."""
        block = CHUNK_BYTES * (1 + size // (CHUNK_BYTES * _MOST_CHUNKS))
        with _request(), self._files.open(f"{self._folder}/{name}", "wb", block_size=block) as file:
            for chunk in chunks:
                file.write(chunk)

    def read(self, name: str) -> bytes:
        with _request():
            return self._files.cat_file(f"{self._folder}/{name}")

    def chunks(self, name: str, size: int) -> Iterator[bytes]:
        for start in range(0, size, CHUNK_BYTES):
            with _request():
                end = min(size, start + CHUNK_BYTES)
                chunk = self._files.cat_file(f"{self._folder}/{name}", start=start, end=end)
            yield chunk
            if len(chunk) < end - start:
                return

    def remove(self, name: str) -> None:
        with contextlib.suppress(Missing), _request():
            self._files.rm_file(f"{self._folder}/{name}")

    def prune(self, names: list[str]) -> None:
        """In one request where that can be done. On S3 a refusal then goes unnoticed."""
        if re.search(r"[*?[]", self._folder):  # `rm` would read it as a pattern.
            for name in names:
                self.remove(name)
        elif names:
            with contextlib.suppress(Missing), _request():
                self._files.rm([f"{self._folder}/{name}" for name in names])


def note_progress() -> None:
    Store.last_progress = time.monotonic()


def cause_of(error: BaseException) -> str:
    """One short line, with no credential that the error may have quoted."""
    text = re.sub(r"(?<=://)[^/\s]*@|\?[^\s\"']+", "", str(error))
    for name, value in os.environ.items():
        if len(value) > 5 and re.search("SECRET|TOKEN|PASSW|KEY", name.upper()):
            text = text.replace(value, f"${name}")
    text = " ".join(re.sub(r"^\[Errno \d+\] ", "", text).split())
    return text[:300].rstrip(".") or type(error).__name__


@contextlib.contextmanager
def _request() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        note_progress()
        raise Missing(cause_of(error)) from None
    except Exception as error:  # Each store's library has errors of its own.
        raise StoreError(cause_of(error)) from None
    note_progress()
