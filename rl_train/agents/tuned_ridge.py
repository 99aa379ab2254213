"""A ridge regression for each arm that finds its own level, noise and prior weight.

The rule is that of `bandit_model/tuning.py`. A root cannot be moved to another prior weight by a
low-rank change, so one is kept for each weight on offer. Then the choice after every update is the
one that the sums themselves give, as in NumPy.
"""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.agents.ridge import Ridge, factor, inverse, potter
from rl_train.bandit_model import tuning
from rl_train.bandit_model.tuning import Auto
from rl_train.errors import UserError, warn
from rl_train.runtime import memory
from rl_train.specs import Variables

tnp = tf.experimental.numpy


class TunedRidge(Ridge):
    """`weights` are for the rewards less `level`. The targets t are (r, 1)."""

    def __init__(
        self,
        num_arms: int,
        width: int,
        prior_weight: float | Auto,
        half_life: float | None,
        intercept: bool,
    ) -> None:
        self._has_intercept = intercept
        self._priors = tuning.prior_weights(prior_weight)
        count = len(self._priors)
        what = f"A linear model of {width:,} features for {num_arms:,} arms, with 'auto',"
        memory.require((6 + 3 * count) * 8 * num_arms * width**2, what)
        super().__init__(num_arms, width, 1.0, half_life)

        def zeros(*shape: int) -> tf.Variable:
            return specs.zero_variable(shape, tf.float64)

        self._input_sums, self._totals = zeros(num_arms, width), zeros(num_arms, 2, 2)
        self._tuned = {"prior_weight": zeros(), "level": zeros(), "noise": zeros()}
        self.variables |= {"input_sums": self._input_sums, "totals": self._totals, **self._tuned}
        # With forgetting, each update starts from the sums again.
        kept = 0 if half_life else num_arms
        self._roots = zeros(kept, count, width, width)
        self._all_weights = zeros(kept, count, 2, width)
        self._residuals, self._volumes = zeros(count, 2, 2), zeros(count)

    def learner_variables(self) -> Variables:
        each = {"root": self._roots, "weights": self._all_weights}
        each |= {"residuals": self._residuals, "volumes": self._volumes}
        return {} if self._half_life else specs.named("each_prior", each)

    def initialize(self) -> None:
        specs.clear([self.variables, self._all_weights, self._residuals, self._volumes])
        roots = np.eye(self._width) / np.sqrt(self._priors)[:, None, None]
        self._roots.assign(np.broadcast_to(roots, self._roots.shape))
        root = tf.gather(roots, self._tune().choice)
        self._root.assign(tf.broadcast_to(root, self._root.shape))

    def means(self, features: tf.Tensor) -> tf.Tensor:
        return super().means(features) + tf.cast(self._tuned["level"], features.dtype)

    def noise(self) -> tf.Tensor:
        noise = self._tuned["noise"].value()
        return noise * tuning.widening(self._totals.value(), noise, tnp)

    def ranks(self, bounds: tf.Tensor) -> tf.Tensor:
        return tuning.ranks(bounds, self._tuned["level"], self._tuned["noise"], tnp)

    def after_warm_start(self) -> None:
        if self._counts.numpy().any() and not self._totals.numpy().any():
            self._guess_missing_sums()
        self.solve()

    def solve(self) -> None:
        grams = tf.repeat(self._gram[:, None], len(self._priors), axis=1)
        lower = factor(grams, self._priors[:, None])
        moments = tf.stack([self._moment, self._input_sums], axis=2)
        projected = tf.linalg.triangular_solve(lower, moments[:, None])
        explained = tf.reduce_sum(projected[..., None] * projected[..., None, :], axis=[0, 2])
        self._residuals.assign(tf.reduce_sum(self._totals, axis=0) - explained)
        stretches = tf.square(tf.linalg.diag_part(lower)) / self._priors[:, None]
        self._volumes.assign(tf.reduce_sum(tf.math.log(stretches), axis=[0, 2]))
        tuned = self._tune()
        if self._half_life:
            root = inverse(_chosen(lower, tuned))
            self._adopt(tuned, root, tf.matmul(_chosen(projected, tuned), root, transpose_a=True))
        else:
            self._roots.assign(inverse(lower))
            self._all_weights.assign(tf.matmul(projected, self._roots, transpose_a=True))
            self._adopt_kept(tuned)

    def _accumulate(
        self, features: tf.Tensor, row_weights: tf.Tensor, rewards: tf.Tensor, fade: float
    ) -> None:
        super()._accumulate(features, row_weights, rewards, fade)
        targets = tf.stack([rewards, tf.ones_like(rewards)], axis=1)
        products = targets[:, None, :, None] * targets[:, None, None, :]
        totals = tf.reduce_sum(row_weights[:, :, None, None] * products, axis=0)
        self._totals.assign(fade * self._totals + totals)
        sums = tf.matmul(row_weights, features, transpose_a=True)
        self._input_sums.assign(fade * self._input_sums + sums)

    def _update_root(
        self, features: tf.Tensor, arms: tf.Tensor, rewards: tf.Tensor, usable: tf.Tensor
    ) -> None:
        targets = tf.stack([rewards, tf.cast(usable, tf.float64)], axis=1)

        def add_row(row: tf.Tensor) -> list[tf.Tensor]:
            x, arm = features[row], arms[row]
            roots, gains, shrinks = potter(tf.gather(self._roots, arm), x)
            weights = tf.gather(self._all_weights, arm)
            errors = targets[row] - tf.reduce_sum(weights * x, axis=2)
            weights += errors[:, :, None] * gains[:, None]
            specs.scatter((self._roots, self._all_weights), arm[None], (roots[None], weights[None]))
            products = errors[:, :, None] * errors[:, None]
            self._residuals.assign_add(shrinks[:, None, None] * products)
            self._volumes.assign_sub(tf.math.log(shrinks))
            return [row + 1]

        tf.while_loop(lambda row: row < features.shape[0], add_row, [tf.constant(0)])
        self._adopt_kept(self._tune())

    def _tune(self) -> tuning.Tuning:
        totals = tf.reduce_sum(self._totals, axis=0)
        tuned = tuning.tune(
            self._priors, totals, self._residuals.value(), self._volumes.value(), tnp
        )
        prior = tf.gather(self._priors, tuned.choice)
        specs.assign(
            self._tuned, {"prior_weight": prior, "level": tuned.level, "noise": tuned.noise}
        )
        return tuned

    def _adopt_kept(self, tuned: tuning.Tuning) -> None:
        self._adopt(tuned, _chosen(self._roots, tuned), _chosen(self._all_weights, tuned))

    def _adopt(self, tuned: tuning.Tuning, root: tf.Tensor, weights: tf.Tensor) -> None:
        self._root.assign(root)
        self._weights.assign(tuned.centred(weights[:, 0], weights[:, 1], tnp))

    def _guess_missing_sums(self) -> None:
        """An agent with fixed settings keeps no Σ r². The other sums are its intercept's."""
        gram, moment, counts = self._gram.numpy(), self._moment.numpy(), self._counts.numpy()
        rows, rewards = gram[:, -1, -1], moment[:, -1]
        if not self._has_intercept:
            raise UserError(
                "The source had fixed settings and no intercept, so it lacks sums that 'auto' "
                "needs. Bind alpha and prior_weight to numbers."
            )
        projected = np.linalg.solve(tuning.factor(gram, 1e-6), moment[:, :, None])
        explained = np.square(projected).sum(axis=(1, 2))
        variance = max(explained.sum() / rows.sum() - (rewards.sum() / rows.sum()) ** 2, 0)
        self._input_sums.assign(gram[:, -1])
        totals = np.array([[explained + rows * variance, rewards], [rewards, rows]])
        self._totals.assign(np.moveaxis(totals, 2, 0))
        warn(
            "The source had fixed settings, and kept no measure of its noise. For its "
            f"{counts.sum():,} rows, 'auto' takes the noise to vary as much as the predictions do."
        )


def _chosen(each_prior: tf.Tensor, tuned: tuning.Tuning) -> tf.Tensor:
    """XLA takes a slice's index for a constant, and would compile anew at every call."""
    return tf.gather(tf.convert_to_tensor(each_prior), tuned.choice, axis=1)
