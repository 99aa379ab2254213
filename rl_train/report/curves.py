"""An entry's mean curve across seeds."""

from dataclasses import dataclass

import numpy as np

from rl_train.report import estimates
from rl_train.report.results import REGRET, Metric, Run, State

_MOST_POINTS = 400  # More would only make the SVG files larger.


@dataclass
class Curve:
    steps: np.ndarray
    seconds: np.ndarray
    """The seeds' median wall time at each step. A worker's first seed pays for compilation, so a
    mean of the values at one moment would mix runs that are far apart."""
    means: np.ndarray
    margins: np.ndarray
    seeds: np.ndarray
    """How many seeds each point rests on."""
    lows: np.ndarray
    highs: np.ndarray
    """The band: the 95% interval, or the two values where there are only two seeds. Their interval
    is 13 times as wide, and axes that held it would flatten every mean."""


def mean_curve(runs: list[Run], metric: Metric) -> Curve | None:
    """Each point uses the seeds that have reached its step. Failed runs take no part."""
    tracks = []
    for run in runs:
        rows = [row for row in run.rows if row.get(metric.key) is not None]
        if rows and run.state != State.FAILED:
            origin = [(0, 0, 0)] if metric == REGRET else []
            points = [(row["step"], row["wall_time"], row[metric.key]) for row in rows]
            tracks.append(np.array(origin + points, float).T)
    if not tracks:
        return None
    steps = np.unique(np.concatenate([track[0] for track in tracks]))
    if len(steps) > _MOST_POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, _MOST_POINTS).round().astype(int)]
    seconds, values = (
        np.array([np.interp(steps, track[0], track[part], np.nan, np.nan) for track in tracks])
        for part in (1, 2)
    )
    # The median can fall where a slow seed ends, and time must not run backwards.
    times = np.maximum.accumulate(np.nanmedian(seconds, axis=0))
    counts = np.sum(~np.isnan(values), axis=0)
    means, margins = estimates.means_and_margins(values)
    reach = np.where(counts > 2, margins, np.nanmax(values, axis=0) - means)
    lows = means - reach
    if metric == REGRET:  # It is never negative.
        lows = np.maximum(lows, np.minimum(means, 0))
    return Curve(steps, times, means, margins, counts, lows, means + reach)
