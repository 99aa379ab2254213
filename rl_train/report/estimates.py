"""Statistics across seeds, by Student's t: the bootstrap covers too little with few seeds."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from rl_train.documents import wording

LEVEL = 0.95


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """Half the width of the 95% interval. One seed gives none."""

    def text(self) -> str:
        return wording.interval(self.mean, self.margin)


@dataclass(frozen=True)
class Contrast:
    difference: Estimate
    """The first minus the second."""
    probability: float
    """That a run of the first is the better one. A tie counts as half."""
    p_value: float | None
    paired: bool


def means_and_margins(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of `values` [seeds, points], which has NaN where a seed has no value.

    A column with one value has a NaN margin.
    """
    counts = np.sum(~np.isnan(values), axis=0)
    means = np.nanmean(values, axis=0)
    freedom = np.where(counts > 1, counts - 1, np.nan)
    errors = np.sqrt(np.nansum((values - means) ** 2, axis=0) / freedom / counts)
    return means, _quantile(freedom) * errors


def estimate(values: Collection[float]) -> Estimate:
    (mean,), (margin,) = means_and_margins(np.array([*values], float)[:, None])
    return Estimate(float(mean), None if np.isnan(margin) else float(margin))


def interquartile_mean(values: Collection[float]) -> float:
    return float(stats.trim_mean([*values], 0.25))


def compare(first: Mapping[int, float], second: Mapping[int, float], sign: int) -> Contrast:
    """Compares two sets of figures by seed. `sign` is 1 if higher is better, and else -1.

    Runs with one seed meet the same contexts, so equal seeds are paired. Other sets get Welch's
    test, and every run of one is held against every run of the other.
    """
    paired = first.keys() == second.keys()
    a, b = (np.array([each[seed] for seed in sorted(each)], float) for each in (first, second))
    gaps = a - b if paired else np.subtract.outer(a, b)
    gap, probability = float(gaps.mean()), float(np.mean(np.sign(sign * gaps) + 1) / 2)
    if min(len(a), len(b)) < 2:
        return Contrast(Estimate(gap, None), probability, None, paired)
    if np.ptp(gaps) <= 1e-12 * abs(gap):
        # Without any spread t is undefined, and two equal gaps prove little: count arrangements.
        arrangements = 2 ** len(a) if paired else math.comb(len(a) + len(b), len(a))
        return Contrast(Estimate(gap, 0.0), probability, 2 / arrangements if gap else 1.0, paired)
    samples = [gaps] if paired else [a, b]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    freedom = variances.sum() ** 2 / np.sum(variances**2 / [len(each) - 1 for each in samples])
    error = math.sqrt(variances.sum())
    p_value = float(2 * stats.t.sf(abs(gap) / error, freedom))
    return Contrast(Estimate(gap, float(_quantile(freedom) * error)), probability, p_value, paired)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjusts a family of tests so that the chance of any false finding stays within the level."""
    tests = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    largest = 0.0
    for rank, (p_value, index) in enumerate(tests):
        adjusted[index] = largest = min(1.0, max(largest, (len(tests) - rank) * p_value))
    return adjusted


def is_clear(p_value: float | None) -> bool:
    return p_value is not None and p_value < 1 - LEVEL


def _quantile(freedom: np.ndarray) -> np.ndarray:
    return stats.t.ppf((1 + LEVEL) / 2, freedom)
