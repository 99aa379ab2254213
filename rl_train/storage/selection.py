"""Which step of a run is best: a function of the metric rows alone, so a restart agrees."""

from collections.abc import Collection, Iterable
from typing import Literal

from rl_train.storage.run_folder import Row

Direction = Literal["max", "min"]


def best_step(
    rows: Iterable[Row], steps: Collection[int], metric: str, direction: Direction
) -> int | None:
    """Of `steps`, the earliest with the best value; None if none of them has a value."""
    scores = [pair for pair in signed_scores(rows, metric, direction) if pair[0] in steps]
    return max(scores, key=lambda pair: pair[1])[0] if scores else None


def sign_of(direction: Direction) -> int:
    return 1 if direction == "max" else -1


def signed_scores(
    rows: Iterable[Row], metric: str, direction: Direction
) -> list[tuple[int, float]]:
    """(step, value), with the sign that makes higher better."""
    sign = sign_of(direction)
    return [(row["step"], sign * row[metric]) for row in rows if row.get(metric) is not None]
