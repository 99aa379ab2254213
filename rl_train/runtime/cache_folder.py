"""The folder that keeps compiled programs between runs. No fault in it can fail a run.

A file is `_FORMAT`, a digest of its key and content, and the content. It holds machine code, so it
is read only if it is whole and no other user could have written it.
"""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

from rl_train.errors import warn

MOST_BYTES = 500 * 10**6
_FORMAT = b"rl_train compiled program 1\n"
_OUR_FILES = re.compile(r"[0-9a-f]{32}\.xla(\.\w+\.partial)?")


class CacheFolder:
    """Keys are 32 hexadecimal digits. Any number of processes may share one without a lock."""

    def __init__(self, path: Path, most_bytes: int = MOST_BYTES) -> None:
        self.path = path
        self._most_bytes = most_bytes
        self._has_warned = False

    def read(self, key: str) -> bytes | None:
        path = self.path / f"{key}.xla"
        try:
            if not self._is_trusted():
                return None
            with os.fdopen(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                status = os.fstat(file.fileno())
                if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                    return None
                header, content = file.read(len(_header(key, b""))), file.read(self._most_bytes)
        except OSError:
            return None
        if header != _header(key, content):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # What was used last is deleted last.
        return content

    def write(self, key: str, content: bytes) -> None:
        with contextlib.suppress(OSError):
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            # The last of a disk is for the run's checkpoints.
            room = min(self._most_bytes, shutil.disk_usage(self.path).free - self._most_bytes)
            if not self._is_trusted() or len(content) > room:
                return
            descriptor, partial = tempfile.mkstemp(".partial", f"{key}.xla.", self.path)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.writelines([_header(key, content), content])
                Path(partial).replace(self.path / f"{key}.xla")
            finally:
                Path(partial).unlink(missing_ok=True)
            self._prune()

    def _is_trusted(self) -> bool:
        is_trusted = _is_private(self.path.stat())
        if not is_trusted and not self._has_warned:
            self._has_warned = True
            warn(
                f"Another user can write to {self.path}, so compiled programs are not kept there. "
                "Make it yours alone, or set RL_TRAIN_CACHE to another folder or to off."
            )
        return is_trusted

    def _prune(self) -> None:
        found = []
        for path in self.path.iterdir():
            if _OUR_FILES.fullmatch(path.name):
                with contextlib.suppress(FileNotFoundError):  # Another process is at it too.
                    status = path.lstat()
                    found.append((status.st_mtime_ns, status.st_size, path))
        kept = 0
        for _, size, path in sorted(found, reverse=True):
            kept += size
            if kept > self._most_bytes:
                with contextlib.suppress(OSError):
                    path.unlink()


def _header(key: str, content: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(key.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user and root can write to it."""
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not is_shared
