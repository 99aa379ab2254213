"""Adds trees to a model where a batch of rows shows that they predict better than it does.

A model keeps no rows, so its old trees stay, and new ones are grown on its errors in the batch.
First come trees for all arms, and then each arm's own.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rl_train.bandit_model import solving
from rl_train.bandit_model.experience import Experience, weighted_share
from rl_train.bandit_model.forest import ALL_ARMS, MAX_TREES_EACH, TREES, Forest
from rl_train.bandit_model.ridge import Settings
from rl_train.errors import warn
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
_LARGE_GAIN = 0.1  # To miss one would cost more than to be fooled.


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
        return self.errors > (_TO_ADD if self.gain > _LARGE_GAIN else _TO_CHOOSE)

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
    forest = forest.scaled(left := settings.decay**count)
    if len(rows) < MIN_ROWS:
        return forest, Trial(obstacle=f"trees need at least {MIN_ROWS} rows")
    if not is_asked and rows.arm_features is not None and rows.num_arms > MAX_ARMS:
        return forest, Trial(obstacle=f"trees are slow among over {MAX_ARMS:,} arms")
    inputs, fading = tree_inputs(settings, rows), settings.decay ** (count - 1 - places)
    is_held_out = _held_out(rows.features)
    rest = replace(rows, rewards=rows.rewards - forest.played(inputs, rows.arms))
    regression = copy.deepcopy(experience).faded(left)
    errors = _errors(regression, settings, rest, inputs, fading, is_held_out)
    effects = _position_effects(errors, rows.positions)
    errors, rewards = errors - effects, rows.rewards - effects
    # A line may be far out for a row whose features are, and such rows would drown the others.
    reach = max(np.ptp(rewards), np.quantile(np.abs(errors), 0.99))
    errors = errors.clip(-reach, reach)
    if not (unit := errors.std()) > 1e-6 * rewards.std() > 0:
        return forest, Trial(obstacle="nothing is left for new trees to explain")

    whole = Problem(ALL_ARMS, inputs, errors / unit, fading * _weights(rows), is_held_out)
    try:
        rounds, trial = _Contest(whole, rewards / unit, rows.arms, ALL_ARMS in forest.arms).run()
    except NoLightGBM as error:
        if is_asked:
            raise
        warn(str(error))
        return forest, Trial(obstacle="LightGBM cannot be loaded")
    if not rounds or not (is_asked or trial.is_clear):
        return forest, trial

    new = np.bincount(rows.arms, fading, rows.num_arms) * (count - places[0]) / len(rows)
    says = _says(new, experience.plain.arm_weights * left, rewards, rewards - errors)
    for arm, number in rounds.items():
        trees = (whole if arm == ALL_ARMS else whole.of(arm, rows.arms == arm)).trees(number)
        if arm == ALL_ARMS:
            whole = replace(whole, targets=whole.targets - trees.played(inputs, rows.arms))
        forest += trees.scaled(unit * says[arm])
    forest, some = forest.pruned(), slice(None, None, len(rows) // 2_000 + 1)
    spread = forest.played(inputs[some], rows.arms[some]).std()
    return replace(forest, spread=np.maximum(spread, forest.spread)), replace(trial, added=True)


@dataclass
class _Contest:
    """Of the model with and without new trees, on the held-out rows."""

    whole: Problem
    rewards: np.ndarray
    arms: np.ndarray
    has_common: bool
    """Whether the model already has trees for all arms."""

    def run(self) -> tuple[dict[int, int], Trial]:
        """How many trees each arm should get, after `ALL_ARMS`, and what they would gain."""
        played = np.flatnonzero(np.bincount(self.arms) >= _MIN_ARM_ROWS).tolist()
        left, common = self._stage(self.whole, {ALL_ARMS: slice(None)})
        left, own = self._stage(left, {arm: np.flatnonzero(self.arms == arm) for arm in played})
        return common | own, self._compared(self.whole, left)

    def _stage(
        self, before: Problem, groups: Mapping[int, np.ndarray | slice]
    ) -> tuple[Problem, dict[int, int]]:
        runs = {arm: before.of(arm, rows).trial() for arm, rows in groups.items()}
        # All are judged after as many rounds, since among many arms some would be lucky with any.
        curves = (np.pad(run.errors, (0, MAX_TREES_EACH), "edge") for run in runs.values())
        rounds = int(np.argmin(sum(curve[: MAX_TREES_EACH + 1] for curve in curves)))
        after = replace(before, targets=before.targets.copy())
        for arm, run in runs.items() if rounds else ():
            after.targets[groups[arm]] -= run.predict(before.inputs[groups[arm]], rounds)
        if self._compared(before, after).errors < _TO_ADD:
            return before, {}
        return after, {arm: n for arm, run in runs.items() if (n := int(np.argmin(run.errors)))}

    def _compared(self, before: Problem, after: Problem) -> Trial:
        held = self.whole.is_held_out
        rewards, weights = self.rewards[held], self.whole.weights[held] + 1e-300
        errors = before.targets[held], after.targets[held]
        calibrated = (_calibrated_errors(rewards - each, rewards, weights) for each in errors)
        trial = _trial(weights, *calibrated)
        # Trees for all arms spread one arm's pattern over the others. Calibration hides most of
        # that harm, and with it the gain of the trees that would undo it.
        if trial.errors < _TO_ADD and (self.has_common or before is not self.whole):
            return plain if (plain := _trial(weights, *errors)).errors > _TO_CHOOSE else trial
        return trial


def _trial(weights: np.ndarray, *before_and_after: np.ndarray) -> Trial:
    first, second = (weights * each**2 for each in before_and_after)
    if not first.sum() > 1e-9 * weights.sum() or not (gains := first - second).any():
        return Trial(len(weights))
    errors = gains.mean() / (gains.std() + 1e-300) * math.sqrt(len(gains))
    return Trial(len(gains), float(gains.sum() / first.sum()), float(errors))


def _calibrated_errors(
    expected: np.ndarray, rewards: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Those of the best rising function of `expected`.

    Such a function picks the same arms. So trees get no credit for learning just that a chance
    levels off towards 0 and 1, which would only add noise to the choice.
    """
    from scipy.optimize import isotonic_regression

    groups = np.unique(expected.round(9), return_inverse=True)[1]
    totals = np.bincount(groups, weights)
    means = np.bincount(groups, weights * rewards) / totals
    return rewards - isotonic_regression(means, weights=totals).x[groups]


def _says(
    new: np.ndarray, earlier: np.ndarray, rewards: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """How much of its new trees each arm takes, and last `ALL_ARMS`, from the rows behind them.

    A batch that contradicts the model counts for its share of all rows, so one odd night turns
    nothing round. One that bears it out counts for more, since what the earlier rows were too few
    to show is most likely true of them as well.
    """
    shares = np.append(new / (new + earlier + 1e-300), new.sum() / (new + earlier).sum())
    (variance, covariance), _ = np.cov(expected, rewards)
    agreement = np.clip(covariance / (variance + 1e-300), 0, 1)
    return shares + agreement * (np.sqrt(shares) - shares)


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
    return rows.rewards - experience.origin - expected


def _position_effects(errors: np.ndarray, positions: np.ndarray | None) -> np.ndarray | float:
    """The regression predicts for the first position, and trees are to do the same."""
    if positions is None:
        return 0.0
    positions = np.unique(positions, return_inverse=True)[1]
    return (np.bincount(positions, errors) / np.bincount(positions))[positions]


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
