"""Solves the regression that all arms share, and chooses its prior weights.

This is the arithmetic of `bandit_model/shared_fit.py`, on the sums of `SharedRidge`.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rl_train.agents.ridge import factor, inverse
from rl_train.bandit_model import shared_fit, tuning
from rl_train.bandit_model.shared_fit import Priors

NUM_PRIORS = len(Priors._fields)
OWN, _INTERCEPT = Priors._fields.index("own"), Priors._fields.index("intercept")


class Fit(NamedTuple):
    root: tf.Tensor
    """S⁻¹ = rootᵀ root"""
    weights: tf.Tensor
    """θ, for the rewards less `centre`."""
    centre: tf.Tensor
    noise: tf.Tensor


class SharedGram(NamedTuple):
    """Sums of the vector (φ, r), whose last entry but one is the constant 1."""

    gram: tf.Tensor
    by_arm: tf.Tensor
    """(c, s) [arms, width + 1]"""
    forgotten: tf.Tensor
    """Σ k (c, s) (c, s)ᵀ over the arms that are no longer in `by_arm`."""
    groups: np.ndarray
    """Each input's place in `Priors`."""

    def fit(self, priors: tf.Tensor, centred: bool) -> Fit:
        gram = self.gram
        shrunk = self.by_arm * shrinks(self.by_arm, priors)[:, None]
        left = gram - self.forgotten - tf.matmul(shrunk, self.by_arm, transpose_a=True)
        # The relative term covers the rounding error of that subtraction.
        diagonal = tf.gather(priors, self.groups) + 1e-12 * tf.linalg.diag_part(gram)[:-1]
        root = inverse(factor(left[:-1, :-1], diagonal))
        centre = float(centred) * tf.math.divide_no_nan(gram[-1, -2], gram[-2, -2])
        moment = left[-1] - centre * left[-2]
        projected = tf.linalg.matvec(root, moment[:-1])
        errors = moment[-1] - centre * moment[-2] - tf.reduce_sum(tf.square(projected))
        variance = tf.maximum(errors, 1e-9 * gram[-1, -1]) / tf.maximum(gram[-2, -2] - 1, 1)
        noise = tf.where(self._have_varied(), tf.sqrt(variance), 1)
        return Fit(root, tf.linalg.matvec(root, projected, transpose_a=True), centre, noise)

    def likeliest_priors(self) -> tf.Tensor:
        lengths = self._by_group(tf.linalg.diag_part(self.gram)[:-1])
        sizes = tf.maximum(tf.math.divide_no_nan(lengths, self.gram[-2, -2]), 1)
        is_free = np.arange(NUM_PRIORS) != _INTERCEPT
        first = tf.where(is_free, sizes / shared_fit.EXPECTED_SHARE, 1)

        def improve(priors: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            found = tf.where(is_free, self._likelier(priors, first), priors)
            change = tf.reduce_max(tf.abs(tf.math.log(found / priors)))
            return found, change >= shared_fit.TOLERANCE

        return tf.while_loop(
            lambda _, is_moving: is_moving,
            improve,
            (first, self._have_varied()),
            maximum_iterations=shared_fit.MAX_ROUNDS,
        )[0]

    def _likelier(self, priors: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        fit, shrink = self.fit(priors, centred=True), shrinks(self.by_arm, priors)
        shrunk = self.by_arm * shrink[:, None]
        own = shrunk[:, -1] - fit.centre * shrunk[:, -2]
        own -= tf.linalg.matvec(shrunk[:, :-1], fit.weights)
        spread = tf.matmul(shrunk[:, :-1], fit.root, transpose_b=True)
        own_variances = shrink + tf.reduce_sum(tf.square(spread), axis=1)
        variances = tf.reduce_sum(tf.square(fit.root), axis=0)
        determined = self._by_group(
            1 - tf.gather(priors, self.groups) * variances, 1 - priors[OWN] * own_variances
        )
        lengths = self._by_group(tf.square(fit.weights), tf.square(own))
        return (tf.maximum(determined, 0) + 1) / (lengths / fit.noise**2 + 1 / first)

    def _by_group(self, of_inputs: tf.Tensor, of_arms: tf.Tensor | None = None) -> tf.Tensor:
        members = np.eye(NUM_PRIORS)
        sums = tf.reduce_sum(of_inputs[:, None] * members[self.groups], axis=0)
        return sums if of_arms is None else sums + tf.reduce_sum(of_arms) * members[OWN]

    def _have_varied(self) -> tf.Tensor:
        return tuning.have_varied(self.gram[::-1, ::-1][:2, :2], tf.experimental.numpy)


def shrinks(arm_sums: tf.Tensor, priors: tf.Tensor) -> tf.Tensor:
    """Each arm's k."""
    return 1 / (arm_sums[..., -2] + priors[OWN])
