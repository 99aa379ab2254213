"""Names, numbers and lists as a reader wants them."""

import itertools
import math
from collections.abc import Iterable, Sequence

NOTHING = "–"


def printable(text: str) -> str:
    """Spells out control characters, which would steer a terminal or spoil an SVG file."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, length: int) -> str:
    """Without its middle, since names tend to differ at their ends."""
    half = (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"


def number(value: float) -> str:
    return f"{value:z,.{_decimals(value)}f}"


def interval(mean: float, margin: float | None) -> str:
    if margin is None:
        return number(mean)
    decimals = _decimals(max(abs(mean), margin))
    # A narrow interval must not read as none, unless it is only rounding error.
    if margin > 1e-9 * abs(mean):
        decimals = max(decimals, _decimals(margin, digits=1))
    return f"{mean:z,.{decimals}f} ± {margin:,.{decimals}f}"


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
