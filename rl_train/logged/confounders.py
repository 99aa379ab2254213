"""The inputs of the propensity and reward models, for a log that has no propensities.

The doubly robust estimate is biased by the product of those two models' errors. A logger that
favours an arm in a band of ages, where people also click more, fools two linear models at once. So
the log is searched for whatever a linear model of the arm or of the reward misses, and both models
get all that is found (double selection: Belloni, Chernozhukov and Hansen, 2014). Only what stands
out from noise is kept, so a plain log loses no precision.

Regions follow a smooth curve only roughly. What they leave is removed by comparing each row with
its nearest neighbours in the inputs that the logger was found to use.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import spatial, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

from rl_train.logged.rows import Rows
from rl_train.logged.scores import confounding
from rl_train.runtime import memory

_SEARCH_ROWS = 50_000
_ROUNDS = 4
_MAX_LEAVES, _MIN_LEAF = 48, 20
_MAX_TERMS = 120  # No round starts with more than these found, for the arm or for the reward.
_PRODUCTS_A_ROUND = 6
_MAX_FACTORS, _MAX_FACTORS_OF_TRIPLES = 400, 16
_MAX_OUTPUTS = 32
_LEVEL = 0.05
_REGION_SCALE = 3.0  # A region has passed a test already, so a penalty should shrink it less.
_NEIGHBOURS, _MAX_COORDINATES = 16, 5


@dataclass(frozen=True)
class Confounders:
    features: np.ndarray
    """The features, the time and the arms on offer, then products and regions of those."""
    coordinates: np.ndarray
    """[rows, any], in which near rows are alike to the logger. No columns if it is linear."""

    def local_means(self, values: np.ndarray) -> np.ndarray:
        """For each row, the mean over its nearest other rows; zeros if the logger is linear."""
        means = np.zeros(len(values))
        if self.coordinates.shape[1]:
            tree = spatial.KDTree(self.coordinates)
            for start in range(0, len(values), _SEARCH_ROWS):
                chunk = slice(start, start + _SEARCH_ROWS)
                nearest = tree.query(self.coordinates[chunk], _NEIGHBOURS + 1, eps=0.5)[1]
                means[chunk] = values[nearest[:, 1:]].mean(axis=1)
        return means


@dataclass(frozen=True)
class _Term:
    columns: Callable[[np.ndarray], np.ndarray]
    """From inputs [rows, width] to new columns [rows, any]."""
    gains: np.ndarray
    """[width]: the sum of squares that it explains, shared among the inputs that it reads."""


def find(rows: Rows, random: np.random.Generator) -> Confounders:
    allowed = rows.allowed
    varying = allowed[:, allowed.any(axis=0) & ~allowed.all(axis=0)]
    columns = [rows.features, _REGION_SCALE * varying, *confounding(rows)]
    if order_is_time(rows):
        columns.append(np.linspace(-(3**0.5), 3**0.5, len(rows))[:, None])
    inputs = np.hstack(columns)
    if not inputs.shape[1]:
        return Confounders(inputs, inputs)
    sample = random.permutation(len(rows))[:_SEARCH_ROWS]
    seen, arms, rewards = inputs[sample], rows.arms[sample], rows.rewards[sample]
    terms: list[_Term] = []
    if np.ptp(arms):
        terms += _search(seen, lambda design: _arm_residuals(design, arms))
    coordinates = _coordinates(inputs, terms, random)
    if np.ptp(rewards):
        ranks = stats.rankdata(rewards)[:, None]  # A few large rewards then make no region.
        terms += _search(seen, lambda design: _reward_residuals(design, ranks))
    width = inputs.shape[1] + sum(term.columns(seen[:1]).shape[1] for term in terms)
    what = f"Estimating propensities for {len(rows):,} rows from {width:,} terms"
    memory.require(16 * len(rows) * width, what, "Use fewer rows, or give --propensity.")
    return Confounders(_widened(inputs, terms), coordinates)


def order_is_time(rows: Rows) -> bool:
    """False for a log that was sorted by reward or by arm, where a row's place gives those away."""
    steps = np.diff(rows.rewards)
    if min((steps > 0).sum(), (steps < 0).sum()) <= rows.num_arms:
        return False
    if not grouped_by_arm(rows):
        return True
    # Arms that were played one after another look the same, but there rewards may show a trend.
    places, ranks = np.arange(len(rows), dtype=float), stats.rankdata(rows.rewards)
    for values in (places, ranks):
        values -= (np.bincount(rows.arms, values) / np.bincount(rows.arms).clip(1))[rows.arms]
    return bool((places @ ranks) ** 2 > 9 * np.sum((places * ranks) ** 2))


def grouped_by_arm(rows: Rows) -> bool:
    return 0 < int(np.count_nonzero(np.diff(rows.arms))) < len(np.unique(rows.arms))


def logistic(features: np.ndarray, arms: np.ndarray, strength: float) -> LogisticRegression:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return LogisticRegression(C=strength, tol=5e-4).fit(features, arms)


def _arm_residuals(design: np.ndarray, arms: np.ndarray) -> np.ndarray:
    model = logistic(design, arms, 1.0)
    residuals = (arms[:, None] == model.classes_) - model.predict_proba(design)
    if (count := residuals.shape[1]) > _MAX_OUTPUTS:  # A tree's cost grows with its outputs.
        return residuals @ np.random.default_rng(0).normal(size=(count, _MAX_OUTPUTS))
    return residuals[:, :1] if count == 2 else residuals


def _reward_residuals(design: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    return rewards - Ridge().fit(design, rewards).predict(design).reshape(rewards.shape)


def _widened(inputs: np.ndarray, terms: list[_Term]) -> np.ndarray:
    return np.hstack([inputs, *(term.columns(inputs) for term in terms)])


def _coordinates(inputs: np.ndarray, terms: list[_Term], random: np.random.Generator) -> np.ndarray:
    gains = sum((term.gains for term in terms), np.zeros(inputs.shape[1]))
    used = np.argsort(-gains)[:_MAX_COORDINATES]
    used = used[gains[used] > 0.02 * gains.max()]
    scaled = inputs[:, used] / inputs[:, used].std(axis=0) * np.sqrt(gains[used] / gains.sum())
    # Without the jitter, equal rows would all have the same few neighbours.
    return scaled + random.normal(0, 1e-4, scaled.shape)


def _search(inputs: np.ndarray, residuals_of: Callable[[np.ndarray], np.ndarray]) -> list[_Term]:
    """Each round adds what explains the residuals [rows, outputs] that the rounds before left."""
    terms: list[_Term] = []
    for _ in range(_ROUNDS):
        design = _widened(inputs, terms)
        if design.shape[1] - inputs.shape[1] > _MAX_TERMS:
            break
        residuals = residuals_of(design)
        products = _products(inputs, residuals)
        if not (found := products + _regions(inputs, products, residuals)):
            break
        terms += found
    return terms


def _products(inputs: np.ndarray, residuals: np.ndarray) -> list[_Term]:
    """Interactions in which no factor matters alone, so that a tree would not find them."""
    centres, spreads = inputs.mean(axis=0), inputs.std(axis=0)
    places = np.flatnonzero(spreads > 1e-9)[:_MAX_FACTORS]
    # A number's distance from its mean is a factor too, which stands for a band.
    numbers = [place for place in places if len(np.unique(inputs[:500, place])) > 2]
    bands = np.arange(len(places) + len(numbers)) >= len(places)
    places = np.concatenate([places, np.array(numbers, np.intp)])

    def factors(values: np.ndarray, which: np.ndarray) -> np.ndarray:
        own = places[which]
        scores = ((values[:, own] - centres[own]) / spreads[own]).clip(-3, 3)
        return np.where(bands[which], 2 * (np.abs(scores) - 0.8), scores)

    if not (count := min(len(places), _MAX_FACTORS)):
        return []
    table = factors(inputs, np.arange(count))
    scores = _pair_scores(table, residuals)
    if scores.max() <= (threshold := _threshold(scores.size / 2, residuals)):
        few = table[:, :_MAX_FACTORS_OF_TRIPLES]
        scores = np.array([_pair_scores(few, residuals * each[:, None]) for each in few.T])
        scores *= np.tri(len(scores)).T[:, :, None]  # each triple in one order only
        threshold = _threshold(scores.size, residuals)
    best = np.argsort(-scores, axis=None)[:_PRODUCTS_A_ROUND]
    best = best[scores.flat[best] > threshold]

    def product(index: int) -> _Term:
        which = np.array(np.unravel_index(index, scores.shape))
        gain = scores.flat[index] * np.mean(residuals**2) / len(best)  # They overlap.
        gains = np.bincount(places[which], minlength=inputs.shape[1]) * gain / len(which)
        return _Term(lambda values: factors(values, which).prod(axis=1, keepdims=True), gains)

    return list(map(product, best))


def _pair_scores(factors: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """[factors, factors]: the score statistic of each product, χ² if it explains nothing."""
    moments = sum(((factors.T * each) @ factors) ** 2 for each in residuals.T)
    noise = (factors.T**2 * np.mean(residuals**2, axis=1)) @ factors**2
    return np.triu(moments / np.maximum(noise, 1e-300))


def _regions(inputs: np.ndarray, products: list[_Term], residuals: np.ndarray) -> list[_Term]:
    """The leaves of a regression tree, pruned to the splits that noise would not make."""
    table, outputs = _widened(inputs, products), residuals.shape[1]
    # Where a few rows hold all the variance, as rare clicks do, a leaf needs room for several.
    squares = np.sum(residuals**2, axis=1)
    if not squares.any():
        return []
    kurtosis = np.mean((squares / squares.mean()) ** 2)
    threshold = _threshold(20 * table.shape[1], residuals)
    gain = threshold / outputs * float(residuals.var(axis=0).mean()) / len(inputs)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=_MAX_LEAVES,
        min_samples_leaf=max(_MIN_LEAF, round(3 * kurtosis)),
        min_impurity_decrease=gain / 4,  # A weak split may open the way to a strong one.
        ccp_alpha=gain,
        random_state=0,
    ).fit(table, residuals)
    leaves = np.unique(tree.apply(table))
    if len(leaves) == 1:
        return []
    explained = np.sum(tree.predict(table) ** 2)
    shares = np.vstack([np.eye(inputs.shape[1]), *(p.gains / p.gains.sum() for p in products)])

    def columns(values: np.ndarray) -> np.ndarray:
        return _REGION_SCALE * (tree.apply(_widened(values, products))[:, None] == leaves)

    return [_Term(columns, explained * tree.feature_importances_ @ shares)]


def _threshold(tries: float, residuals: np.ndarray) -> float:
    """What the best of so many sums of squared scores seldom reaches by luck."""
    return float(stats.chi2.isf(_LEVEL / tries, residuals.shape[1]))
