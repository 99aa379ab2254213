"""Which step of a run is best: a function of the metric rows alone, so a restart agrees."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from rl_train.storage.figure_names import limited_name
from rl_train.storage.run_folder import Row

Direction = Literal["max", "min"]
BY_RETURN = ("eval_return", "max")
Limits = Mapping[str, float]
ROUNDING = 1e-6
"""Of a limit. Ten costs of 0.1 in float32 are within a limit of 1."""
_PARTS, _LATE_PARTS = 20, 8
_BEST = {0.0: 2, -0.2: 1}
"""How many to keep of those whose `excess` is at most so much."""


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


def excess(row: Row, limits: Limits) -> float:
    """The most by which an evaluation is over a limit, as a share of it. Infinite with no cost."""
    shares = (
        math.inf
        if (cost := row.get(limited_name(key))) is None
        else (cost - limit) / (abs(limit) or 1)
        for key, limit in limits.items()
    )
    rounding = ROUNDING * all(limits.values())
    return 0.0 if 0 < (most := max(shares)) <= rounding else most


def best_within(
    rows: list[Row],
    steps: Collection[int],
    metric: str,
    direction: Direction,
    limits: Limits,
    most_excess: float = 0.0,
) -> list[int]:
    """Those of `steps` that have a value: the best within the limits, and then the nearest."""
    over = {row["step"]: max(excess(row, limits), most_excess) for row in rows}
    scores = {
        step: score for step, score in signed_scores(rows, metric, direction) if step in steps
    }
    return sorted(scores, key=lambda step: (over[step], -scores[step], -step))


def candidates(
    rows: list[Row],
    steps: Collection[int],
    metric: str,
    direction: Direction,
    limits: Limits,
    num_steps: int,
) -> list[int]:
    """Those of `steps` that may be the best within the limits. A cost swings about its limit, and
    one evaluation cannot tell on which side it is, so the late ones are there whatever they scored.
    """
    by_part = {step * _PARTS // num_steps: step for step in sorted(steps, reverse=True)}
    kept = {by_part[part] for part in range(_PARTS - _LATE_PARTS, _PARTS) if part in by_part}
    for most_excess, count in _BEST.items():
        kept.update(best_within(rows, steps, metric, direction, limits, most_excess)[:count])
    return sorted(kept)


def sign_of(direction: Direction) -> int:
    return 1 if direction == "max" else -1


def signed_scores(
    rows: Iterable[Row], metric: str, direction: Direction
) -> list[tuple[int, float]]:
    """(step, value), with the sign that makes higher better."""
    sign = sign_of(direction)
    return [(row["step"], sign * row[metric]) for row in rows if row.get(metric) is not None]
