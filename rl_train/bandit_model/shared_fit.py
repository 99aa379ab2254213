"""Solves the regression that all arms share, and chooses its prior weights.

With n, s and c an arm's sums of 1, t and φ, and k = 1 / (n + λ), the arms' own effects are
eliminated by the Schur complement S = G + Λ − Σ k c cᵀ. Then θ = S⁻¹ (m − Σ k s c), and an arm's
own effect is k (s − cᵀθ). The TensorFlow agents take their prior from here too.
"""

import math
from typing import NamedTuple

import numpy as np

from rl_train.bandit_model import positions, tuning
from rl_train.bandit_model.shared_sums import SharedSums

EXPECTED_SHARE = 0.02
"""Until rows say more, each group of weights is taken to explain this share of the noise."""

MAX_ROUNDS, TOLERANCE = 12, 0.1
"""Of the search for the likeliest prior weights. The tolerance is on their logarithms."""


class Priors(NamedTuple):
    """The prior weight of each group of the regression's weights."""

    interaction: float
    context: float
    arm: float
    intercept: float
    own: float


def groups(context: int, arm: int) -> np.ndarray:
    """Each input's place in `Priors`, for the products of vectors of these lengths."""
    found = np.zeros((context, arm), int)
    found[:, -1] += 1
    found[-1] += 2
    return found.ravel()


class SharedFit:
    def __init__(self, sums: SharedSums, priors: Priors, centred: bool) -> None:
        self.sums, self._priors = sums, priors
        self._groups = _groups(sums)
        self._played = played = sums.counts.nonzero()[0]
        arm_weights = sums.arm_weights
        self.own_variances = shrink = 1 / (arm_weights + priors.own)
        """k [arms]"""

        # The targets are taken from `centre`, which is where the prior then pulls predictions.
        totals, centre = sums.moment[-1], np.zeros(len(sums.squares))
        if centred and sums.weight:
            centre = totals / sums.weight
        elif not centred:
            centre[0] = -sums.origin
        moment = sums.moment - np.outer(sums.gram[-1], centre)
        arm_targets = sums.arm_targets - np.outer(arm_weights, centre)
        squares = sums.squares - np.outer(totals, centre)
        squares -= np.outer(centre, totals - sums.weight * centre)

        matrix = sums.gram.copy()
        diagonal = np.einsum("ii->i", matrix)
        # The relative term covers the rounding error of the sums and of the subtraction below.
        diagonal[:] = diagonal * (1 + 1e-12) + np.array(priors)[self._groups]
        for part, inputs in sums.input_sums(played):
            roots = np.sqrt(shrink[played[part], None])
            inputs *= roots
            matrix -= inputs.T @ inputs
            moment -= inputs.T @ (roots * arm_targets[played[part]])
        self.root = _lower_inverse(np.linalg.cholesky(matrix))
        """S⁻¹ = rootᵀ root"""

        projected = self.root @ moment
        squares -= projected.T @ projected + (arm_targets.T * shrink) @ arm_targets
        blend = positions.removal(squares)
        # The floor is far above the sums' rounding errors.
        errors = max(float(blend @ squares @ blend), 1e-9 * sums.squares[0, 0])
        self.noise = math.sqrt(errors / max(sums.weight - 1, 1)) if _varied(sums) else 1.0
        """Its standard deviation, as in `tuning.Tuning`."""
        self.position_effects = np.append(0.0, -blend[1:])
        self.level = float(sums.origin + centre @ blend)
        self.weights = (projected @ blend) @ self.root
        """θ [inputs]"""
        self.own = shrink * (arm_targets @ blend)
        for part, inputs in sums.input_sums(played):
            self.own[played[part]] -= shrink[played[part]] * (inputs @ self.weights)

    def likelier_priors(self) -> Priors:
        """One step towards the greatest evidence (MacKay, 1992), with one imagined weight a group.

        That weight keeps a group that has shown no effect so far from being shut out for good.
        """
        sums, played, priors = self.sums, self._played, np.array(self._priors)
        variances = np.einsum("ij,ij->j", self.root, self.root)
        determined = np.bincount(self._groups, 1 - priors[self._groups] * variances, len(priors))
        lengths = np.bincount(self._groups, self.weights**2, len(priors))
        shrink = self.own_variances[played]
        own_variance = shrink.sum()
        for part, inputs in sums.input_sums(played):
            own_variance += np.square((shrink[part, None] * inputs) @ self.root.T).sum()
        determined[-1], lengths[-1] = len(played) - priors[-1] * own_variance, self.own @ self.own
        imagined = 1 / np.array(_first_guess(sums))
        found = (determined.clip(0) + 1) / (lengths / self.noise**2 + imagined)
        return Priors(*found.tolist())._replace(intercept=self._priors.intercept)


def choose_priors(sums: SharedSums) -> Priors:
    """They follow from the sums alone, so they do not depend on how the rows were batched."""
    if not sums.priors.size:
        priors = _first_guess(sums)
        for _ in range(MAX_ROUNDS if _varied(sums) else 0):
            last, priors = priors, SharedFit(sums, priors, centred=True).likelier_priors()
            if np.abs(np.log(np.divide(priors, last))).max() < TOLERANCE:
                break
        sums.priors = np.array(priors)
    return Priors(*sums.priors.tolist())


def _varied(sums: SharedSums) -> bool:
    squares, total = sums.squares[0, 0], sums.moment[-1, 0]
    return bool(tuning.have_varied(np.array([[squares, total], [total, sums.weight]])))


def _first_guess(sums: SharedSums) -> Priors:
    squared_lengths = np.bincount(_groups(sums), sums.gram.diagonal(), len(Priors._fields))
    sizes = np.maximum(squared_lengths / (sums.weight or 1), 1)
    return Priors(*(sizes / EXPECTED_SHARE).tolist())._replace(intercept=1.0)


def _groups(sums: SharedSums) -> np.ndarray:
    return groups(sums.arm_contexts.shape[1], sums.arm_inputs.shape[1])


def _lower_inverse(lower: np.ndarray) -> np.ndarray:
    """In place. NumPy has no triangular solver, and its general one does four times the work."""
    if (half := len(lower) // 2) < 32:
        lower[:] = np.linalg.inv(lower)
    else:
        first, second = _lower_inverse(lower[:half, :half]), _lower_inverse(lower[half:, half:])
        lower[half:, :half] = -second @ (lower[half:, :half] @ first)
    return lower
