"""Whether to stop early: a function of the metric rows alone, so a restart agrees."""

from rl_train.configuration.checks import Count, NonNegative
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.storage.run_folder import Row
from rl_train.storage.selection import Direction, sign_of, signed_scores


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
        scores = signed_scores(rows, self.metric, self.direction)
        step, latest = scores[-1]
        sign = sign_of(self.direction)
        if self.target is not None and latest >= sign * self.target:
            return f"{self.metric} reached the target of {self.target:g}"
        improved_at, record = scores[0]
        for at, score in scores:
            if score > record + self.min_gain:
                improved_at, record = at, score
        if self.patience and step - improved_at >= self.patience:
            return f"{self.metric} has not improved since step {improved_at:,}"
        is_judged = self.too_weak_after and step >= self.too_weak_after
        best = max(score for _, score in scores)
        if is_judged and self.too_weak is not None and best < sign * self.too_weak:
            return f"{self.metric} had not reached {self.too_weak:g} by step {step:,}"
        return None
