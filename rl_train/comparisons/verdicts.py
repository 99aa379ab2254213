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


def relative(
    own: Mean, rival: Mean, difference: Mean, ends: tuple[float, float]
) -> tuple[float, float, float] | None:
    """A difference and the ends of its range, as shares of the size of the rival's mean.

    The range allows for that mean's error too, as Fieller's (1954) does. None if it may be 0.
    """
    size, margin = abs(rival.value), rival.interval()[1] - rival.value
    if not size > margin:
        return None
    covariance = (own.error**2 - difference.error**2 - rival.error**2) / 2
    correlation = min(max(covariance / (difference.error * rival.error or math.inf), -1), 1)
    found = [(gain := difference.value) / size]
    for side, end in zip((-1, 1), ends, strict=True):
        reach = abs(end - gain)
        a, c = size**2 - margin**2, gain**2 - reach**2
        b = gain * size - math.copysign(1, rival.value) * correlation * reach * margin
        found.append((b + side * math.sqrt(max(b**2 - a * c, 0))) / a)
    return found[0], found[1], found[2]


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

    def gain(
        self, names: tuple[str, str], means: tuple[Mean, Mean, Mean], ends: tuple[float, float]
    ) -> str:
        """For a manager. `means` are the policy's, its rival's and their difference's."""
        (name, rival), gain = names, means[2].value
        amount, span = self.number(abs(gain)), self.span(ends, "+")
        if shares := relative(*means, ends):
            digits = (
                0 if shares[2] - shares[1] > 0.05 else 1 if shares[2] - shares[1] > 0.005 else 2
            )
            amount = f"{abs(shares[0]):,.{digits}%}"
            span = " to ".join(f"{each:+z,.{digits}%}" for each in shares[1:])
        figures = f"{amount} {'less' if gain < 0 else 'more'}"
        if outcome_of(*ends) == BETTER:
            return f"{name} would earn {figures} than {rival}, within a range of {span}."
        return (
            f"No candidate is shown to earn more than {rival}. The nearest is {name}, at "
            f"{figures}, within a range of {span}."
        )
