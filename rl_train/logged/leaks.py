"""Finds feature columns that seem to have been recorded after the decision (target leakage).

A policy cannot see such a column when it serves, and on a log it can use one to pick out the rows
that were rewarded. Predicting the reward well is no sign of it: each check looks for something that
a column known beforehand cannot do, or hardly ever does. Needs NumPy alone, as `fit` does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rl_train import errors
from rl_train.logged.rows import Rows
from rl_train.tables.encoder import Encoder

_MAX_ROWS = 50_000
_MAX_JOINT_WIDTH = 200
_MAX_WARNINGS = 5
_FALSE_ALARMS = 1e-3  # for a whole log
_NUM_BINS = 8
_STAKES = (0.5, 0.15, 0.04, 0.01, 0.002)
_PROPENSITY_SLACK = 1.1  # Logged propensities are often rounded, or found by simulation.
_COPY_CORRELATION = 0.9995
_COMMON_TERM, _TERMS_A_GROUP = 0.05, 3


@dataclass(frozen=True)
class Leak:
    column: str
    features: range
    """The column's places in `Rows.features`."""
    sign: str
    """What it does, as the rest of a sentence that starts with its name."""
    contradicts_propensities: bool = False
    """If so, estimates that use the column are wrong even if it was known beforehand."""

    @property
    def message(self) -> str:
        return (
            f"Column {self.column!r} may have been recorded after the decision: it {self.sign}. "
            f"If it was, leave it out with --ignore."
        )


def find(rows: Rows, encoder: Encoder | None = None) -> list[Leak]:
    """Without the encoder, each feature counts as a column, and is named by its number."""
    if len(rows) > _MAX_ROWS:
        rows = rows[np.random.default_rng(0).choice(len(rows), _MAX_ROWS, replace=False)]
    if len(rows) < 2 or not (rows.features.size or rows.terms):
        return []
    width, found = max(rows.features.shape[1], 1), []
    usual, wide = (_RewardCheck(rows, width), _ArmCheck(rows, width)), {}
    if terms := rows.terms:
        wide = {c.name: each for c, each in zip(terms.columns, terms.matrices, strict=True)}
    for name, places in _columns(rows, encoder):
        values, (rewards, arms) = rows.features.T[places.start : places.stop], usual
        if terms and name in wide:  # They are picked from many, so it takes more evidence.
            tries = width + wide[name].shape[1]
            rewards, arms = _RewardCheck(rows, tries), _ArmCheck(rows, tries)
            values = _telling_terms(wide[name][terms.numbers], rows.arms, rewards.events)
        varying = [each for each in values if np.ptp(each)]
        of_reward = next(filter(None, map(rewards.sign, varying)), "")
        of_arm = next(filter(None, map(arms.sign, varying)), "")
        if of_reward or of_arm:
            found.append(Leak(name, places, of_reward or of_arm, bool(of_arm) and arms.logged))
    if found:
        return found
    parts = _terms_of_reward(rows)
    sign = "gives the reward exactly, alone or with other columns"
    return [Leak(n, places, sign) for n, places in _columns(rows, encoder) if parts[places].any()]


def messages(leaks: Sequence[Leak]) -> list[str]:
    shown = [leak.message for leak in leaks[:_MAX_WARNINGS]]
    if rest := leaks[_MAX_WARNINGS:]:
        shown.append(f"The same goes for {', '.join(repr(leak.column) for leak in rest)}.")
    return shown


def warn(leaks: Sequence[Leak]) -> None:
    for message in messages(leaks):
        errors.warn(message)


def _columns(rows: Rows, encoder: Encoder | None) -> list[tuple[str, range]]:
    if encoder is None:
        return [(f"feature {n + 1}", range(n, n + 1)) for n in range(rows.features.shape[1])]
    return [(name, range(span.start, span.stop)) for name, span in encoder.spans.items()]


def _telling_terms(matrix: Any, arms: np.ndarray, events: np.ndarray) -> np.ndarray:
    """[any, rows]: the common words or ids that go most with the events, or with one arm."""
    has, chosen = matrix.astype(bool).astype(np.float32), set[int]()
    counts = has.sum(axis=0)
    for group in (events, *(arms == arm for arm in np.argsort(-np.bincount(arms))[:_NUM_BINS])):
        within, size = group.astype(np.float32) @ has, group.sum()
        is_common = np.maximum(within / max(size, 1), counts / len(arms)) >= _COMMON_TERM
        gaps = (within - counts * group.mean()) ** 2 / (counts * (1 - counts / len(arms)) + 1)
        chosen.update(n for n in np.argsort(-gaps * is_common)[:_TERMS_A_GROUP] if is_common[n])
    return has[:, sorted(chosen)].T.toarray()


class _RewardCheck:
    """Whether a feature gives the reward away, whichever arm was played."""

    def __init__(self, rows: Rows, tries: int) -> None:
        self._rows = rows
        self._ranks = _ranks(rows.rewards)
        self._logged = rows.has_propensities
        # An event is a click, a sale, or whatever else departs from nothing having happened.
        usual = 0.0 if np.mean(rows.rewards == 0) >= 0.25 else _commonest(rows.rewards)
        self.events = rows.rewards != usual
        self._rate = float(self.events.mean())
        self._has_events = 0 < self._rate <= (0.5 if usual else 0.75)
        self._evidence = math.log(3 * tries / _FALSE_ALARMS)
        self._is_graded = len(np.unique(rows.rewards)) > 2 and len(rows) >= 20

    def sign(self, values: np.ndarray) -> str:
        if self._is_graded and self._copies(values):
            return "rises or falls exactly with the reward"
        if not self._has_events:
            return ""
        # The commonest value is the blank: 0, -1, missing, or not this category.
        blank = values == _commonest(values)
        for marked in (~blank, blank):
            complete = marked[self.events].mean() >= 0.99
            if self._marks_events(marked, 0.9 if complete else 0.99):
                return "has values that give the reward away"
        if self._marks_events(self._beyond_a_cut(values), 0.98):
            return "has values that give the reward away"
        return ""

    def _copies(self, values: np.ndarray) -> bool:
        rows = self._rows
        if abs(_correlation(_ranks(values), self._ranks)) >= _COPY_CORRELATION:
            return True
        if self._logged:  # A multiple that depends on the arm then contradicts the propensities.
            return False
        common = np.argsort(-np.bincount(rows.arms))[:5]
        groups = [own for arm in common if (own := rows.arms == arm).sum() >= 20]
        within = np.array([_correlation(values[own], rows.rewards[own]) for own in groups])
        return len(groups) > 1 and max(within.min(), -within.max()) >= _COPY_CORRELATION

    def _beyond_a_cut(self, values: np.ndarray) -> np.ndarray:
        """The rows on that side of a threshold where nearly all events are, if there is one."""
        for signed in (values, -values):
            marked = signed >= np.quantile(signed[self.events], 0.005, method="lower")
            if marked.mean() < 1.1 * self._rate:
                return marked
        return np.zeros(len(values), bool)

    def _marks_events(self, marked: np.ndarray, purity: float) -> bool:
        events, arms = self.events[marked], self._rows.arms[marked]
        if not len(events) or events.mean() < purity or purity <= self._rate:
            return False
        misses = len(events) - int(events.sum())
        # Chernoff's bound on so many events by luck.
        evidence = -events.sum() * math.log(self._rate / events.mean())
        if misses:
            evidence += misses * math.log((1 - events.mean()) / (1 - self._rate))
        if evidence < self._evidence:
            return False
        # A good logger is rewarded nearly always too, but not when it tries its other arms.
        others = events[arms != np.bincount(arms).argmax()]
        return bool(others.mean() >= 0.8) if len(others) else not self._logged


class _ArmCheck:
    """Whether a feature tells more about the arm than the logger can have known."""

    def __init__(self, rows: Rows, tries: int) -> None:
        self._arms, self._num_arms = rows.arms, rows.num_arms
        self.logged = rows.has_propensities
        if self.logged:
            weights = 1 / rows.propensities
            repetition = _repetition(rows, weights)
            # Propensities that are too small in all rows alike are no column's fault.
            usual = np.bincount(rows.arms, np.minimum(weights, len(rows) / 10)) / len(rows)
            weights /= _PROPENSITY_SLACK * np.maximum(usual, 1)[rows.arms]
            self._gains = [np.log1p(stake / (1 - stake) * weights) for stake in _STAKES]
            bets = tries * _NUM_BINS * self._num_arms * len(_STAKES)
            self._evidence = math.log(bets / _FALSE_ALARMS) * repetition

    def sign(self, values: np.ndarray) -> str:
        bins = _bins(values, max(_NUM_BINS, 2 * self._num_arms if not self.logged else 0))
        if not self.logged:
            fixed = self._fixes_arm(bins)
            return "follows from the arm, or else the logger chose by it alone" * fixed
        if self._beats_propensities(bins):
            return "predicts the arm better than the propensities allow, unless they are wrong"
        return ""

    def _table(self, bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sums by [bin, arm]."""
        size = (bins.max() + 1) * self._num_arms
        cells = np.bincount(bins * self._num_arms + self._arms, weights, size)
        return cells.reshape(-1, self._num_arms)

    def _fixes_arm(self, bins: np.ndarray) -> bool:
        """Whether the rows of some arm, and no others, have certain values."""
        # There are as many bins as arms, so a table of both could be too large.
        pairs, counts = np.unique(bins * self._num_arms + self._arms, return_counts=True)
        places, arms = np.divmod(pairs, self._num_arms)
        totals = np.bincount(arms, counts)
        own = counts >= np.maximum(0.999 * np.bincount(bins)[places], 5)
        covered = np.bincount(arms, counts * own) >= 0.999 * totals
        return bool((covered & (totals >= 20) & (totals <= len(bins) - 20)).any())

    def _beats_propensities(self, bins: np.ndarray) -> bool:
        """Among rows picked by what was known beforehand, 1[arm] / propensity averages at most 1.

        So a bettor who stakes a share of their wealth on it in each row cannot expect to gain, and
        by Markov's inequality gains k-fold with a chance of at most 1 / k, whatever the tails.
        """
        sizes = np.bincount(bins)[:, None]
        return any(
            (self._table(bins, gains) + sizes * math.log1p(-stake)).max() > self._evidence
            for stake, gains in zip(_STAKES, self._gains, strict=True)
        )


def _repetition(rows: Rows, weights: np.ndarray) -> float:
    """How many rows one of the logger's draws is worth: over 1 if a cluster keeps its arm."""
    if rows.clusters is None:
        return 1.0
    pairs = np.unique(rows.clusters * rows.num_arms + rows.arms, return_inverse=True)[1]
    sizes, arms = np.bincount(rows.clusters), np.count_nonzero(np.bincount(rows.arms))
    # Each cluster's weight on each arm would be its size, but for luck.
    luck = np.sum(np.bincount(pairs, weights) ** 2) - 2 * sizes @ np.bincount(
        rows.clusters, weights
    )
    alone = np.sum(weights**2 - 2 * weights + arms)
    return max(float(luck + arms * sizes @ sizes) / max(alone, 1), 1.0)


def _terms_of_reward(rows: Rows) -> np.ndarray:
    """The features of which the reward is a weighted sum, like a balance before and after."""
    count, width = rows.features.shape
    if not 0 < width <= _MAX_JOINT_WIDTH or count < 2 * width + 20 or not np.ptp(rows.rewards):
        return np.zeros(width, bool)
    features = rows.features - rows.features.mean(axis=0)
    rewards = (rows.rewards - rows.rewards.mean()) / np.ptp(rows.rewards)
    slopes = np.linalg.lstsq(features, rewards, rcond=None)[0]
    exact = np.std(rewards - features @ slopes) < 1e-3 * rewards.std()
    return exact & (np.abs(slopes) * features.std(axis=0) > 0.01 * rewards.std())


def _bins(values: np.ndarray, count: int) -> np.ndarray:
    """Each value its own bin if they are few; else the commonest, and quantiles of the rest."""
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= 4 * count:
        return places
    blank = places == counts.argmax()
    edges = np.quantile(values[~blank], np.arange(1, count) / count)
    return np.where(blank, count, np.searchsorted(edges, values))


def _commonest(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _ranks(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    if not (np.ptp(first) and np.ptp(second)):
        return 0.0
    return float(np.corrcoef(first / np.ptp(first), second / np.ptp(second))[0, 1])
