"""Adds trees to a model where a batch of rows shows that they predict better than it does.

A model keeps no rows, so its old trees stay, and new ones are grown on its errors in the batch.
First come trees for all arms, and then each arm's own.
"""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from rl_train.errors import warn
from rl_train.linear_model import solving
from rl_train.linear_model.experience import Experience, weighted_share
from rl_train.linear_model.forest import ALL_ARMS, MAX_TREES_EACH, TREES, Forest
from rl_train.linear_model.ridge import Settings
from rl_train.logged.boosting import NoLightGBM, Problem
from rl_train.logged.rows import Rows

MIN_ROWS = 400
MAX_ROWS, MAX_CELLS = 200_000, 2**23
"""Trees are grown on a sample of no more rows, and no more rows × features."""
MAX_ARMS = 1_000
"""Among more, trees would slow a decision too much to be chosen unasked."""

_MIN_ARM_ROWS = 80
_HELD_OUT = 0.25
_RUNS = 64  # A sample is made of so many runs of rows, so that the rest need not be read.
_HALF_LIVES = 8
_MANY_CONTEXTS = 1_000
_PARAMETERS = 30  # What trees are taken to estimate, in weighing bias against variance.
_TO_ADD, _TO_CHOOSE = 1.5, 3.0  # standard errors of the gain on held-out rows

Groups = dict[int, np.ndarray | slice]
"""The rows of each arm, or of `ALL_ARMS`."""


@dataclass(frozen=True)
class Trial:
    """How new trees did on rows that were held out from them and from the regression."""

    rows: int = 0
    gain: float = 0.0
    """The share of the squared error that they removed."""
    errors: float = 0.0
    """That gain, in standard errors."""
    obstacle: str = ""
    """Why none were tried."""
    added: bool = False

    @property
    def is_clear(self) -> bool:
        return self.errors > _TO_CHOOSE

    def reason(self) -> str:
        if self.obstacle:
            return self.obstacle
        start = f"on {self.rows:,} held-out rows new trees"
        if self.gain <= 0:
            return f"{start} predicted the rewards no better"
        doubt = "" if self.is_clear else ", which could be chance"
        return f"{start} cut the squared error by {100 * self.gain:.3g}%{doubt}"


def sampled(count: int, width: int, half_life: float | None) -> np.ndarray:
    """Which of a batch's rows to grow trees on."""
    first = max(count - math.ceil(_HALF_LIVES * half_life), 0) if half_life else 0
    if count - first <= (size := min(MAX_ROWS, MAX_CELLS // max(width, 1))):
        return np.arange(first, count)
    starts = np.linspace(first, count - size // _RUNS, _RUNS).astype(int)
    return (starts[:, None] + np.arange(size // _RUNS)).ravel()


def tree_inputs(settings: Settings, rows: Rows) -> np.ndarray:
    inputs = settings.inputs(rows.features)
    if rows.arm_features is None:
        return inputs
    own = rows.arm_features[rows.arms]
    if rows.shown is not None:
        own = np.where(np.isnan(rows.shown), own, rows.shown)
    return np.hstack([inputs, own, np.ones((len(rows), 1))])


def unexplained(forest: Forest | None, settings: Settings, rows: Rows) -> np.ndarray:
    """The rewards less the trees, which is what the regression learns."""
    if not forest:
        return rows.rewards
    return rows.rewards - forest.played(tree_inputs(settings, rows), rows.arms)


def grown(
    forest: Forest,
    experience: Experience,
    settings: Settings,
    rows: Rows,
    places: np.ndarray,
    count: int,
    is_asked: bool = True,
) -> tuple[Forest, Trial]:
    """`rows` are those at `places` in a batch of `count`, which `experience` has yet to learn.

    Unless the user has asked for trees, a model gets its first ones only on clear evidence.
    """
    forest = forest.scaled(settings.decay**count)
    if len(rows) < MIN_ROWS:
        return forest, Trial(obstacle=f"trees need at least {MIN_ROWS} rows")
    if not is_asked and rows.arm_features is not None and rows.num_arms > MAX_ARMS:
        return forest, Trial(obstacle=f"trees are slow among over {MAX_ARMS:,} arms")
    inputs, fading = tree_inputs(settings, rows), settings.decay ** (count - 1 - places)
    is_held_out = _held_out(rows.features)
    earlier = experience.plain.arm_weights * settings.decay**count
    rewards = rows.rewards - forest.played(inputs, rows.arms)
    experience = copy.deepcopy(experience).faded(settings.decay**count)
    errors = _errors(
        experience, settings, replace(rows, rewards=rewards), inputs, fading, is_held_out
    )
    # A line may be far out for a row whose features are, and such rows would drown the others.
    reach = max(np.ptp(rows.rewards), np.quantile(np.abs(errors), 0.99))
    errors = errors.clip(-reach, reach)
    if not (unit := errors.std()) > 1e-9 * np.abs(rewards - experience.origin).max():
        return forest, Trial(obstacle="the linear model leaves nothing to explain")

    whole = Problem(ALL_ARMS, inputs, errors / unit, fading * _weights(rows), is_held_out)
    plays = np.bincount(rows.arms, minlength=len(earlier))
    own: Groups = {
        int(a): np.flatnonzero(rows.arms == a) for a in np.flatnonzero(plays >= _MIN_ARM_ROWS)
    }
    stages: list[Groups] = [{ALL_ARMS: slice(None)}, own]
    left, rounds = whole, []
    try:
        for groups in stages:
            left, found = _tried(left, groups)
            rounds.append(found)
    except NoLightGBM as error:
        if is_asked:
            raise
        warn(str(error))
        return forest, Trial(obstacle="LightGBM cannot be loaded")
    trial = _compared(whole, left)
    if not any(rounds) or not (is_asked or trial.is_clear):
        return forest, trial

    # The earlier rows have a say too, or one odd night could turn the model round. It is less than
    # their number, since what they were too few to show is most likely true of them as well.
    new = np.bincount(rows.arms, fading, len(earlier)) * (count - places[0]) / len(rows)
    shares = np.append(new / (new + earlier + 1e-300), new.sum() / (new + earlier).sum())
    for groups, found in zip(stages, rounds, strict=True):
        for arm, number in found.items():
            trees = whole.of(arm, groups[arm]).trees(number)
            if arm == ALL_ARMS:
                whole = replace(whole, targets=whole.targets - trees.played(inputs, rows.arms))
            forest += trees.scaled(unit * math.sqrt(shares[arm]))
    forest, some = forest.pruned(), slice(None, None, len(rows) // 2_000 + 1)
    spread = forest.played(inputs[some], rows.arms[some]).std()
    return replace(forest, spread=np.maximum(spread, forest.spread)), replace(trial, added=True)


def _tried(whole: Problem, groups: Groups) -> tuple[Problem, dict[int, int]]:
    """What trees for these groups leave to explain, and how many each group should have."""
    runs = {arm: whole.of(arm, rows).trial() for arm, rows in groups.items()}
    # They are judged at one number of rounds, since among many arms some would be lucky with any.
    curves = [np.pad(run.errors, (0, MAX_TREES_EACH), "edge") for run in runs.values()]
    rounds = int(np.argmin(sum(curve[: MAX_TREES_EACH + 1] for curve in curves)))
    left = replace(whole, targets=whole.targets.copy())
    for arm, run in runs.items() if rounds else ():
        left.targets[groups[arm]] -= run.predict(whole.inputs[groups[arm]], rounds)
    if _compared(whole, left).errors < _TO_ADD:
        return whole, {}
    return left, {arm: best for arm, run in runs.items() if (best := int(np.argmin(run.errors)))}


def _compared(before: Problem, after: Problem) -> Trial:
    first, second, weights = (
        array[before.is_held_out] for array in (before.targets, after.targets, before.weights)
    )
    if not (gains := weights * (first**2 - second**2)).any():
        return Trial(len(gains))
    errors = gains.mean() / (gains.std() + 1e-300) * math.sqrt(len(gains))
    return Trial(len(gains), gains.sum() / (weights @ first**2 + 1e-300), errors)


def _errors(
    experience: Experience,
    settings: Settings,
    rows: Rows,
    inputs: np.ndarray,
    fading: np.ndarray,
    is_held_out: np.ndarray,
) -> np.ndarray:
    """Each row's, by the regression once it has learnt the rows that are not held out."""
    own, context = rows[~is_held_out], rows.features.shape[1] + settings.intercept
    others = fading[~is_held_out], own.weights, own.positions, own.shown
    experience.add(settings.inputs(own.features), own.arms, own.rewards, *others)
    linear = solving.rewards(TREES, settings, experience.balanced())
    expected = linear.played(inputs[:, :context], rows.arms, inputs[:, context:])
    errors = rows.rewards - experience.origin - expected
    if (positions := rows.positions) is not None:
        positions = np.unique(positions, return_inverse=True)[1]
        errors -= (np.bincount(positions, errors) / np.bincount(positions))[positions]
    return errors


def _held_out(features: np.ndarray) -> np.ndarray:
    """A visitor's rows stay together, or trees would be credited for knowing that visitor."""
    random = np.random.default_rng(0)
    keys = (features * random.normal(size=features.shape[1])).sum(axis=1)
    distinct, groups = np.unique(keys, return_inverse=True)
    if len(distinct) < _MANY_CONTEXTS:  # They are then kinds of visitor, which come again.
        groups = np.arange(len(features))
    return random.random(len(features))[groups] < _HELD_OUT


def _weights(rows: Rows) -> np.ndarray:
    """The inverse propensities, as far as there are rows enough to bear their variance."""
    if rows.weights is None:
        return np.ones(len(rows))
    weights = rows.weights / rows.weights.mean()
    share = weighted_share(weights.var(), _PARAMETERS, len(rows))
    return 1 - share + share * weights
