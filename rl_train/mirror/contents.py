"""Which of a folder's files are copied, whose they are, and how far the work in them has got."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from rl_train.storage.checkpoints import PARTS
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.study_folder import StudyFolder

HEADERS = ("run.json", "study.json", "finetune.json")
FOLDERS = ("checkpoints", "tensorboard", "eval", "figures", "stages")
REPLAY = "replay.npz"

_NAME = r"[^/.][^/]*"
_CHECKPOINT = re.compile(r"(?:stages/(\d+)/)?checkpoints/step_(\d+)(?=/)")
_FILE = re.compile(
    rf"""(stages/\d+/)?
    ( run\.json | config\.gin | metrics\.jsonl | summary\.json | curves\.png | failure\.txt
    | checkpoints/step_\d+/(manifest\.json|\w+\.npz) | tensorboard(/{_NAME})+ | eval/{_NAME}\.jsonl
    | finetune\.jsonl? | study\.json | report\.html | (results|confirmation)\.csv
    | figures/{_NAME}\.(png|svg) )""",
    re.VERBOSE,
)
_FOLDER = re.compile(
    r"stages(/\d+)?|(stages/\d+/)?(checkpoints(/step_\d+)?|tensorboard(/.+)?|eval|figures)"
)


class Stamp(NamedTuple):
    size: int
    modified: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ino)


Listing = dict[str, Stamp]
"""By path within the folder."""


def is_own(name: str) -> bool:
    """Only what rl_train writes is copied, so a user's keys and data stay where they are."""
    return bool(_FILE.fullmatch(name))


def is_appended_to(name: str) -> bool:
    return name.endswith(("metrics.jsonl", ".rl_train"))


def checkpoint_of(name: str) -> str | None:
    """The checkpoint's folder, if the file is in one."""
    return found[0] if (found := _CHECKPOINT.match(name)) else None


def listing(folder: Path, earlier: Listing | None = None) -> Listing:
    """Made again until two agree, so that it shows a state that the folder really was in."""
    found = _walk(folder, "")
    while earlier is None or milestones(earlier) != milestones(found):
        earlier, found = found, _walk(folder, "")
    return found


def milestones(files: Listing) -> dict[str, object]:
    """All but the growth of the logs."""
    return {name: stamp.inode if is_appended_to(name) else stamp for name, stamp in files.items()}


def newest_checkpoint(names: Collection[str]) -> str | None:
    """Of those that training can go on from."""
    counts = Counter(filter(None, map(checkpoint_of, names)))
    whole = [path for path, n in counts.items() if n > len(PARTS) and f"{path}/{REPLAY}" in names]
    return max(whole, key=_place, default=None)


def progress(folder: Path, sizes: Mapping[str, int]) -> list[int]:
    """Of two copies of the same work, the one with the greater value has got further."""
    if "study.json" in sizes:
        variants = StudyFolder(folder).variants()
        return [sum(each.steps * len(each.seeds + each.fresh_seeds) for each in variants)]
    if "finetune.json" in sizes:
        return [sizes.get("finetune.jsonl", 0)]
    newest = newest_checkpoint(sizes)
    return [*_place(newest)] if newest else []


def identity(folder: Path, names: Collection[str]) -> dict[str, str]:
    """A digest of each stage's or variant's settings. None for a run that has not trained."""
    if "study.json" in names:
        variants = StudyFolder(folder).variants()
        return {each.folder: _digest([each.settings, each.problem]) for each in variants}
    if "finetune.json" in names:
        return {
            "finetune": _digest(json.loads((folder / "finetune.json").read_bytes())["settings"])
        }
    if "run.json" not in names or not any(map(checkpoint_of, names)):
        return {}
    root = RunFolder(folder)
    trained = [root, *filter(RunFolder.is_trained_in, root.stages())]
    headers = enumerate(each.header() or {} for each in trained)
    return {f"stage {n}": _digest([h.get("settings"), h.get("problem")]) for n, h in headers}


def is_same_work(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Whether one identity can have grown from the other."""
    return one.items() <= other.items() or other.items() <= one.items()


def _place(checkpoint: str) -> tuple[int, int]:
    found = _CHECKPOINT.match(f"{checkpoint}/")
    assert found
    return int(found[1] or 0), int(found[2])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _walk(folder: Path | str, prefix: str) -> Listing:
    found: Listing = {}
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                name = prefix + entry.name
                if entry.is_dir():
                    found |= _walk(entry.path, f"{name}/") if _FOLDER.fullmatch(name) else {}
                elif is_own(name):
                    found[name] = Stamp.of(entry.stat())
    except (FileNotFoundError, NotADirectoryError):  # Pruned just now: the next walk will differ.
        pass
    return found
