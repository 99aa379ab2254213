"""A run's folder: its lock, what it is a run of, its metric rows and its summary."""

import contextlib
import hashlib
import itertools
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rl_train.configuration.checks import local_path
from rl_train.errors import UserError
from rl_train.storage import files, locks, migrations
from rl_train.storage.checkpoints import Checkpointer
from rl_train.storage.migrations import FORMAT_VERSION

Row = dict[str, Any]
"""A line of `metrics.jsonl`."""

_ANY_HEADER = {"agent": str, "problem": dict, "settings": dict, "threads": int}
_TRAINERS_HEADER = {"versions": dict, "import_folders": list, "signature": dict, "best": dict}
_HEADER_PARTS = {"problem": ("name", "settings", "data"), "best": ("metric", "direction")}
# A summary repeats these from the last metric row.
_RETURN = "eval_return"
_FIGURES = ("updates", _RETURN, "cumulative_regret", "uniform_regret")
_FINDING_PARTS = ("name", "title", "detail", "advice")
_TAIL_BYTES = 2**16


def locked(path: Path, doing: str = "training") -> contextlib.AbstractContextManager[None]:
    """Held by the one process that trains in a folder."""
    return locks.locked(path, doing=doing, use="be a run's folder")


def is_finished(summary: dict[str, Any] | None, planned_steps: int) -> bool:
    """A run that stopped early is finished too. One that is to be made longer is not."""
    return summary is not None and (summary["steps"] >= planned_steps or "stopped_early" in summary)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        self.header_path = self.path / "run.json"
        self.config_path = self.path / "config.gin"
        self.metrics_path = self.path / "metrics.jsonl"
        self.summary_path = self.path / "summary.json"
        self.curves_path = self.path / "curves.png"
        self._results = self.config_path, self.metrics_path, self.summary_path, self.curves_path
        self.tensorboard_path = self.path / "tensorboard"
        self.eval_path = self.path / "eval"
        self.failure_path = self.path / "failure.txt"
        self.checkpointer = Checkpointer(self.path / "checkpoints", self._run_digest)

    def stage(self, number: int) -> "RunFolder":
        """Stages count from 1."""
        return RunFolder(self.path / "stages" / str(number))

    def stages(self) -> list["RunFolder"]:
        """The stages that have begun."""
        folders = map(self.stage, itertools.count(1))
        return list(itertools.takewhile(lambda folder: folder.header_path.exists(), folders))

    def header(self) -> dict[str, Any] | None:
        """What this is a run of: its settings, thread count and versions. None for a new folder."""
        if (header := _read_if_there(self.header_path)) is None:
            return None
        header = migrations.run_header(header, self.path)
        kinds = _ANY_HEADER | _TRAINERS_HEADER | {"stages": int, "accepted_changes": list}
        kinds |= dict.fromkeys(("beginning", "provenance", "python_objects"), dict)
        _require(self.header_path, header, {key: kinds[key] for key in kinds if key in header})
        for name, parts in _HEADER_PARTS.items():
            if name in header:
                _require(self.header_path, header[name], dict.fromkeys(parts, object))
        return header

    def whole_header(self) -> dict[str, Any]:
        """For a run that is to be continued or loaded."""
        if (header := self.header()) is None:
            raise UserError(f"{self.header_path} is missing. Copy the run's whole folder.")
        kinds = _ANY_HEADER | ({} if "stages" in header else _TRAINERS_HEADER)
        _require(self.header_path, header, kinds)
        return header

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished. One that is damaged or is another run's is refused."""
        if (summary := _read_if_there(self.summary_path)) is None:
            return None
        _require(self.summary_path, summary, {"steps": int, "seed": int, "agent": str, "env": str})
        findings = summary.get("findings", [])
        for finding in findings if isinstance(findings, list) else [None]:
            _require(self.summary_path, finding, dict.fromkeys(_FINDING_PARTS, str))
        # A trainer that goes on removes the summary before it adds a row.
        if (witness := self._contradiction_of(summary)) and self.summary_path.exists():
            raise files.Damaged(
                f"{self.summary_path} disagrees with {witness.name}: one of them is damaged, or is "
                "from another run."
            )
        return summary

    def usable_summary(self) -> dict[str, Any] | None:
        """A damaged summary counts as none, since the last checkpoint holds all that it says."""
        try:
            return self.summary()
        except files.Damaged:
            return None

    def is_trained_in(self) -> bool:
        """A start that was refused, as a warm start can be, leaves a header and no more."""
        has_rows = self.metrics_path.exists() and self.metrics_path.stat().st_size
        return bool(has_rows or self.checkpointer.steps() or self.summary_path.exists())

    def rows(self) -> list[dict[str, Any]]:
        """The metric rows so far. A line that is still being written is left out."""
        if not self.metrics_path.exists():
            return []
        try:
            rows = [json.loads(line) for line in self.metrics_path.read_bytes().split(b"\n")[:-1]]
        except ValueError as error:
            raise UserError(f"{self.metrics_path} is damaged: {error}") from None
        for row in rows:
            _require(self.metrics_path, row, {"step": int, "wall_time": int | float})
        return rows

    def last_step(self) -> int:
        """The step of the last whole row, from the end of the file alone."""
        return self._last_row().get("step", 0)

    def check_unused(self) -> None:
        """For a folder with no header: a run must not write over other files."""
        for path in (*self._results, self.tensorboard_path, self.checkpointer.folder):
            if path.exists():
                raise UserError(
                    f"{self.path} holds {path.name} but no {self.header_path.name}, so it is not a "
                    "run that can be continued. Choose another --root_dir."
                )

    def remove_leftovers(self) -> None:
        """Of a trainer that was killed as it wrote. Only the one that holds the lock may."""
        for own in (self.header_path, *self._results):
            for path in self.path.glob(f"{own.name}.*{files.PARTIAL_SUFFIX}"):
                path.unlink()

    def refuse_if_any(self, differences: list[str]) -> None:
        if differences:
            shown = differences[:8] + ["and more"] * (len(differences) > 8)
            raise UserError(
                f"{self.path} holds a different run. Choose another --root_dir.\n  "
                + "\n  ".join(shown)
            )

    def write_header(self, header: dict[str, Any]) -> None:
        files.write_json(self.header_path, header | {"format_version": FORMAT_VERSION})

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        summary = summary | {"format_version": FORMAT_VERSION}
        files.write_json(self.summary_path, summary)
        return summary

    def _last_row(self) -> dict[str, Any]:
        try:
            with self.metrics_path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                row = json.loads(file.read().split(b"\n")[-2])
            _require(self.metrics_path, row, {"step": int})
        except (OSError, IndexError, ValueError):
            return {}
        return row

    def _contradiction_of(self, summary: dict[str, Any]) -> Path | None:
        """The file that says something else. One that is missing or short says nothing."""
        with contextlib.suppress(UserError):
            seed = (self.header() or {}).get("settings", {}).get("train_eval.seed")
            if seed not in (None, str(summary["seed"])):
                return self.header_path
        if not (row := self._last_row()):
            return None
        if row["step"] == summary["steps"]:
            said = summary | {_RETURN: summary.get("last_eval_return", summary.get(_RETURN))}
            agrees = all(repr(row[key]) == repr(said.get(key)) for key in _FIGURES if key in row)
        else:
            ended_there = self.checkpointer.steps()[-1:] == [row["step"]]
            agrees = row["step"] < summary["steps"] and not ended_there
        return None if agrees else self.metrics_path

    def _run_digest(self) -> str | None:
        """Equal for two runs only if one's checkpoints can stand in for the other's."""
        if (header := self.header()) is None:
            return None
        held = [header.get(name) for name in ("settings", "problem", "signature")]
        return hashlib.sha256(json.dumps(held, sort_keys=True).encode()).hexdigest()


def _require(path: Path, record: Any, kinds: dict[str, Any]) -> None:
    for name, kind in kinds.items():
        if not (isinstance(record, dict) and name in record and isinstance(record[name], kind)):
            raise files.Damaged(f"{path} is damaged: it has no valid {name!r}.")


def _read_if_there(path: Path) -> dict[str, Any] | None:
    try:
        return files.read_json(path, FORMAT_VERSION)
    except (FileNotFoundError, NotADirectoryError):
        return None


@dataclass(frozen=True)
class StoredDefaults:
    """What a run began with, beyond its command. It goes on with the same in any later release.

    The default is that of a new run, which takes today's values and its own `num_steps`.
    """

    defaults: dict[str, str] = field(default_factory=dict, hash=False)
    """Gin text by binding name, for what the classes said when `agent` was the agent."""
    agent: str | None = None
    shipped: dict[str, str] = field(default_factory=dict, hash=False)
    """The same, for what the shipped files named in `experiments` said."""
    experiments: list[str] | None = field(default=None, hash=False)
    budget: int | None = None
    """The steps that a `Share` is a share of."""
    is_probed: bool = True
    """A run that began without a probe is not refused for what one shows."""
    bounds_as_written: bool = False
    """Whether a bound such as 1e9 is meant, and does not stand for none."""

    @classmethod
    def of(cls, folder: RunFolder) -> "StoredDefaults":
        header = folder.header()
        if header is None or not (folder.is_trained_in() or folder.stages()):
            return cls()
        return cls.from_json(header.get("beginning"), folder.header_path)

    @classmethod
    def from_json(cls, record: Any, path: Path) -> "StoredDefaults":
        try:
            found = cls(**record)
            texts = [*found.defaults.values(), *found.shipped.values(), *(found.experiments or ())]
            if all(isinstance(text, str) for text in texts) and (found.budget or 1) > 0:
                return found
        except (TypeError, AttributeError):
            pass
        raise UserError(f"{path} is damaged: it has no valid 'beginning'.")

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def differences(self, now: "StoredDefaults") -> list[str]:
        """Only the user's own binding gives a run that has begun another budget."""
        if self.budget in (None, now.budget):
            return []
        return [f"train_eval.budget: {self.budget} there, {now.budget} here"]
