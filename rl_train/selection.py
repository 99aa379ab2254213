"""Judging a run by its metric rows: its best step, and whether it should stop early.

Both are functions of the rows alone, so a restart comes to the same decisions.
"""

from collections.abc import Collection, Iterable
from typing import Any, Literal

from rl_train.configuration.checks import Count, NonNegative
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError

Row = dict[str, Any]
Direction = Literal["max", "min"]


def best_step(
    rows: Iterable[Row], steps: Collection[int], metric: str, direction: Direction
) -> int | None:
    """Of `steps`, the earliest with the best value; None if none of them has a value."""
    scores = [pair for pair in _scores(rows, metric, direction) if pair[0] in steps]
    return max(scores, key=lambda pair: pair[1])[0] if scores else None


@configurable
class EarlyStopping:
    """Stops when `metric` reaches `target`, when it has not improved by more than `min_gain` for
    `patience` steps, or when it has never reached `too_weak` by step `too_weak_after`.
    """

    metric: str = "eval_return"
    direction: Direction = "max"
    target: float | None = None
    patience: Count | None = None
    min_gain: NonNegative = 0.0
    too_weak: float | None = None
    too_weak_after: Count | None = None

    def __post_init__(self) -> None:
        if (self.too_weak is None) != (self.too_weak_after is None):
            raise UserError("Set EarlyStopping.too_weak and .too_weak_after together.")

    @property
    def is_on(self) -> bool:
        return (self.target, self.patience, self.too_weak) != (None, None, None)

    def reason(self, rows: list[Row]) -> str | None:
        """Why to stop at the last row, or None."""
        if not self.is_on or not rows or rows[-1].get(self.metric) is None:
            return None
        scores = _scores(rows, self.metric, self.direction)
        step, latest = scores[-1]
        sign = _sign(self.direction)
        if self.target is not None and latest >= sign * self.target:
            return f"{self.metric} reached the target of {self.target:g}"
        improved_at, record = scores[0]
        for at, score in scores:
            if score > record + self.min_gain:
                improved_at, record = at, score
        if self.patience and step - improved_at >= self.patience:
            return f"{self.metric} has not improved since step {improved_at:,}"
        is_judged = self.too_weak_after and step >= self.too_weak_after
        if (
            is_judged
            and self.too_weak is not None
            and max(s for _, s in scores) < sign * self.too_weak
        ):
            return f"{self.metric} had not reached {self.too_weak:g} by step {step:,}"
        return None


def _sign(direction: Direction) -> int:
    return 1 if direction == "max" else -1


def _scores(rows: Iterable[Row], metric: str, direction: Direction) -> list[tuple[int, float]]:
    """(step, value), with the sign that makes higher better."""
    sign = _sign(direction)
    return [(row["step"], sign * row[metric]) for row in rows if row.get(metric) is not None]
