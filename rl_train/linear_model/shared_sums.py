"""What the regression that all arms share keeps of its rows.

A row's inputs are φ = u ⊗ v: every product of the context's u and the arm's v, which both end in 1.
Each arm also has an indicator. Those never become columns, since their block of the Gram matrix is
diagonal, and an arm's row of the block beside it is (Σ u) ⊗ v.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rl_train.linear_model import positions as by_position
from rl_train.linear_model.positions import padded

_CHUNK_CELLS = 2**21
_FADING = ("gram", "moment", "squares", "arm_targets", "arm_contexts", "replaced_inputs")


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
    arm_contexts: np.ndarray
    """Σ u [arms, context], since the arm got the features that it has now."""
    replaced: np.ndarray
    """The arms that had rows under earlier features, in rising order."""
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
            np.zeros((num_arms, context)),
            np.zeros(0, np.int64),
            np.zeros((0, width)),
            np.zeros(0),
        )

    @property
    def weight(self) -> float:
        return float(self.gram[-1, -1])

    def fits(self, num_arms: int, context: int) -> bool:
        """Whether the arrays have the shapes for these numbers, and for each other."""
        arm, targets, replaced = self.arm_inputs.shape[-1], len(self.squares), len(self.replaced)
        width = context * arm
        return [array.shape for array in vars(self).values()][:-1] == [
            *((width, width), (width, targets), (targets, targets), ()),
            *((num_arms,), (num_arms, arm), (num_arms, targets), (num_arms, context)),
            *((replaced,), (replaced, width)),
        ]

    def fingerprint(self) -> Iterator[np.ndarray]:
        """Arrays that change with every row learnt, and with no change of arms or features."""
        played = self.counts > 0
        yield from (self.origin, self.squares, self.counts[played], self.arm_targets[played])

    def __add__(self, other: "SharedSums") -> "SharedSums":
        """For sums from one origin, of arms whose features were never replaced."""
        for sums in (self, other):
            sums._make_room(max(len(self.squares), len(other.squares)))
        added = {name: getattr(self, name) + getattr(other, name) for name in (*_FADING, "counts")}
        return replace(self, **added, priors=np.zeros(0))

    def add(
        self,
        contexts: np.ndarray,
        arms: np.ndarray,
        rewards: np.ndarray,
        weights: np.ndarray,
        positions: np.ndarray | None = None,
    ) -> None:
        """`contexts` is each row's u."""
        self.priors = np.zeros(0)
        targets = by_position.targets(rewards - self.origin, positions, len(self.squares))
        self._make_room(targets.shape[1])
        self.squares += (targets.T * weights) @ targets

        # An arm's rows share v, so they are summed first, and only their sum is multiplied out.
        order = arms.argsort(kind="stable")
        played, starts, counts = np.unique(arms[order], return_index=True, return_counts=True)
        both = np.concatenate([contexts, targets], axis=1)[order]
        weighted = (contexts * weights[:, None])[order]
        spans = list(map(slice, starts.tolist(), (starts + counts).tolist()))
        context, arm = contexts.shape[1], self.arm_inputs.shape[1]
        gram = self.gram.reshape(context, arm, context, arm)
        size = max(8, _CHUNK_CELLS // (len(self.gram) * both.shape[1]))
        for first in range(0, len(played), size):
            chunk = played[first : first + size]
            own = np.array([weighted[rows].T @ both[rows] for rows in spans[first : first + size]])
            inputs = self.arm_inputs[chunk]
            left = own[:, :, None, :context] * inputs[:, None, :, None]
            gram += np.tensordot(left, inputs, (0, 0))
            moment = np.tensordot(inputs, own[:, :, context:], (0, 0))
            self.moment += moment.swapaxes(0, 1).reshape(self.moment.shape)
            self.arm_contexts[chunk] += own[:, -1, :context]
            self.arm_targets[chunk] += own[:, -1, context:]
        self.counts[played] += counts

    def append(
        self,
        contexts: np.ndarray,
        arms: np.ndarray,
        rewards: np.ndarray,
        decay: float,
        positions: np.ndarray | None = None,
    ) -> None:
        """Takes in the newest rows, in time order, and fades what came before."""
        if len(rewards) and not self.counts.any():
            self.origin = np.array(np.median(rewards))
        if decay < 1:
            for name in _FADING:
                getattr(self, name)[...] *= decay ** len(arms)
        weights = decay ** np.arange(len(arms))[::-1]
        self.add(contexts, arms, rewards, weights, positions)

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
        replaced = np.union1d(self.replaced, arms)
        inputs = np.zeros((len(replaced), len(self.gram)))
        inputs[replaced.searchsorted(self.replaced)] = self.replaced_inputs
        for part, sums in self.input_sums(arms):
            inputs[replaced.searchsorted(arms[part])] = sums
        self.replaced, self.replaced_inputs = replaced, inputs
        self.arm_contexts[arms] = 0

    def add_arms(self, count: int) -> None:
        for name in ("counts", "arm_inputs", "arm_targets", "arm_contexts"):
            array = getattr(self, name)
            setattr(self, name, padded(array, len(array) + count, *array.shape[1:]))
        self.arm_inputs[:, -1] = 1

    def widen(self, places: np.ndarray, arm: int) -> None:
        """Makes v `arm` long, with its old entries at `places`. The others were 0 in every row."""
        context = self.arm_contexts.shape[1]
        old, width = (arm * np.arange(context)[:, None] + places).ravel(), context * arm
        gram, moment = np.zeros((width, width)), np.zeros((width, len(self.squares)))
        inputs = np.zeros((len(self.replaced), width))
        gram[np.ix_(old, old)], moment[old] = self.gram, self.moment
        inputs[:, old] = self.replaced_inputs
        self.gram, self.moment, self.replaced_inputs = gram, moment, inputs
        before, self.arm_inputs = self.arm_inputs, np.zeros((len(self.counts), arm))
        self.arm_inputs[:, places] = before

    def _make_room(self, num_targets: int) -> None:
        if num_targets > len(self.squares):
            self.moment = padded(self.moment, len(self.moment), num_targets)
            self.squares = padded(self.squares, num_targets, num_targets)
            self.arm_targets = padded(self.arm_targets, len(self.counts), num_targets)
