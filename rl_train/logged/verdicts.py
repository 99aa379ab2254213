"""Whether a log shows that a candidate beats the policy that wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rl_train.logged.estimators import Mean, Overlap

BETTER, WORSE = "better", "worse"
NO_DIFFERENCE, CANNOT_TELL = "no detectable difference", "this log cannot tell"

MIN_EFFECTIVE_ROWS = 50
MIN_EVENTS = 10
FEW_EVENTS = 50
"""With fewer in the effective rows, those rows say too little about their own variance."""
MAX_SHARE = 0.1
WEIGHT_TOLERANCE, ESTIMATED_WEIGHT_TOLERANCE = 0.02, 0.1


@dataclass(frozen=True)
class Verdict:
    outcome: str
    reason: str = ""
    """Why the log cannot tell."""
    span: tuple[float, float] | None = None
    """Otherwise, the range of the difference that the outcome rests on."""


def event_rate(rewards: np.ndarray) -> float:
    """The share of rewards that are not the commonest one: for clicks, the click rate."""
    return 1 - np.unique(rewards, return_counts=True)[1].max() / len(rewards)


def decide(
    differences: Sequence[Mean],
    overlap: Overlap,
    events: float,
    num_candidates: int,
    estimated: bool,
) -> Verdict:
    """All of `differences` must agree. `events` is the log's event rate."""
    if reason := _obstacle(overlap, events, estimated):
        return Verdict(CANNOT_TELL, reason)
    lows, highs = zip(*(each.interval(num_candidates) for each in differences), strict=True)
    low, high = min(lows), max(highs)
    return Verdict(BETTER if low > 0 else WORSE if high < 0 else NO_DIFFERENCE, span=(low, high))


def _obstacle(overlap: Overlap, events: float, estimated: bool) -> str:
    """Why the interval cannot be trusted, if it cannot."""
    weight, size = overlap.mean_weight, overlap.effective_sample_size
    tolerance = ESTIMATED_WEIGHT_TOLERANCE if estimated else WEIGHT_TOLERANCE
    if abs(weight.value - 1) > max(tolerance, 3.5 * weight.error):
        cause = "The propensities are too small to be the logger's."
        if weight.value < 1:
            cause = (
                "It picks arms that the logger never or hardly ever would, or the propensities "
                "are wrong."
            )
        return f"The mean weight is {weight.value:.2f}, and should be 1. {cause}"
    if overlap.largest_share > MAX_SHARE:
        return f"One row carries {overlap.largest_share:.0%} of the weight."
    if size < MIN_EFFECTIVE_ROWS:
        return f"The effective sample size is {size:.0f}, and {MIN_EFFECTIVE_ROWS} are needed."
    if size * events < MIN_EVENTS:
        return (
            f"Rewards vary too rarely: {size:,.0f} effective rows hold about {size * events:.1f} "
            f"that differ from the usual one, and {MIN_EVENTS} are needed."
        )
    return ""
