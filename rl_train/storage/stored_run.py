"""Reading another run's checkpoints. Nothing here writes, locks or imports TensorFlow."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rl_train.errors import UserError, warn
from rl_train.storage import selection
from rl_train.storage.checkpoints import Checkpoint, Unreadable
from rl_train.storage.run_folder import RunFolder

RECOMMENDED = "recommended"
_NAMES = (RECOMMENDED, "latest", "best")


class StoredRun:
    """A run's folder. The checkpoints of a run in stages lie in its stages' folders."""

    def __init__(self, path: str | Path) -> None:
        self.root = RunFolder(path)

    def checkpoints(self) -> dict[int, RunFolder]:
        """The folder that holds each step, oldest first. A later stage wins a shared step."""
        found = {
            step: folder
            for folder in (self.root, *self.root.stages())
            for step in folder.checkpointer.steps()
        }
        return dict(sorted(found.items()))

    def find(self, which: str | int) -> tuple[RunFolder, int]:
        """`which` is 'recommended', 'latest', 'best' or a step. A name is of the last stage."""
        checkpoints = self.checkpoints()
        if not checkpoints:
            what = "has no checkpoint yet" if self.root.header() else "is not a run's folder"
            raise UserError(f"{self.root.path} {what}.")
        for folder in set(checkpoints.values()):
            folder.whole_header()
        if which in _NAMES:
            step = self._named(str(which), checkpoints[max(checkpoints)], max(checkpoints))
            # Listed again, because the trainer may have finished just now.
            if step not in (checkpoints := self.checkpoints()):
                raise UserError(
                    f"The {which} checkpoint of {self.root.path}, that of step {step:,}, is "
                    f"missing. Name another with --checkpoint: {', '.join(map(str, checkpoints))}."
                )
            return checkpoints[step], step
        text = str(which).removeprefix("step_").replace(",", "").replace("_", "")
        if not text.isdecimal() or int(text) not in checkpoints:
            raise UserError(
                f"{self.root.path} has no checkpoint {which!r}. It has 'recommended', 'latest', "
                f"'best' and the steps {', '.join(map(str, checkpoints))}."
            )
        return checkpoints[int(text)], int(text)

    def load(self, which: str | int, parts: tuple[str, ...]) -> tuple[RunFolder, Checkpoint]:
        folder, step = self.find(which)
        try:
            return folder, folder.checkpointer.load(step, parts)
        except Unreadable as error:
            raise UserError(f"{error} Name another with --checkpoint.") from None

    def warn_of_limits(self, folder: RunFolder, step: int) -> None:
        """Unless the policy of that step has been shown to keep the run's limits."""
        if not (limits := folder.whole_header().get("limits")):
            return
        summary = folder.usable_summary() or {}
        is_judged = summary.get("recommended_step") == step
        if is_judged and summary.get("within_limits") is False:
            detail = summary["findings"][0]["detail"]
            warn(f"{self.root.path} found no policy within its limits. {detail}")
        elif not (is_judged and summary.get("within_limits")):
            warn(
                f"The policy of step {step:,} has not been shown to keep the limits {limits}. Only "
                "the one that a finished run recommends is tested."
            )

    def _named(self, name: str, folder: RunFolder, newest: int) -> int:
        # The checkpoints are of use without a summary.
        summary, header = self.root.usable_summary() or {}, folder.whole_header()
        latest = max(newest, summary.get("steps", 0))
        limits = header.get("limits")
        if name == "latest" or (name == "best" and not limits):
            return latest if name == "latest" else self._best(folder)
        if "recommended_step" in summary:
            return summary["recommended_step"]
        steps, episodes = {*folder.checkpointer.steps(), latest}, header.get("eval_episodes", 10)
        if limits:
            ranked = selection.best_within(folder.rows(), steps, **header["best"], limits=limits)
            return next(iter(ranked), latest)
        return selection.recommended_step(folder.rows(), steps, **header["best"], episodes=episodes)

    def _best(self, folder: RunFolder) -> int:
        """By the trainer's own rows, or if they lack the metric, by later, plain evaluations."""
        rule = folder.whole_header()["best"]
        later = [
            row
            for mode in ("continuous_eval", "eval_all")
            for row in read_results(self.root.eval_path / f"{mode}.jsonl", RESULT_KEYS)
        ]
        own = folder.rows()
        for rows in (own, [row for row in later if not row["overrides"]]):
            step = selection.best_step(rows, folder.checkpointer.steps(), **rule)
            if step is not None:
                record = selection.best_step(rows, {row["step"] for row in rows}, **rule)
                # The trainer keeps its record's checkpoint, so no other may stand in for that.
                return record if record is not None and rows is own else step
        raise UserError(
            f"No checkpoint of {folder.path} has a value of {rule['metric']}, so none is best. "
            "--mode=eval_all evaluates them."
        )


POLICY_PARTS = ("policy", "average")
RESULT_KEYS = ("step", "overrides")


def acting_weights(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """What evaluation and export use: the averaged weights, if the run keeps them."""
    return checkpoint.parts["average"] or checkpoint.parts["policy"]


def read_results(path: Path, keys: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    """The rows that an evaluating mode has recorded. Each must have `keys`."""
    try:
        rows = [json.loads(line) for line in path.read_bytes().splitlines()]
        if not all(isinstance(row, dict) and row.keys() >= set(keys) for row in rows):
            raise ValueError(f"a row lacks {' or '.join(keys) or 'its names'}.")
        return rows
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None
