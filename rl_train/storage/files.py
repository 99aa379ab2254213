"""Writing files so that a kill or a full disk never leaves half of one."""

import contextlib
import errno
import json
import operator
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rl_train.errors import UserError

PARTIAL_SUFFIX = ".partial"


class Damaged(UserError):
    """A stored record cannot be used, though it is from no later release."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` once the block has succeeded.
    Each writer gets its own, so of two at once the later wins, whole.
    """
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def move_to_new(draft: Path, path: Path) -> None:
    """Moves a file to a free name, or a folder to a free name or over an empty folder. Raises
    FileExistsError otherwise, so of two processes at once exactly one succeeds.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, dir=path.parent) as beside:
        draft = Path(shutil.move(draft, beside))
        if draft.is_file():
            path.touch(exist_ok=False)  # Renaming a file would replace another in silence.
        try:
            draft.rename(path)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.ENOTDIR):
                raise FileExistsError(path) from None
            raise


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, record: dict[str, Any]) -> None:
    write_text(path, json.dumps(record, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, newest_version: int) -> dict[str, Any]:
    """A stored record, unless it is damaged or was written by a later release."""
    try:
        record = json.loads(path.read_bytes())
        version = operator.index(record["format_version"])
    except (ValueError, KeyError, TypeError, IsADirectoryError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None
    check_version(path, version, newest_version)
    return record


def check_version(path: Path, version: int, newest_version: int) -> None:
    if version > newest_version:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to "
            f"{newest_version}. Upgrade rl_train."
        )
