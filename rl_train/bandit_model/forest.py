"""Boosted trees that bend a linear model: expected reward = regression + the sum of the trees.

The regression's sums are of the rewards less the trees. So it still learns from every row, however
small the batch, and says how well each arm is known. LightGBM grows the trees, in `logged`. Here
they are plain arrays, so that a server needs no library that has threads of its own.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rl_train.bandit_model.policy import RewardModel

TREES = "Trees"
"""The agent's name. It explores as LinUCB does."""
DEPTH = 6
LEAVES = 2**DEPTH
ALL_ARMS = -1
MAX_TREES, MAX_TREES_EACH = 4_000, 200
"""In all; and for one arm, or for all arms together."""

_CHUNK_CELLS = 2**15  # A walk is fastest when it stays in the processor's cache.
_BY_TREE = ("features", "thresholds", "values", "arms", "variances")


@dataclass(frozen=True)
class Forest:
    """Complete binary trees, in which node n has the children 2n + 1 and 2n + 2.

    A tree reads the regression's inputs, followed by the arm's if arms have features.
    """

    features: np.ndarray = field(default_factory=lambda: np.zeros((0, LEAVES - 1), np.int32))
    thresholds: np.ndarray = field(default_factory=lambda: np.zeros((0, LEAVES - 1)))
    """A row goes to the second child if its feature is above this."""
    values: np.ndarray = field(default_factory=lambda: np.zeros((0, LEAVES)))
    arms: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    """[trees]: the arm that each is for, or `ALL_ARMS`."""
    variances: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """[trees]: of each one's values, over the rows that it was grown on."""
    spread: np.ndarray = field(default_factory=lambda: np.zeros(()))
    """[]: the standard deviation of their sum, over the rows that last added any."""

    def __len__(self) -> int:
        return len(self.arms)

    def __add__(self, other: "Forest") -> "Forest":
        both = {n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in _BY_TREE}
        return replace(self, **both)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in (*_BY_TREE, "spread")}

    def fits(self, num_arms: int, width: int) -> bool:
        """Whether the arrays have the shapes and the indexes for these numbers."""
        count = self.arms.size
        shapes = [(count, LEAVES - 1)] * 2 + [(count, LEAVES), (count,), (count,), ()]
        return [array.shape for array in self.arrays.values()] == shapes and all(
            array.dtype.kind == "i" and ((low <= array) & (array < high)).all()
            for array, low, high in ((self.features, 0, width), (self.arms, ALL_ARMS, num_arms))
        )

    def scaled(self, factor: float) -> "Forest":
        values, variances = self.values * factor, self.variances * factor**2
        return replace(self, values=values, variances=variances, spread=self.spread * factor)

    def moved(self, places: np.ndarray) -> "Forest":
        """For wider inputs, in which the old ones are at `places`."""
        return replace(self, features=places[self.features].astype(np.int32))

    def pruned(self) -> "Forest":
        """Within the limits, without the trees that change predictions least."""
        order = np.argsort(-self.variances, kind="stable")
        ranks = np.empty(len(self), int)
        for arm in np.unique(self.arms):
            own = order[self.arms[order] == arm]
            ranks[own] = np.arange(len(own))
        kept = np.sort(order[ranks[order] < MAX_TREES_EACH][:MAX_TREES])
        return replace(self, **{name: getattr(self, name)[kept] for name in _BY_TREE})

    def played(self, inputs: np.ndarray, arms: np.ndarray) -> np.ndarray:
        """[rows]: the sum of the trees for each row's arm."""
        sums = np.zeros(len(arms))
        for arm in np.unique(self.arms):
            rows = np.flatnonzero((arms == arm) | (arm == ALL_ARMS))
            trees = np.flatnonzero(self.arms == arm)
            for start in range(0, len(rows), size := _CHUNK_CELLS // len(trees) + 1):
                some = rows[start : start + size]
                starts = inputs.shape[1] * np.arange(len(some))[:, None]
                sums[some] += self.walk(inputs[some], starts, trees).sum(axis=1)
        return sums

    def walk(self, inputs: np.ndarray, starts: np.ndarray | None, trees: np.ndarray) -> np.ndarray:
        """The value of each of `trees`, for the row that begins at `starts` in the flat inputs."""
        nodes = trees
        for features, thresholds in self._levels:
            places = features.take(nodes) if starts is None else features.take(nodes) + starts
            nodes = nodes + nodes + (inputs.take(places) > thresholds.take(nodes))
        return self.values.take(nodes)

    @cached_property
    def _levels(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """All trees' nodes of each depth in a row, so that node n has the children 2n, 2n + 1."""
        spans = (slice(2**depth - 1, 2 ** (depth + 1) - 1) for depth in range(DEPTH))
        features = self.features.astype(np.intp)
        return [(features[:, span].ravel(), self.thresholds[:, span].ravel()) for span in spans]


class TreeRewards(RewardModel):
    def __init__(
        self, linear: RewardModel, forest: Forest, arms: np.ndarray, arm_inputs: np.ndarray | None
    ) -> None:
        """`arms` are those that `linear` chooses from, and `arm_inputs` are theirs."""
        self._linear, self._forest, self._arm_inputs = linear, forest, arm_inputs
        # What trees explain for the arms that have them is still noise for an arm that has none.
        self.noise = math.hypot(linear.noise, forest.spread)
        self.errors = linear.errors * (self.noise / linear.noise)
        self.caution, self.rows, self.alphas = linear.caution, linear.rows, linear.alphas

        self._common = np.flatnonzero(forest.arms == ALL_ARMS)
        places = np.full(max(arms.max(), forest.arms.max()) + 2, -1)
        places[arms] = np.arange(len(arms))
        own = np.flatnonzero(places[forest.arms] >= 0)
        self._own = own[np.argsort(places[forest.arms[own]], kind="stable")]
        self._places = places[forest.arms[self._own]]
        self._owners, self._firsts = np.unique(self._places, return_index=True)
        cells = len(self._own) + len(self._common) * (1 if arm_inputs is None else len(arms))
        self._chunk = _CHUNK_CELLS // (cells + 1) + 1

    def flattery(self, inputs: np.ndarray) -> float | np.ndarray:
        return self._linear.flattery(inputs)

    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means, widths = self._linear.predict(inputs)
        if inputs.ndim == 1:
            self._add_trees(inputs, means)
        else:
            for start in range(0, len(inputs), self._chunk):
                rows = slice(start, start + self._chunk)
                self._add_trees(inputs[rows], means[rows])
        return means, widths

    def _add_trees(self, inputs: np.ndarray, means: np.ndarray) -> None:
        rows, walk = inputs.shape[:-1], self._forest.walk
        if self._arm_inputs is None:
            starts = own = np.arange(0, inputs.size, inputs.shape[-1])[:, None] if rows else None
        else:
            context, width = inputs.shape[-1], inputs.shape[-1] + self._arm_inputs.shape[1]
            pairs = np.empty((*means.shape, width))
            pairs[..., :context], pairs[..., context:] = inputs[..., None, :], self._arm_inputs
            inputs, starts = pairs, np.arange(0, pairs.size, width).reshape(*means.shape, 1)
            own = starts[..., self._places, 0]
        if len(self._common):
            means += walk(inputs, starts, self._common).sum(axis=-1).reshape(*rows, -1)
        if len(self._own):
            values = walk(inputs, own, self._own)
            means[..., self._owners] += np.add.reduceat(values, self._firsts, axis=-1)
