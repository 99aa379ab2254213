"""What the regression that all arms share keeps of its rows.

A row's inputs are φ = u ⊗ v: every product of the context's u and the arm's v, which both end in 1.
Each arm also has an indicator. Those never become columns, since their block of the Gram matrix is
diagonal, and an arm's row of the block beside it is (Σ u) ⊗ v.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rl_train.bandit_model import positions as by_position
from rl_train.bandit_model.positions import padded, spread

_CHUNK_CELLS = 2**21
_BY_ARM = ("arm_targets", "arm_squares", "arm_contexts")
_WEIGHTED = ("gram", "moment", "squares", "replaced_inputs", *_BY_ARM)


@dataclass
class SharedSums:
    """Rows are weighted in all but `counts`. The targets t are those of `positions.targets`."""

    gram: np.ndarray
    """Σ φ φᵀ [inputs, inputs]"""
    moment: np.ndarray
    """Σ φ tᵀ [inputs, targets]"""
    squares: np.ndarray
    """Σ t tᵀ [targets, targets]"""
    origin: np.ndarray
    """[], taken from each reward, so that a large offset does not drown their variance."""
    counts: np.ndarray
    """[arms]"""
    arm_inputs: np.ndarray
    """v [arms, arm]"""
    arm_targets: np.ndarray
    """Σ t [arms, targets]"""
    arm_squares: np.ndarray
    """Σ t² of the reward [arms]"""
    arm_contexts: np.ndarray
    """Σ u [arms, context], since the arm got the features that it has now."""
    replaced: np.ndarray
    """The arms that had rows under other features, in rising order."""
    replaced_inputs: np.ndarray
    """Σ φ [replaced, inputs] over those rows."""
    priors: np.ndarray
    """The prior weights that were chosen for just these rows; empty until then."""

    @classmethod
    def zeros(cls, arm_features: np.ndarray, context: int, origin: float = 0.0) -> "SharedSums":
        """`context` is the length of u."""
        num_arms, arm = len(arm_features), arm_features.shape[1] + 1
        width = context * arm
        return cls(
            np.zeros((width, width)),
            np.zeros((width, 1)),
            np.zeros((1, 1)),
            np.array(origin, float),
            np.zeros(num_arms, np.int64),
            np.concatenate([arm_features, np.ones((num_arms, 1))], axis=1),
            np.zeros((num_arms, 1)),
            np.zeros(num_arms),
            np.zeros((num_arms, context)),
            np.zeros(0, np.int64),
            np.zeros((0, width)),
            np.zeros(0),
        )

    @property
    def weight(self) -> float:
        return float(self.gram[-1, -1])

    @property
    def arm_weights(self) -> np.ndarray:
        weights = self.arm_contexts[:, -1].copy()
        weights[self.replaced] += self.replaced_inputs[:, -1]
        return weights

    @property
    def num_parameters(self) -> int:
        return len(self.gram) + int(np.count_nonzero(self.counts))

    def by_regression(self, by_arm: np.ndarray) -> np.ndarray:
        return by_arm.sum(keepdims=True)

    def fits(self, num_arms: int, context: int) -> bool:
        """Whether the arrays have the shapes for these numbers, and for each other."""
        arm, targets, replaced = self.arm_inputs.shape[-1], len(self.squares), len(self.replaced)
        width = context * arm
        return [array.shape for array in vars(self).values()][:-1] == [
            *((width, width), (width, targets), (targets, targets), ()),
            *((num_arms,), (num_arms, arm), (num_arms, targets), (num_arms,)),
            *((num_arms, context), (replaced,), (replaced, width)),
        ]

    def fingerprint(self) -> Iterator[np.ndarray]:
        """Arrays that change with every row learnt, and with no change of arms or features."""
        played = self.counts > 0
        yield from (self.origin, self.squares, self.counts[played], self.arm_targets[played])

    def __add__(self, other: "SharedSums") -> "SharedSums":
        """For sums from one origin."""
        for sums in (self, other):
            sums._make_room(max(len(self.squares), len(other.squares)))
            sums._count_as_replaced(np.union1d(self.replaced, other.replaced))
        added = {n: getattr(self, n) + getattr(other, n) for n in (*_WEIGHTED, "counts")}
        return replace(self, **added, priors=np.zeros(0))

    def scaled(self, factor: float | np.ndarray) -> "SharedSums":
        """As if every row had so many times its weight."""
        arrays = {name: getattr(self, name) * factor for name in _WEIGHTED}
        return replace(self, **arrays, priors=np.zeros(0))

    def add(
        self,
        contexts: np.ndarray,
        arms: np.ndarray,
        rewards: np.ndarray,
        weights: np.ndarray,
        positions: np.ndarray | None = None,
        shown: np.ndarray | None = None,
    ) -> None:
        """`contexts` is each row's u. `shown` has its arm's features then, or NaN for today's."""
        self.priors = np.zeros(0)
        targets = by_position.targets(rewards - self.origin, positions, len(self.squares))
        self._make_room(targets.shape[1])
        self.squares += (targets.T * weights) @ targets
        self.arm_squares += np.bincount(arms, weights * targets[:, 0] ** 2, len(self.counts))

        # Rows that share an arm and v are summed first, and only their sum is multiplied out.
        groups = arms
        if shown is not None:
            shown = np.where(np.isnan(shown), self.arm_inputs[arms, :-1], shown)
            groups = np.unique(np.column_stack([arms, shown]), axis=0, return_inverse=True)[1]
        order = groups.argsort(kind="stable")
        _, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
        played = arms[order[starts]]
        arm_inputs = self.arm_inputs[played]
        if shown is not None:
            arm_inputs[:, :-1] = shown[order[starts]]
        is_earlier = (arm_inputs != self.arm_inputs[played]).any(axis=1)
        self._count_as_replaced(played[is_earlier])
        both = np.concatenate([contexts, targets], axis=1)[order]
        weighted = (contexts * weights[:, None])[order]
        spans = list(map(slice, starts.tolist(), (starts + counts).tolist()))
        context, arm = contexts.shape[1], self.arm_inputs.shape[1]
        gram = self.gram.reshape(context, arm, context, arm)
        size = max(8, _CHUNK_CELLS // (len(self.gram) * both.shape[1]))
        for first in range(0, len(played), size):
            part = slice(first, first + size)
            chunk, inputs, earlier = played[part], arm_inputs[part], is_earlier[part]
            own = np.array([weighted[rows].T @ both[rows] for rows in spans[part]])
            left = own[:, :, None, :context] * inputs[:, None, :, None]
            gram += np.tensordot(left, inputs, (0, 0))
            moment = np.tensordot(inputs, own[:, :, context:], (0, 0))
            self.moment += moment.swapaxes(0, 1).reshape(self.moment.shape)
            np.add.at(self.arm_targets, chunk, own[:, -1, context:])
            self.arm_contexts[chunk[~earlier]] += own[~earlier, -1, :context]
            products = own[earlier, -1, :context, None] * inputs[earlier, None]
            places = self.replaced.searchsorted(chunk[earlier])
            np.add.at(self.replaced_inputs, places, products.reshape(-1, len(self.gram)))
        self.counts += np.bincount(arms, minlength=len(self.counts))

    def input_sums(self, arms: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Σ φ of each of `arms`, a part of that list at a time."""
        size = max(256, _CHUNK_CELLS // len(self.gram))
        for first in range(0, len(arms), size):
            chunk = arms[part := slice(first, first + size)]
            sums = self.arm_contexts[chunk, :, None] * self.arm_inputs[chunk, None, :]
            sums = sums.reshape(len(chunk), -1)
            earlier = np.isin(chunk, self.replaced)
            sums[earlier] += self.replaced_inputs[self.replaced.searchsorted(chunk[earlier])]
            yield part, sums

    def set_features(self, arms: np.ndarray, features: np.ndarray) -> None:
        """For the rows to come. Those so far keep the features that they were learnt with."""
        changed = (self.arm_inputs[arms, :-1] != features).any(axis=1)
        if (played := changed & (self.arm_contexts[arms, -1] > 0)).any():
            self._set_aside(arms[played])
        self.arm_inputs[arms, :-1] = features

    def _set_aside(self, arms: np.ndarray) -> None:
        self._count_as_replaced(arms)
        for part, sums in self.input_sums(arms):
            self.replaced_inputs[self.replaced.searchsorted(arms[part])] = sums
        self.arm_contexts[arms] = 0

    def _count_as_replaced(self, arms: np.ndarray) -> None:
        if len(replaced := np.union1d(self.replaced, arms)) > len(self.replaced):
            inputs = np.zeros((len(replaced), len(self.gram)))
            inputs[replaced.searchsorted(self.replaced)] = self.replaced_inputs
            self.replaced, self.replaced_inputs = replaced, inputs

    def add_arms(self, count: int) -> None:
        for name in ("counts", "arm_inputs", *_BY_ARM):
            array = getattr(self, name)
            setattr(self, name, padded(array, len(array) + count, *array.shape[1:]))
        self.arm_inputs[:, -1] = 1

    def widen(self, places: np.ndarray, context: int) -> None:
        """Makes u `context` long, with its old entries at `places`. The others were always 0."""
        arm = self.arm_inputs.shape[1]
        self._spread(arm * places[:, None] + np.arange(arm), context * arm)
        self.arm_contexts = spread(self.arm_contexts, places, context, 1)

    def widen_arms(self, places: np.ndarray, arm: int) -> None:
        """The same for v."""
        context = self.arm_contexts.shape[1]
        self._spread(arm * np.arange(context)[:, None] + places, context * arm)
        self.arm_inputs = spread(self.arm_inputs, places, arm, 1)

    def _spread(self, places: np.ndarray, width: int) -> None:
        self.gram = spread(spread(self.gram, places := places.ravel(), width), places, width, 1)
        self.moment = spread(self.moment, places, width)
        self.replaced_inputs = spread(self.replaced_inputs, places, width, 1)

    def _make_room(self, num_targets: int) -> None:
        if num_targets > len(self.squares):
            self.moment = padded(self.moment, len(self.moment), num_targets)
            self.squares = padded(self.squares, num_targets, num_targets)
            self.arm_targets = padded(self.arm_targets, len(self.counts), num_targets)
