"""Reading another run's checkpoints. Nothing here writes, locks or imports TensorFlow."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rl_train import selection
from rl_train.checkpoints import Checkpoint, Unreadable
from rl_train.errors import UserError
from rl_train.run_folder import RunFolder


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
        if which in ("latest", "best"):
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

    def _best(self, folder: RunFolder) -> int:
        """By the trainer's own rows, or if they lack the metric, by later, plain evaluations."""
        rule = (folder.header() or {})["best"]
        later = [
            row
            for path in sorted(self.root.eval_path.glob("*.jsonl"))
            for row in read_results(path)
        ]
        for rows in (folder.rows(), [row for row in later if not row["overrides"]]):
            step = selection.best_step(rows, folder.checkpointer.steps(), **rule)
            if step is not None:
                return step
        raise UserError(
            f"No checkpoint of {folder.path} has a value of {rule['metric']}, so none is best. "
            "--mode=eval_all evaluates them."
        )


POLICY_PARTS = ("policy", "average")


def acting_weights(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """What evaluation and export use: the averaged weights, if the run keeps them."""
    return checkpoint.parts["average"] or checkpoint.parts["policy"]


def read_results(path: Path) -> list[dict[str, Any]]:
    """The rows that an evaluating mode has recorded."""
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None
