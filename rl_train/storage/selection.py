"""Which step of a run is best: a function of the metric rows alone, so a restart agrees."""

import math
from collections.abc import Collection, Iterable
from typing import Literal

from rl_train.storage.run_folder import Row

Direction = Literal["max", "min"]
BY_RETURN = ("eval_return", "max")


def best_step(
    rows: Iterable[Row], steps: Collection[int], metric: str, direction: Direction
) -> int | None:
    """Of `steps`, the earliest with the best value; None if none of them has a value."""
    scores = [pair for pair in signed_scores(rows, metric, direction) if pair[0] in steps]
    return max(scores, key=lambda pair: pair[1])[0] if scores else None


def recommended_step(
    rows: list[Row], steps: Collection[int], metric: str, direction: Direction, episodes: int
) -> int:
    """The last of `steps`, unless the best is ahead of it: in the user's own metric by anything,
    and in the return of `episodes` episodes by two standard errors.
    """
    last, best = max(steps), best_step(rows, steps, metric, direction)
    if best is None:
        return last
    judged = {row["step"]: row for row in rows if row.get(metric) is not None}
    rivals = judged[best], judged[max(step for step in judged if step <= last)]
    margin = 0.0
    if (metric, direction) == BY_RETURN:
        if "cumulative_regret" in rivals[0]:  # A bandit only gathers evidence, and may drift.
            return last
        margin = 2 * math.hypot(*(_standard_error(row, rows, episodes) for row in rivals))
    return best if sign_of(direction) * (rivals[0][metric] - rivals[1][metric]) > margin else last


def _standard_error(row: Row, rows: list[Row], episodes: int) -> float:
    """A row may say how many episodes it had. A single one borrows the latest spread."""
    spreads = (each.get("eval_return_sd") for each in (row, *reversed(rows)))
    spread = next((each for each in spreads if each is not None), 0)
    return spread / math.sqrt(max(row.get("eval_episodes", episodes), 1))


def sign_of(direction: Direction) -> int:
    return 1 if direction == "max" else -1


def signed_scores(
    rows: Iterable[Row], metric: str, direction: Direction
) -> list[tuple[int, float]]:
    """(step, value), with the sign that makes higher better."""
    sign = sign_of(direction)
    return [(row["step"], sign * row[metric]) for row in rows if row.get(metric) is not None]
