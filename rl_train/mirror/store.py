"""The few things that a mirror asks of an fsspec file system. None of them is a rename."""

import contextlib
import errno
import itertools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import fsspec

from rl_train.errors import UserError
from rl_train.storage import files

FOLDER = "mirror"
"""Under a mirror's URL. It is flat, so that one listing shows claims, manifests and parts."""
CHUNK_BYTES = 8 * 2**20
_MOST_CHUNKS = 9_000  # S3 joins at most 10,000 into an object.
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_OPTIONS = {"gcs": {"requests_timeout": 300}}  # gcsfs tries again, but has no time-out of its own.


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
        kind = _EXTRAS.get(protocol, protocol)
        with _request():
            self._files, self._root = fsspec.url_to_fs(url, **_OPTIONS.get(kind, {}))
        self._folder = f"{self._root}/{FOLDER}"
        self._is_local, self._s3 = kind in ("file", "local"), None
        if kind == "s3":
            from rl_train.mirror import s3

            self._s3 = s3.Requests(self._files, note_progress)

    def names(self) -> dict[str, int]:
        """With their sizes, as they are now: fsspec would otherwise repeat its last listing."""
        self._files.invalidate_cache()
        with contextlib.suppress(Missing):
            found = self._ask(self._files.ls, self._folder, detail=True)
            return dict(sorted((each["name"].rpartition("/")[2], each["size"]) for each in found))
        return {}

    def paths(self) -> list[str]:
        """Of all objects at any depth, relative to the URL."""
        self._files.invalidate_cache()
        with contextlib.suppress(Missing):
            found = self._ask(self._files.find, self._root)
            return [path.removeprefix(f"{self._root}/") for path in found]
        return []

    def make_folder(self) -> None:
        """A bucket needs no folders, and asking for one would create a misspelt bucket."""
        if self._root.startswith("/"):
            folder = Path(self._folder)
            with _request():
                above = (folder, *folder.parents) if self._is_local else ()
                new = [each for each in above if not each.exists()]
                self._files.makedirs(self._folder, exist_ok=True)
                _sync(each.parent for each in new)

    def write(self, name: str, chunks: Iterable[bytes], size: int = 0) -> None:
        """A failure may leave half an object, so nothing may name it until this has returned.
        By then it would outlast the machine.
        """
        path, count = f"{self._folder}/{name}", 1 + size // (CHUNK_BYTES * _MOST_CHUNKS)
        with _request():
            if self._s3:
                rest = iter(chunks)
                self._s3.upload(path, iter(lambda: b"".join(itertools.islice(rest, count)), b""))
                return
            with self._files.open(path, "wb", block_size=count * CHUNK_BYTES) as file:
                for chunk in chunks:
                    file.write(chunk)
            if self._is_local:
                _sync([Path(path), Path(self._folder)])

    def read(self, name: str) -> bytes:
        return self._ask(self._files.cat_file, f"{self._folder}/{name}")

    def chunks(self, name: str, size: int) -> Iterator[bytes]:
        """`size` must not be more than the object's: S3 refuses a range past its end."""
        for start in range(0, size, CHUNK_BYTES):
            end = min(size, start + CHUNK_BYTES)
            yield self._ask(self._files.cat_file, f"{self._folder}/{name}", start=start, end=end)

    def remove(self, name: str) -> None:
        """One at a time: some stores refuse a request for several, and S3 hides its failures."""
        with contextlib.suppress(Missing):
            self._ask(self._files.rm_file, f"{self._folder}/{name}")

    def _ask(self, method: Callable[..., Any], path: str, **options: Any) -> Any:
        request = partial(method, path, **options)
        with _request():
            return self._s3.tried(request) if self._s3 else request()


def _sync(paths: Iterable[Path]) -> None:
    for path in paths:
        try:
            files.sync(path)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some mounts have no way to sync a folder.
                raise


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
