"""Whether a log shows that a candidate beats the policy that wrote it, or how many rows would."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rl_train.comparisons.means import Mean
from rl_train.comparisons.verdicts import BETTER, CANNOT_TELL, NO_DIFFERENCE, WORSE, outcome_of
from rl_train.logged.estimators import Overlap
from rl_train.logged.policies import BlindSpot
from rl_train.logged.rows import is_event

__all__ = ["BETTER", "CANNOT_TELL", "NO_DIFFERENCE", "WORSE", "Verdict", "decide"]

MIN_EFFECTIVE_ROWS = 50
MIN_EVENTS = 10
FEW_EVENTS = 50
"""With fewer in the effective rows, those rows say too little about their own variance."""
MAX_SHARE = 0.1
MIN_CLUSTERS, MAX_CLUSTER_SHARE = 10, 0.2
WEIGHT_TOLERANCE, ESTIMATED_WEIGHT_TOLERANCE = 0.02, 0.1
NEVER = math.inf

_WEIGHT_ERRORS = 3.5
_POWER_ERRORS = 0.84  # A difference this many errors past its margin shows in 4 logs of 5.
_SPARE = 1.5  # A log of just the size that a rule asks for would miss it half of the time.
_MAX_GROWTH = 100


@dataclass(frozen=True)
class Verdict:
    outcome: str
    reason: str = ""
    """Why the log cannot tell."""
    span: tuple[float, float] | None = None
    """Otherwise, the range of the difference that the outcome rests on."""
    more_rows: float | None = None
    """About how many more would tell: `NEVER` if no number would, None if that is not known."""
    advice: str = ""
    """That, as a sentence."""


def event_rate(rewards: np.ndarray) -> float:
    """The share of rewards that are not the commonest one: for clicks, the click rate."""
    return float(is_event(rewards).mean())


def has_few_events(overlap: Overlap, events: float) -> bool:
    count = overlap.effective_sample_size * events
    if clusters := overlap.of_clusters:
        count = min(count, clusters.effective_sample_size * overlap.cluster_events)
    return count < FEW_EVENTS


def decide(
    differences: Sequence[Mean],
    overlap: Overlap,
    events: float,
    num_candidates: int,
    estimated: bool,
    blind_spot: BlindSpot | None = None,
    rivals_spot: BlindSpot | None = None,
) -> Verdict:
    """All of `differences` must agree, and the first is the estimate. `events` is a rate."""
    if obstacles := list(_obstacles(overlap, events, estimated, blind_spot)):
        reason, growth = obstacles[0][0], max(growth for _, growth in obstacles)
        if growth == NEVER:
            reason = next(reason for reason, growth in obstacles if growth == NEVER)
            return hopeless(reason)
        if not events:
            advice = "How many rows would tell is not known until some reward differs."
            return Verdict(CANNOT_TELL, reason, advice=advice)
        more = _rounded((_SPARE * max(growth, 1) - 1) * overlap.num_rows)
        advice = f"About {_more(more, overlap)} would be enough to judge it."
        return Verdict(CANNOT_TELL, reason, None, more, advice)
    lows, highs = zip(*(each.interval(num_candidates) for each in differences), strict=True)
    own, others = (
        each.share * np.array(each.gains) if each else np.zeros(2)
        for each in (blind_spot, rivals_spot)
    )
    unknown = (own - others[::-1]).tolist()
    low, high = min(lows) + unknown[0], max(highs) + unknown[1]
    if (outcome := outcome_of(low, high)) != NO_DIFFERENCE:
        return Verdict(outcome, span=(low, high))
    more, advice = _rows_to_show(differences, overlap, num_candidates, unknown)
    return Verdict(NO_DIFFERENCE, "", (low, high), more, advice)


def hopeless(reason: str) -> Verdict:
    return Verdict(CANNOT_TELL, reason, None, NEVER, "No number of such rows would tell.")


def _rows_to_show(
    differences: Sequence[Mean], overlap: Overlap, num_candidates: int, unknown: list[float]
) -> tuple[float, str]:
    """How many more rows would show the estimated difference, if it is the true one."""
    estimate = differences[0].value
    if not (estimate or differences[0].error):
        return NEVER, "The two earn just the same, so no number of rows would show one."
    gap = estimate + unknown[0] if estimate > 0 else -estimate - unknown[1]
    if gap <= 0 and any(unknown):
        advice = "The rows where the log lacks its arm could outweigh the rest"
        return NEVER, f"{advice}, so no number of such rows would tell."
    needed = max(
        each.interval(num_candidates)[1] - each.value + _POWER_ERRORS * each.error
        for each in differences
    )
    if needed > math.sqrt(_MAX_GROWTH) * gap:
        more = _rounded(_MAX_GROWTH * overlap.num_rows)
        advice = f"A difference as small as the estimate would take over {_more(more, overlap)}"
        return more, f"{advice}, and if there is none, no number would show one."
    more = _rounded((max((needed / gap) ** 2, _SPARE) - 1) * overlap.num_rows)
    return more, f"If the estimate is right, about {_more(more, overlap)} would show it."


def _obstacles(
    overlap: Overlap, events: float, estimated: bool, blind_spot: BlindSpot | None
) -> Iterator[tuple[str, float]]:
    """Each reason not to trust the interval, and by what factor the log must grow to end it."""
    weight, size = overlap.mean_weight, overlap.effective_sample_size
    # The size that it would have by now, had it been as lucky as any other policy.
    due = overlap.num_rows / overlap.rows_per_match
    until_judged = max(MIN_EFFECTIVE_ROWS, MIN_EVENTS / (events or 1)) / due
    if blind_spot and blind_spot.share > WEIGHT_TOLERANCE:
        yield blind_spot.sentence, until_judged if blind_spot.is_by_chance else NEVER
        return
    tolerance = ESTIMATED_WEIGHT_TOLERANCE if estimated else WEIGHT_TOLERANCE
    if abs(weight.value - 1) > max(tolerance, _WEIGHT_ERRORS * weight.error):
        cause = "The propensities are too small to be the logger's, or it knows the logged arm."
        growth = NEVER
        if weight.value < 1:
            cause = (
                "It picks arms that the logger never or hardly ever would, or the propensities "
                "are wrong."
            )
            luck = math.sqrt(max(overlap.rows_per_match - 1, 0) / overlap.num_rows)
            if due < MIN_EFFECTIVE_ROWS and 1 - weight.value < _WEIGHT_ERRORS * luck:
                growth = until_judged
        yield f"The mean weight is {weight.value:.2f}, and should be 1. {cause}", growth
        return
    if not size:
        yield "It never picks the logged arm.", until_judged
        return
    if (share := overlap.largest_share) > MAX_SHARE:
        heaviest = share * weight.value  # as a share of the rows
        yield f"One row carries {share:.0%} of the weight.", heaviest / MAX_SHARE
    if size < MIN_EFFECTIVE_ROWS:
        reason = f"The effective sample size is {size:.0f}, and {MIN_EFFECTIVE_ROWS} are needed."
        yield reason, MIN_EFFECTIVE_ROWS / size
    if size * events < MIN_EVENTS:
        reason = (
            f"Rewards vary too rarely: {size:,.0f} effective rows hold about {size * events:.1f} "
            f"that differ from the usual one, and {MIN_EVENTS} are needed."
        )
        yield reason, MIN_EVENTS / (size * events or 1)
    if clusters := overlap.of_clusters:
        if (share := clusters.largest_share) > MAX_CLUSTER_SHARE:
            yield f"One cluster carries {share:.0%} of the weight.", share / MAX_CLUSTER_SHARE
        if (count := clusters.effective_sample_size * overlap.cluster_events) < MIN_CLUSTERS:
            reason = (
                f"The clusters with rewards other than the usual one are worth {count:.1f} of "
                f"equal weight, and {MIN_CLUSTERS} are needed."
            )
            yield reason, MIN_CLUSTERS / (count or 1)


def _rounded(count: float) -> float:
    """Upwards, to two digits."""
    unit = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return math.ceil(round(count / unit, 6)) * unit


def _more(count: float, overlap: Overlap) -> str:
    return f"{count:,} more rows{' from new clusters' * bool(overlap.of_clusters)}"
