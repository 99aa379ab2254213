"""Learns from rewards what each word, id or number of a long list is worth to each arm.

A dense model has no room for 100,000 inputs. So a sparse ridge regression goes first, and its
scores are the model's features (stacking: Wolpert, 1992). A row that the model learns from is
scored without its own fold, so the model trusts the scores only as far as they carry over.

A reward is taken to be level · c + xᵀ W c, where x has the row's terms and c is the arm's code: an
indicator, or its features. Earlier batches count as a Gaussian prior with a diagonal precision,
which is exact for ids.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rl_train.bandit_model.positions import padded
from rl_train.tables.wide import LIST, WideColumn

NUM_FOLDS = 5

_PENALTIES = 2048 / 4.0 ** np.arange(7)
_TRIAL_ROWS = 5_000  # held out, to choose the penalty
_MAX_RELIEF = 12.0  # A term that stands out from noise has its penalty divided by up to this.
_GAIN = 5.0  # Scores are in deviations of the rewards, times this, or a prior would hold them back.
_TOLERANCE, _MAX_STEPS = 1e-2, 50
_WILDEST = 1e4


def learn(
    column: WideColumn,
    terms: Any,
    codes: np.ndarray,
    rewards: np.ndarray,
    decay: float = 1.0,
    groups: np.ndarray | None = None,
) -> tuple[WideColumn, np.ndarray]:
    """From the newest rows, oldest first. Returns also their held-out scores [rows, outputs].

    `terms` is sparse [rows, terms], and `codes` is [rows, outputs]. Rows of one of `groups` share
    a fold.
    """
    count, width = codes.shape
    scores, old = np.zeros(codes.shape, np.float32), column.evidence
    if not width or not ("unit" in old or np.ptp(rewards)):
        return column, scores
    centre, unit = old.get("unit", (rewards.mean(), rewards.std()))
    fading = np.sqrt(decay ** np.arange(count)[::-1])
    codes = codes * fading[:, None]
    targets = ((rewards - centre) / unit).clip(-_WILDEST, _WILDEST) * fading

    def faded(name: str, *shape: int, kind: type = float) -> np.ndarray:
        array = old.get(name, np.zeros([0] * len(shape)))
        return padded(array, *shape).astype(kind) * kind(decay**count)

    gram = faded("level_gram", width, width) + codes.T @ codes
    moment = faded("level_moment", width) + targets @ codes
    targets = targets - codes @ np.linalg.solve(gram + np.eye(width), moment)
    scatter = faded("scatter", 2) + np.array([targets @ targets, fading @ fading])
    shape = len(column.keys), width
    moments, precisions = (faded(n, *shape, kind=np.float32) for n in ("moments", "precisions"))
    weights, losses = column.weights.astype(np.float32), faded("losses", len(_PENALTIES))

    if (used := np.flatnonzero(np.bincount(terms.indices))).size:
        # A list then has the length 1 on average, as a text has.
        scale = len(column.keys) ** -0.5 if column.kind == LIST else 1.0
        terms, noise = terms[:, used].astype(float) * scale, scatter[0] / scatter[1] + 1e-12
        whole = _Problem(terms, codes, targets, moments[used], precisions[used], noise)
        groups = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
        fold_of = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % NUM_FOLDS
        folds = [fold for n in range(NUM_FOLDS) if (fold := fold_of == n).any()]
        for fold in folds[: -(-_TRIAL_ROWS * NUM_FOLDS // count)]:
            losses += whole.without(fold).losses(terms[fold], codes[fold], targets[fold])
        penalty = _PENALTIES[losses.argmin()]
        for fold in folds:
            scores[fold] = terms[fold] @ whole.without(fold).solved(penalty) * _GAIN
        found = whole.solved(penalty)
        weights[used], precisions[used] = found * (_GAIN * scale), whole.precisions
        moments[used] = found * (whole.precisions + penalty / whole.relief)

    evidence = {"unit": np.array([centre, unit]), "level_gram": gram, "level_moment": moment}
    evidence |= {"scatter": scatter, "losses": losses, "moments": moments, "precisions": precisions}
    return replace(column, weights=weights, evidence={**old, **evidence}), scores


class _Problem:
    """Solves (ZᵀZ + old precisions + penalties) W = Zᵀ targets + old moments, for Z = x ⊗ c."""

    def __init__(
        self,
        terms: Any,
        codes: np.ndarray,
        targets: np.ndarray,
        moments: np.ndarray,
        precisions: np.ndarray,
        noise: float,
    ) -> None:
        from scipy import sparse

        self._rows, self._old = (terms, codes, targets), (moments, precisions, noise)
        self._cells: np.ndarray | slice = slice(None)
        self._design, width = None, codes.shape[1]
        self._moments, self.precisions = moments.astype(float), precisions.astype(float)
        if np.count_nonzero(codes, axis=1).max(initial=0) > 1:
            self._moments += terms.T @ (codes * targets[:, None])
            self.precisions += terms.power(2).T @ codes**2
        else:  # A row touches the weights of one arm, so Z itself is small.
            lengths = np.diff(terms.indptr)
            cells = terms.indices * width + np.abs(codes).argmax(axis=1).repeat(lengths)
            is_touched = np.bincount(cells, minlength=moments.size) > 0
            self._cells, places = np.flatnonzero(is_touched), (is_touched.cumsum() - 1)[cells]
            amounts = terms.data * codes.sum(axis=1).repeat(lengths)
            shape = len(targets), len(self._cells)
            self._design = sparse.csr_array((amounts, places, terms.indptr), shape=shape)
            self._moments.ravel()[self._cells] += self._design.T @ targets
            self.precisions.ravel()[self._cells] += np.bincount(places, amounts**2)
        # Most words say nothing. Each one's χ² over the arms, in standard deviations above chance:
        squares = np.sum(self._moments**2 / (self.precisions + 1e-9), axis=1) / noise
        freedom = np.count_nonzero(self.precisions, axis=1).clip(1)
        self.relief = (1 + (squares - freedom) / np.sqrt(2 * freedom)).clip(1, _MAX_RELIEF)[:, None]

    def without(self, fold: np.ndarray) -> "_Problem":
        terms, codes, targets = (each[~fold] for each in self._rows)
        return _Problem(terms, codes, targets, *self._old)

    def losses(self, terms: Any, codes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For each penalty, the squared error on these other rows."""
        losses, weights = np.zeros(len(_PENALTIES)), None
        for place, penalty in enumerate(_PENALTIES):
            weights = self.solved(penalty, weights)
            losses[place:] = np.sum((targets - np.vecdot(terms @ weights, codes)) ** 2)
            if place >= losses.argmin() + 2:  # Past the best, and weak penalties are the slow ones.
                break
        return losses

    def solved(self, penalty: float, start: np.ndarray | None = None) -> np.ndarray:
        """[terms, outputs], by conjugate gradients."""
        from scipy.sparse import linalg

        (terms, codes, _), design, cells = self._rows, self._design, self._cells
        diagonal = self.precisions + (penalties := penalty / self.relief)
        weights = self._moments / diagonal
        own, prior = diagonal.ravel()[cells], (self._old[1] + penalties).ravel()[cells]
        transposed = terms.T if design is None else design.T

        def product(vector: np.ndarray) -> np.ndarray:
            if design is not None:
                return transposed @ (design @ vector) + prior * vector
            predicted = np.vecdot(terms @ vector.reshape(weights.shape), codes)
            return (transposed @ (codes * predicted[:, None])).ravel() + prior * vector

        if size := len(own):
            weights.ravel()[cells] = linalg.cg(
                linalg.LinearOperator((size, size), product, dtype=float),
                self._moments.ravel()[cells],
                None if start is None else start.ravel()[cells],
                rtol=_TOLERANCE,
                maxiter=_MAX_STEPS,
                M=linalg.LinearOperator((size, size), lambda vector: vector / own, dtype=float),
            )[0]
        return weights
