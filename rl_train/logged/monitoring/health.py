"""Whether decisions and rewards still come as they did.

Time is cut into periods of 24 hours that end now, so none is unfinished and each has every hour of
the day. A reward counts in the period in which it came, against the decisions that were due to earn
then. So a long window delays no alarm, and rewards that are still on their way raise none.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

DAY, WEEK = 86_400, 7

_PERIODS = 5 * WEEK
# A fall must be this unlikely, and well beyond both this share and so many errors of sampling.
_CHANCE, _LEAST_FALL, _SAMPLING_ERRORS = 3e-3, 0.16, 3.0
_FIRST_WEEK_FALL = 0.5  # Until every weekday has been seen, less may be a weekend.
_MISSED = 15  # So many were due, and none came.
_ROWS_WITHOUT_REWARD = 1_000
_CAP = 0.99  # The quantile at which rewards are cut, so that one large order sets no standard.

# What may move a healthy service's rate, as standard deviations relative to it, with prior weights.
_EACH_DAY = {0.01: 4, 0.03: 3, 0.06: 2, 0.12: 0.2, 0.25: 0.02}
_EACH_WEEKDAY = {0.0: 1, 0.07: 1, 0.15: 1, 0.35: 0.5}
_LASTING = {0.0: 4, 0.02: 2, 0.06: 0.2, 0.15: 0.02}
_KINDS = (_EACH_DAY, _EACH_WEEKDAY, _LASTING)
_VARIANCES = np.array([*itertools.product(*_KINDS)]) ** 2
_LOG_PRIORS = np.log([*itertools.product(*(kind.values() for kind in _KINDS))]).sum(axis=1)


@dataclass(frozen=True)
class Arrivals:
    until: float
    decisions: np.ndarray
    """Their times."""
    made: np.ndarray
    """For each reward that came in its window, the time of its decision."""
    came: np.ndarray
    amounts: np.ndarray
    """What each added to the default reward."""
    default: float
    num_closed: int

    @classmethod
    def at_once(cls, until: float, times: np.ndarray, rewards: np.ndarray) -> "Arrivals":
        """For a log that does not say when rewards came."""
        is_closed = np.isfinite(rewards) & (times <= until)
        times, rewards = times[is_closed], rewards[is_closed]
        return cls(until, times, times, times, rewards, 0.0, len(times))


@dataclass(frozen=True)
class Health:
    alarms: list[str]
    detectable: float | None = None
    """The share by which rewards must fall to be caught in two days, once a week has been seen."""


@dataclass(frozen=True)
class _Forecast:
    """Of the mean in the latest 1, 2, ... periods, each from the periods before those."""

    seen: np.ndarray
    expected: np.ndarray
    errors: np.ndarray
    sampling_errors: np.ndarray
    """The part that is due to having only so many rewards."""
    chances: np.ndarray
    """Of as low a mean."""
    last_shortfalls: np.ndarray
    """How far the very latest period is below each forecast."""

    @property
    def falls(self) -> np.ndarray:
        return self.share(self.expected - self.seen)

    @property
    def least_falls(self) -> np.ndarray:
        return np.hypot(_LEAST_FALL, _SAMPLING_ERRORS * self.share(self.sampling_errors))

    def share(self, amounts: np.ndarray) -> np.ndarray:
        return amounts / (np.abs(self.expected) + 1e-100)


def judge(log: Arrivals) -> Health:
    if not len(log.decisions):
        return Health([])
    is_event = log.amounts != 0
    amounts = log.amounts[is_event]
    decided, made, came = (
        ((log.until - times) / DAY).astype(np.intp)
        for times in (log.decisions, log.made[is_event], log.came[is_event])
    )
    counts = np.bincount(decided)
    if silence := _silence(counts):
        return Health([silence])
    if not len(amounts):
        words = f"No reward has come for any of {log.num_closed:,} decisions."
        return Health([words] * (log.num_closed >= _ROWS_WITHOUT_REWARD and len(counts) > 1))

    # The oldest period counts only if the log covers it.
    length = min(int((log.until - log.decisions.min()) / DAY + 0.1), _PERIODS)
    came = np.minimum(came, made)
    due = _due(counts, made - came)[:length]
    events = np.bincount(came, minlength=length)[:length]
    if stop := _stop(events, due):
        return Health([stop])
    if np.count_nonzero(due) < 3 or not events[1:].any():
        return Health([])
    return _falls(came, amounts, due, log.default)


def _silence(counts: np.ndarray) -> str | None:
    """A service may rest on some days of the week."""
    days = int(np.flatnonzero(counts)[0])
    usual = counts[WEEK : WEEK + days].sum()
    if usual >= _MISSED or days >= (WEEK if len(counts) > WEEK + days else 3):
        return f"No decision has been made {_latest(days)}."
    return None


def _due(counts: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """For each period, how many decisions' worth of rewards should come in it."""
    old_enough = counts[::-1].cumsum()[::-1]
    shares = np.bincount(lags, minlength=len(counts)) / old_enough
    return np.correlate(counts, shares / shares.sum(), "full")[len(counts) - 1 :]


def _stop(events: np.ndarray, due: np.ndarray) -> str | None:
    if not events.any():
        return f"No reward has come {_latest(len(events))}." if len(events) > WEEK else None
    days = int(np.flatnonzero(events)[0])
    before = slice(WEEK, WEEK + days) if days < WEEK <= len(due) - days else slice(days, None)
    missed = due[:days].sum() * events[before].sum() / (due[before].sum() or 1)
    if min(missed, events[before].sum()) < _MISSED:
        return None
    return f"Rewards have stopped: none came {_latest(days)}, where about {missed:,.0f} were due."


def _falls(came: np.ndarray, amounts: np.ndarray, due: np.ndarray, default: float) -> Health:
    cap = np.quantile(np.abs(amounts), _CAP)
    total = _forecast(came, amounts.clip(-cap, cap) / cap, due)
    signs = [total, *_parts(came, amounts, due)]
    ages = np.flatnonzero(due)
    spans = ages[: len(total.seen)] + 1
    has_a_week = ages[-1] + 1 - spans >= WEEK
    chances = np.min([np.where(e.falls > e.least_falls, e.chances, 1) for e in signs], axis=0)
    is_low = (chances < _CHANCE) & (total.falls > np.where(has_a_week, 0, _FIRST_WEEK_FALL))
    # Fewer but larger rewards are no fall, and nor is one that is over.
    is_low &= (total.falls > _LEAST_FALL / 3) & (
        total.share(total.last_shortfalls) > total.falls / 2
    )
    if is_low.any():
        worst = int(np.where(is_low, chances, 1).argmin())
        seen, expected = (default + cap * each[worst] for each in (total.seen, total.expected))
        share = f" by {total.falls[worst]:.0%}" * bool(not default and seen >= 0)
        words = f"Rewards have fallen{share} {_latest(spans[worst])}"
        return Health([f"{words}: {seen:.3g} a decision, where {expected:.3g} was expected."])
    if not has_a_week[1]:
        return Health([])
    shown = []
    for each in signs[-2:]:
        error = each.share(each.errors)[1]
        least = max(each.least_falls[1], -special.ndtri(_CHANCE) * error)
        shown.append(float(least + special.ndtri(0.95) * error))
    return Health([], max(shown))


def _parts(came: np.ndarray, amounts: np.ndarray, due: np.ndarray) -> Iterator[_Forecast]:
    """How many rewards come, and how large they are. With heavy tails each is the clearer sign."""
    if amounts.min() <= 0 or amounts.min() == amounts.max():
        return
    yield _forecast(came, np.ones(len(came)), due)
    # With 1 as their mean, a fall in the logarithms reads as a share, like the others.
    sizes = np.log(amounts) - np.log(amounts).mean() + 1
    counts = np.bincount(came, minlength=len(due))[: len(due)]
    yield _forecast(came, sizes, np.where(due > 0, np.maximum(counts, 1e-6), 0))


def _forecast(came: np.ndarray, values: np.ndarray, due: np.ndarray) -> _Forecast:
    """A period's mean is a level that wanders, plus its weekday's effect, its own, and noise.

    That is a Gaussian process. The sizes of its parts are not known, so the forecast is a mixture
    over a grid of them, weighted by how well each explains the earlier periods.
    """
    ages = np.flatnonzero(due)[::-1]
    sums, squares = (np.bincount(came, values**power, len(due))[ages] for power in (1, 2))
    sizes = due[ages]
    level, noise = sums[:-1].sum() / sizes[:-1].sum(), 0.0
    for part in (slice(-1), slice(-WEEK - 1, -1)):  # It grows as a service learns.
        mean, square = (each[part].sum() / sizes[part].sum() for each in (sums, squares))
        noise = max(noise, square - mean**2, 0.05 * square)
    scale = max(abs(level), float(np.sqrt(noise / sizes.mean())), 1e-12)

    days = ages[0] - ages
    gaps = days[:, None] - days
    weekly = ((gaps % WEEK == 0) + np.exp(np.cos(2 * np.pi * gaps / WEEK) - 1)) / 2
    shapes = np.array([gaps == 0, weekly, np.minimum.outer(days, days)])
    # The level is not known, and a new service may gain much in its first days.
    starts = [10 + 0 * days, 0.3 * np.exp(-days), 0.2 * np.exp(-days / 3)]
    covariances = np.tensordot(_VARIANCES, shapes, 1) + sum(np.outer(each, each) for each in starts)
    roots = np.linalg.cholesky(covariances + np.diag(noise / scale**2 / sizes))
    surprises = np.linalg.solve(roots, ((sums / sizes - level) / scale)[:, None])[..., 0]
    fits = -np.cumsum(surprises**2 / 2 + np.log(np.einsum("gii->gi", roots)), axis=1)

    found = []
    for start in range(len(ages) - 1, max(len(ages) - 1 - WEEK, 0), -1):
        weights = special.softmax(_LOG_PRIORS + fits[:, start - 1])
        shares = np.append(sizes[start] / 2, sizes[start + 1 :])  # A fall begins within a period.
        shares /= shares.sum()
        loads = scale * shares @ roots[:, start:, start:]
        misses, errors = np.vecdot(loads, surprises[:, start:]), np.linalg.norm(loads, axis=1)
        seen, chance = shares @ (sums / sizes)[start:], special.ndtr(misses / errors)
        sampling = np.sqrt(noise * (shares**2 @ (1 / sizes[start:]) + 1 / sizes[:start].sum()))
        last = -scale * weights @ np.vecdot(roots[:, -1, start:], surprises[:, start:])
        expected = seen - weights @ misses
        found.append((seen, expected, weights @ errors, sampling, weights @ chance, last))
    return _Forecast(*np.transpose(found))


def _latest(days: int) -> str:
    return "in the last 24 hours" if days == 1 else f"in the last {days} days"
