"""A ridge regression for each arm, updated online in float64.

With A = prior_weight * I + Σ w x xᵀ and b = Σ w r x, an arm's weights are A⁻¹b and the width of
its prediction is √(xᵀA⁻¹x). The sums are the truth. Beside them lies a square root S of A⁻¹ = S Sᵀ,
which has half the dynamic range of A⁻¹ and cannot lose positive definiteness, so a raw timestamp
can stand beside a 0/1 feature.
"""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.agents.regression import Regression
from rl_train.components.networks.affine import product
from rl_train.runtime import memory


def with_intercept(features: tf.Tensor) -> tf.Tensor:
    return tf.concat([features, tf.ones_like(features[:, :1])], axis=1)


def finite_rows(features: tf.Tensor, rewards: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Both with zeros in the rows that are not finite, and which rows are."""
    usable = tf.reduce_all(tf.math.is_finite(features), axis=1) & tf.math.is_finite(rewards)
    features, rewards = specs.select_rows(
        usable, (features, rewards), (tf.zeros_like(features), tf.zeros_like(rewards))
    )
    return features, rewards, usable


def factor(gram: tf.Tensor, prior_weight: float | tf.Tensor) -> tf.Tensor:
    """The Cholesky factor of each A."""
    # The relative term is the sums' own rounding error. Without it, a prior that vanishes
    # beside two huge, collinear features would leave the matrix singular.
    diagonal = tf.linalg.diag_part(gram) * (1 + 1e-14) + prior_weight
    return tf.linalg.cholesky(tf.linalg.set_diag(gram, diagonal))


def inverse(lower: tf.Tensor) -> tf.Tensor:
    identity = tf.eye(lower.shape[-1], batch_shape=lower.shape[:-2], dtype=tf.float64)
    return tf.linalg.triangular_solve(lower, identity)


def potter(root: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Potter's square-root form of recursive least squares, for one row and roots [..., width,
    width]. Returns the new roots, the weights' change for each unit of error, and 1 / (1 + xᵀA⁻¹x).
    """
    projected = tf.reduce_sum(root * x, axis=-1, keepdims=True)
    shrink = 1 / (1 + tf.reduce_sum(tf.square(projected), axis=-2, keepdims=True))
    gain = shrink * tf.reduce_sum(root * projected, axis=-2, keepdims=True)
    return root - projected * gain / (1 + tf.sqrt(shrink)), gain[..., 0, :], shrink[..., 0, 0]


class Ridge(Regression):
    """`half_life` is in rows, whichever arm they went to. The prior is never forgotten."""

    def __init__(
        self, num_arms: int, width: int, prior_weight: float, half_life: float | None = None
    ) -> None:
        # Two stacks of matrices, each with room for its update and its checkpoint.
        what = f"A linear model of {width:,} features for {num_arms:,} arms"
        memory.require(6 * 8 * num_arms * width**2, what)
        self._num_arms, self._width = num_arms, width
        self._prior_weight = prior_weight
        self._half_life = half_life
        self._gram = specs.zero_variable([num_arms, width, width], tf.float64)
        self._moment = specs.zero_variable([num_arms, width], tf.float64)
        self._counts = specs.zero_variable([num_arms], tf.int64)
        self._root = specs.zero_variable([num_arms, width, width], tf.float64)
        self._weights = specs.zero_variable([num_arms, width], tf.float64)
        self.variables = {
            "gram": self._gram,
            "moment": self._moment,
            "counts": self._counts,
            "root": self._root,
            "weights": self._weights,
        }

    def initialize(self) -> None:
        specs.clear(self.variables)
        root = np.eye(self._width) / np.sqrt(self._prior_weight)
        self._root.assign(np.broadcast_to(root, self._root.shape))

    def means(self, features: tf.Tensor) -> tf.Tensor:
        """[B, arms], from [B, width]."""
        return product(features, tf.transpose(tf.cast(self._weights, features.dtype)))

    def widths(self, features: tf.Tensor) -> tf.Tensor:
        """[B, arms], from [B, width]."""
        # `root` holds Sᵀ, so that all arms' Sᵀx are one matrix product.
        rows = tf.reshape(self._root, [-1, self._width])
        projected = tf.matmul(features, rows, transpose_b=True)
        projected = tf.reshape(projected, [-1, self._num_arms, self._width])
        return tf.sqrt(tf.reduce_sum(tf.square(projected), axis=2))

    def add(self, features: tf.Tensor, arms: tf.Tensor, rewards: tf.Tensor) -> None:
        size = features.shape[0]
        features, rewards, usable = finite_rows(features, rewards)
        pulls = (
            tf.one_hot(arms, self._num_arms, dtype=tf.int64) * tf.cast(usable, tf.int64)[:, None]
        )
        self._counts.assign_add(tf.reduce_sum(pulls, axis=0))

        decay = 0.5 ** (1 / self._half_life) if self._half_life else 1.0
        row_weights = tf.cast(pulls, tf.float64) * decay ** np.arange(size)[::-1, None]
        self._accumulate(features, row_weights, rewards, decay**size)

        if self._half_life:
            # Fading the data under a fixed prior is no low-rank change.
            self.solve()
        else:
            self._update_root(features, arms, rewards, usable)

    def refit(self, features: tf.Tensor, arms: tf.Tensor, rewards: tf.Tensor) -> None:
        """Forgets everything and fits these rows. A row with arm -1 is left out."""
        pulls = tf.one_hot(arms, self._num_arms, dtype=tf.int64)
        self._counts.assign(tf.reduce_sum(pulls, axis=0))
        sums = self._sums(features, tf.cast(pulls, tf.float64), rewards)
        specs.assign((self._gram, self._moment), sums)
        self.solve()

    def _accumulate(
        self, features: tf.Tensor, row_weights: tf.Tensor, rewards: tf.Tensor, fade: float
    ) -> None:
        gram, moment = self._sums(features, row_weights, rewards)
        self._gram.assign(fade * self._gram + gram)
        self._moment.assign(fade * self._moment + moment)

    def _sums(
        self, features: tf.Tensor, row_weights: tf.Tensor, rewards: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Σ w x xᵀ and Σ w r x for each arm, from weights [B, arms]."""
        weighted = row_weights[:, :, None] * features[:, None, :]
        weighted = tf.reshape(weighted, [features.shape[0], -1])
        gram = product(tf.transpose(weighted), features)
        moment = product(tf.transpose(row_weights * rewards[:, None]), features)
        return tf.reshape(gram, self._gram.shape), moment

    def _update_root(
        self, features: tf.Tensor, arms: tf.Tensor, rewards: tf.Tensor, usable: tf.Tensor
    ) -> None:
        def add_row(row: tf.Tensor) -> list[tf.Tensor]:
            x, arm = features[row], arms[row]
            root, gain, _ = potter(tf.gather(self._root, arm), x)
            weights = tf.gather(self._weights, arm)
            weights += gain * (rewards[row] - tf.reduce_sum(weights * x))
            self._root.scatter_update(tf.IndexedSlices(root[None], arm[None]))
            self._weights.scatter_update(tf.IndexedSlices(weights[None], arm[None]))
            return [row + 1]

        tf.while_loop(lambda row: row < features.shape[0], add_row, [tf.constant(0)])

    def solve(self) -> None:
        root = inverse(factor(self._gram, self._prior_weight))
        projected = tf.reduce_sum(root * self._moment[:, None, :], axis=2)
        self._root.assign(root)
        self._weights.assign(tf.reduce_sum(root * projected[:, :, None], axis=1))
