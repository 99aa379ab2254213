"""Which of a folder's files are copied, whose they are, and how far the work in them has got."""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from rl_train.storage.checkpoints import PARTS
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.study_folder import StudyFolder

HEADERS = ("run.json", "study.json", "finetune.json")
FOLDERS = ("checkpoints", "tensorboard", "eval", "figures", "stages")
REPLAY = "replay.npz"

_REPORT_LIST = ".report_files"
_NAME = r"[^/.][^/]*"
_CHECKPOINT = re.compile(r"(?:stages/(\d+)/)?checkpoints/step_(\d+)(?=/)")
_NEEDED = ("manifest.json", *(f"{part}.npz" for part in PARTS))
_WRITTEN = {
    "run.json": re.compile(
        rf"""config\.gin | metrics\.jsonl | summary\.json | curves\.png
        | checkpoints/step_\d{{12,}}/(manifest\.json|(examples|{"|".join(PARTS)})\.npz)
        | tensorboard/events\.out\.tfevents\.[^/]+\.(rl_train|profile-empty)
        | tensorboard/plugins/profile/{_NAME}/{_NAME}\.xplane\.pb
        | eval/(eval_all|continuous_eval)\.jsonl""",
        re.VERBOSE,
    ),
    "finetune.json": re.compile(r"config\.gin|finetune\.jsonl"),
}
"""What is written beside each header. Anywhere else, a file of such a name is the user's."""
_REPORT = re.compile(
    rf"\{_REPORT_LIST}|report\.html|(results|confirmation)\.csv|figures/{_NAME}\.(png|svg)"
)
_ALLOWED = re.compile(
    rf"""(stages/\d+/)?
    ( run\.json | config\.gin | metrics\.jsonl | summary\.json | curves\.png | failure\.txt
    | checkpoints/step_\d+/(manifest\.json|\w+\.npz) | tensorboard(/{_NAME})+ | eval/{_NAME}\.jsonl
    | finetune\.jsonl? | study\.json | {_REPORT.pattern} )""",
    re.VERBOSE,
)
_FOLDER = re.compile(
    r"checkpoints(/step_\d+)?|tensorboard(/plugins(/profile(/[^/]+)?)?)?|eval|figures"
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


def is_allowed(name: str) -> bool:
    """Whether a copy may hold this path. No manifest can make a reader write anywhere else."""
    return bool(_ALLOWED.fullmatch(name))


def is_reports(name: str) -> bool:
    return bool(_REPORT.fullmatch(name))


def is_needed(name: str, names: Collection[str]) -> bool:
    """Whether the work that has the files `names` cannot go on without this one."""
    name = re.sub(r"^stages/\d+/", "", name)
    is_written = any(_WRITTEN[header].fullmatch(name) for header in _WRITTEN if header in names)
    return name in HEADERS or (is_written and not name.startswith(("eval/", "tensorboard/")))


def is_appended_to(name: str) -> bool:
    return name.endswith(("metrics.jsonl", ".rl_train"))


def checkpoint_of(name: str) -> str | None:
    """The checkpoint's folder, if the file is in one."""
    return found[0] if (found := _CHECKPOINT.match(name)) else None


def listing(folder: Path, earlier: Listing | None = None) -> Listing:
    """Only what rl_train has written, so a user's keys and data stay where they are.

    It is made again until two agree, so that it shows a state that the folder really was in.
    """
    found = _own_files(folder)
    while earlier is None or milestones(earlier) != milestones(found):
        earlier, found = found, _own_files(folder)
    return found


def milestones(files: Listing) -> dict[str, object]:
    """All but the growth of the logs."""
    return {name: stamp.inode if is_appended_to(name) else stamp for name, stamp in files.items()}


def newest_checkpoint(names: Collection[str]) -> str | None:
    """Of those that training can go on from."""
    paths = set(filter(None, map(checkpoint_of, names)))
    whole = [path for path in paths if all(f"{path}/{name}" in names for name in _NEEDED)]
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


def _own_files(folder: Path) -> Listing:
    found = _walk(folder, "")
    headers = [name for name in HEADERS if name in found and _is_header(folder / name, found[name])]
    own = {*headers, *(["failure.txt"] if re.fullmatch(r"seed_\d+", folder.name) else [])}
    for header in _WRITTEN.keys() & headers:
        own.update(filter(_WRITTEN[header].fullmatch, found))
    if headers and _REPORT_LIST in found:
        with contextlib.suppress(FileNotFoundError):
            listed = (folder / _REPORT_LIST).read_text("utf-8", "replace").splitlines()
            own.update(filter(is_reports, [_REPORT_LIST, "report.html", "results.csv", *listed]))
    found = {name: stamp for name, stamp in found.items() if name in own}
    for stage in RunFolder(folder).stages() if "run.json" in headers else ():
        inner = _own_files(stage.path).items()
        found |= {f"stages/{stage.path.name}/{name}": stamp for name, stamp in inner}
    return found


@functools.lru_cache(1024)
def _is_header(path: Path, stamp: Stamp) -> bool:
    """A user may have a `study.json` of their own."""
    with contextlib.suppress(FileNotFoundError):
        return b'"format_version"' in path.read_bytes()
    return False


def _walk(folder: Path | str, prefix: str) -> Listing:
    found: Listing = {}
    # Pruned just now: the next walk will differ.
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name
            if entry.is_dir():
                found |= _walk(entry.path, f"{name}/") if _FOLDER.fullmatch(name) else {}
            elif is_allowed(name) and entry.is_file():
                found[name] = Stamp.of(entry.stat())
    return found
