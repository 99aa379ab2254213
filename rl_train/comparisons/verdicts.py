"""The four verdicts, and the words and figures in which they are given."""

import math
from collections.abc import Collection, Sequence

from rl_train.comparisons.means import Mean
from rl_train.documents import wording

BETTER, WORSE = "better", "worse"
NO_DIFFERENCE, CANNOT_TELL = "no detectable difference", "this log cannot tell"


def outcome_of(low: float, high: float) -> str:
    """For this range of a difference."""
    return BETTER if low > 0 else WORSE if high < 0 else NO_DIFFERENCE


def conclusion(outcomes: Collection[str], better: Sequence[str], rival: str) -> str:
    """`better` names the candidates that are, with the highest estimate first."""
    if better:
        highest = " Of those that are, it has the highest estimate." * (len(better) > 1)
        return f"{better[0]} is better than {rival}.{highest}"
    alike = {
        CANNOT_TELL: f"{CANNOT_TELL}.",
        WORSE: f"every candidate is worse than {rival}.",
        NO_DIFFERENCE: f"{NO_DIFFERENCE} from {rival}.",
    }
    if len(set(outcomes)) == 1:
        return alike[next(iter(outcomes))]
    return f"no candidate is shown to beat {rival}."


class Digits:
    """All figures of a comparison share the decimals that show one mean's margin."""

    def __init__(self, mean: Mean) -> None:
        scale = 2 * mean.error or abs(mean.value) or 1
        self._decimals = max(0, 1 - math.floor(math.log10(scale)))

    def number(self, value: float, sign: str = "") -> str:
        return wording.NOTHING if math.isnan(value) else f"{value:{sign}z,.{self._decimals}f}"

    def mean(self, mean: Mean, sign: str = "") -> str:
        if math.isnan(margin := mean.interval()[1] - mean.value):
            return self.number(mean.value, sign)
        return f"{self.number(mean.value, sign)} ± {self.number(margin)}"

    def span(self, ends: tuple[float, float], sign: str = "") -> str:
        if math.isnan(ends[0]):
            return wording.NOTHING
        return " to ".join(self.number(end, sign) for end in ends)

    def difference(self, ends: tuple[float, float], candidates: int) -> str:
        allowing = f", allowing for {candidates} candidates" * (candidates > 1)
        return f"The difference is {self.span(ends, '+')}{allowing}."
