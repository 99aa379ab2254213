"""The objects in a mirror. Each is written once, under a name that holds its writer's.

- `part-<writer>-<number>-<file name>` is the content of one file.
- `manifest-<writer>-<number>.json` lists the parts of one whole copy. It is written after them.
- `claim-<writer>` tells earlier writers to stop.
- `probe-<writer>` tries the permissions.

A writer is named `<epoch>-<turn>-<token>`, so that a later one sorts after an earlier one, and the
last manifest by name is the copy. A command takes a new epoch, and a study's workers share its
epoch and take turns.
"""

import json
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from rl_train.errors import UserError
from rl_train.mirror import contents
from rl_train.mirror.store import Missing, Store
from rl_train.storage import files

FORMAT_VERSION = 2

_OBJECT = re.compile(r"(part|manifest|claim|probe)-(\d{14}-\d{4}-[0-9a-f]{8})(?:-(\d+)[^/]*)?")


class Damaged(UserError):
    """So much of a copy is lost that the rest is of no use."""

    def __init__(self, url: str, what: str) -> None:
        super().__init__(f"The mirror at {url} is damaged: {what}.")


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    sha256: str

    def is_among(self, sizes: Mapping[str, int]) -> bool:
        """An object that has been emptied or cut short does not count."""
        return sizes.get(self.name) == self.size


@dataclass(frozen=True)
class Manifest:
    number: int
    """Counts the copies of all writers."""
    files: dict[str, StoredFile]
    identity: dict[str, str]
    progress: list[int]

    def encoded(self) -> bytes:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1).encode()


def writer_name(epoch: int, turn: int) -> str:
    return f"{epoch:014d}-{turn:04d}-{secrets.token_hex(4)}"


def writer_of(name: str) -> str | None:
    """None for an object that is not ours."""
    return found[2] if (found := _OBJECT.fullmatch(name)) else None


def last_writer(names: Iterable[str]) -> str:
    """Of those that have claimed the mirror."""
    claims = (name for name in names if name.startswith(("claim-", "manifest-")))
    return max(filter(None, map(writer_of, claims)), default=f"{0:014d}-0000-{0:08d}")


def epoch_and_turn(writer: str) -> tuple[int, int]:
    epoch, turn, _ = writer.split("-")
    return int(epoch), int(turn)


def is_manifest(name: str) -> bool:
    return name.startswith("manifest-") and writer_of(name) is not None


def newest(store: Store) -> Manifest | None:
    """None if there is no copy yet. A manifest that was cut short gives way to the one before."""
    while True:
        names = [name for name in store.names() if is_manifest(name)]
        try:
            for name in reversed(names):
                if manifest := _decoded(store.read(name), name):
                    return manifest
        except Missing:  # Its writer has just made a newer one.
            continue
        if any(not name.endswith(f"-{1:08d}.json") for name in names):
            raise Damaged(store.url, f"{names[-1]} cannot be read")
        return None


def _decoded(data: bytes, name: str) -> Manifest | None:
    try:
        record = json.loads(data)
        files.check_version(Path(name), record["format_version"], FORMAT_VERSION)
        parts = {
            path: StoredFile(part["name"], int(part["size"]), part["sha256"])
            for path, part in record["files"].items()
        }
        is_sound = all(
            contents.is_allowed(path) and writer_of(part.name) and part.sha256.isalnum()
            for path, part in parts.items()
        )
        progress = [int(each) for each in record["progress"]]
        manifest = Manifest(int(record["number"]), parts, dict(record["identity"]), progress)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return manifest if is_sound else None
