"""Where a run goes on from: a checkpoint, and the metric rows that lead up to it."""

from rl_train.distributed.hosts import Hosts
from rl_train.errors import UserError, warn
from rl_train.storage.checkpoints import Checkpoint, Checkpointer, Unreadable
from rl_train.storage.run_folder import Row, RunFolder


def checkpoint_to_resume(folder: RunFolder, has_rows: bool, hosts: Hosts) -> Checkpoint | None:
    """The newest that every host can load. None if the run has not begun."""
    checkpointer = folder.checkpointer
    checkpointer.remove_leftovers()
    if checkpoint := checkpointer.resume_point(hosts):
        return checkpoint
    steps = hosts.gather(checkpointer.steps())
    has_trained = has_rows or not all(_is_first(checkpointer, s) for s in steps[hosts.index])
    # A host may have been lost before it saved the first checkpoint, which the others then have.
    if not hosts.any(has_trained):
        checkpointer.discard(checkpointer.steps())
        return None
    if hosts.count == 1:
        problem = f"{folder.path} has been trained in, but has no usable checkpoint."
    else:
        held = (f"host {i} has {', '.join(map(str, s)) or 'none'}" for i, s in enumerate(steps))
        problem = f"No checkpoint is usable on every host: {'; '.join(held)}."
    raise UserError(f"{problem} To start again, choose another --root_dir or delete this one.")


def prune(folder: RunFolder, keep: int, best: int | None, hosts: Hosts) -> None:
    """Another host may be a checkpoint behind, or more if it comes back from a mirror. So among
    several, every checkpoint that is kept can be gone on from.
    """
    if hosts.count == 1:
        folder.checkpointer.prune(keep, best)
    else:
        folder.checkpointer.prune(keep := max(keep, 2), best, replays=keep)


def _is_first(checkpointer: Checkpointer, step: int) -> bool:
    try:
        return bool(checkpointer.load(step).parts["loop"]["first_step"] == step)
    except Unreadable:
        return False


def rows_up_to(last: Row | None, num_rows: int, rows: list[Row], folder: RunFolder) -> list[Row]:
    """`last` is the checkpoint's own copy of its last row, which is free of what the end of a run
    adds. `num_rows` is 0 if the checkpoint did not count them.
    """
    if last is None:
        return []
    earlier = [row for row in rows if row["step"] < last["step"]]
    has_last = any(last.items() <= row.items() for row in rows)
    if len(earlier) + 1 < num_rows or not (has_last or num_rows):
        warn(
            f"{folder.metrics_path} lacks rows from before step {last['step']:,}, as "
            "after a partial copy. Training goes on exactly, but the curves have a gap."
        )
    elif not has_last and any(row["step"] == last["step"] for row in rows):
        warn(f"The rows in {folder.metrics_path} are not those of this run's checkpoint.")
    return [*earlier, last]
