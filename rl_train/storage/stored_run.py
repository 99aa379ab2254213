"""Reading another run's checkpoints. Nothing here writes, locks or imports TensorFlow."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from rl_train.errors import UserError, warn
from rl_train.storage import selection
from rl_train.storage.checkpoints import Checkpoint, Unreadable
from rl_train.storage.run_folder import RunFolder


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
        """`which` is 'latest', 'best' or a step. The first two mean those of the last stage."""
        checkpoints = self.checkpoints()
        if not checkpoints:
            what = "has no checkpoint yet" if self.root.header() else "is not a run's folder"
            raise UserError(f"{self.root.path} {what}.")
        for folder in set(checkpoints.values()):
            folder.whole_header()
        if which in ("latest", "best"):
            self._warn_if_cut_short(max(checkpoints))
            folder = checkpoints[max(checkpoints)]
            return folder, max(checkpoints) if which == "latest" else self._best(folder)
        text = str(which).removeprefix("step_").replace(",", "").replace("_", "")
        if not text.isdecimal() or int(text) not in checkpoints:
            raise UserError(
                f"{self.root.path} has no checkpoint {which!r}. It has 'latest', 'best' and the "
                f"steps {', '.join(map(str, checkpoints))}."
            )
        return checkpoints[int(text)], int(text)

    def load(self, which: str | int, parts: tuple[str, ...]) -> tuple[RunFolder, Checkpoint]:
        folder, step = self.find(which)
        try:
            return folder, folder.checkpointer.load(step, parts)
        except Unreadable as error:
            raise UserError(f"{error} Name another with --checkpoint.") from None

    def _warn_if_cut_short(self, newest: int) -> None:
        summary = None
        with contextlib.suppress(UserError):  # The checkpoints are of use without it.
            summary = self.root.summary()
        # Listed again, because the trainer may have finished just now.
        if summary and summary["steps"] > max(self.checkpoints(), default=newest):
            warn(
                f"{self.root.path} finished at step {summary['steps']:,}, but that checkpoint is "
                f"missing. The newest one there is at step {newest:,}."
            )

    def _best(self, folder: RunFolder) -> int:
        """By the trainer's own rows, or if they lack the metric, by later, plain evaluations."""
        rule = folder.whole_header()["best"]
        later = [
            row
            for path in sorted(self.root.eval_path.glob("*.jsonl"))
            for row in read_results(path, RESULT_KEYS)
        ]
        own = folder.rows()
        for rows in (own, [row for row in later if not row["overrides"]]):
            step = selection.best_step(rows, folder.checkpointer.steps(), **rule)
            if step is not None:
                record = selection.best_step(rows, {row["step"] for row in rows}, **rule)
                if record != step and record in {row["step"] for row in own}:
                    warn(
                        f"{folder.path} did best at step {record:,}, but that checkpoint is "
                        f"missing. The best one there is at step {step:,}."
                    )
                return step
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
