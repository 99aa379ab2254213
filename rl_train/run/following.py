"""Following a trainer's checkpoints, and recording a result for each."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

from rl_train.errors import TrainingError, warn
from rl_train.loop.display import Display
from rl_train.runtime import caller
from rl_train.storage import files
from rl_train.storage.checkpoints import Unreadable
from rl_train.storage.figure_names import info_figures
from rl_train.storage.migrations import FORMAT_VERSION
from rl_train.storage.run_folder import Row, RunFolder
from rl_train.storage.stored_run import StoredRun

POLL_SECONDS = 0.2
FIGURES = (
    "eval_return",
    "eval_return_sd",
    "eval_cut_at",
    "cumulative_regret",
    "suboptimal_arm_rate",
)


def new_checkpoints(
    run: StoredRun, timeout: float, display: Display
) -> Iterator[tuple[int, RunFolder]]:
    """Each checkpoint once, oldest first, until the trainer has finished or is silent too long."""
    seen: set[int] = set()
    if not run.checkpoints():
        display.say(f"Waiting for a checkpoint in {run.root.path}")
    deadline = time.monotonic() + timeout
    while True:
        # Asked first, or a last checkpoint could arrive between the listing and the answer.
        has_finished = run.root.summary_path.exists()
        if new := [pair for pair in run.checkpoints().items() if pair[0] not in seen]:
            seen.add(new[0][0])
            yield new[0]
            deadline = time.monotonic() + timeout
        elif has_finished:
            display.say("The trainer has finished.")
            return
        elif time.monotonic() < deadline:
            caller.give_way(time.sleep, POLL_SECONDS)
        elif seen:
            display.say(f"No new checkpoint for {timeout:g} s.")
            return
        else:
            raise TrainingError(f"No checkpoint appeared in {run.root.path} within {timeout:g} s.")


@contextlib.contextmanager
def skipping(step: int) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        warn(f"Skipped step {step:,}. {error}")


def write_results(path: Path, rows: list[Row]) -> None:
    path.parent.mkdir(exist_ok=True)
    lines = (json.dumps({"format_version": FORMAT_VERSION, **row}) + "\n" for row in rows)
    files.write_text(path, "".join(lines))


def result_line(heading: str, row: Row) -> str:
    names = (*FIGURES, *info_figures(row))
    figures = (f"{name} {row[name]:,.4g}" for name in names if row.get(name) is not None)
    return f"{heading}: {', '.join(figures)}"
