"""Numbers and lists as a reader wants them."""

import itertools
import math
from collections.abc import Iterable, Sequence

from rl_train.report.estimates import Estimate

NOTHING = "–"


def number(value: float) -> str:
    return f"{value:z,.{_decimals(value)}f}"


def interval(estimate: Estimate) -> str:
    if estimate.margin is None:
        return number(estimate.mean)
    decimals = _decimals(max(abs(estimate.mean), estimate.margin))
    # A narrow interval must not read as none, unless it is only rounding error.
    if estimate.margin > 1e-9 * abs(estimate.mean):
        decimals = max(decimals, _decimals(estimate.margin, digits=1))
    return f"{estimate.mean:z,.{decimals}f} ± {estimate.margin:,.{decimals}f}"


def p_value(value: float | None) -> str:
    if value is None:
        return NOTHING
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def seeds(numbers: Iterable[int]) -> str:
    """`seeds 0–3, 7`"""
    ordered, spans = sorted(numbers), []
    for _, group in itertools.groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (seed for _, seed in group)
        spans.append(f"{first}–{rest[-1]}" if rest else str(first))
    return f"seed{'s' * (len(ordered) > 1)} {', '.join(spans)}"


def _decimals(value: float, digits: int = 3) -> int:
    rounded = abs(float(f"{value:.{digits}g}"))  # So that 99.97 reads 100, not 100.0.
    return max(0, digits - 1 - math.floor(math.log10(rounded))) if value else 0
