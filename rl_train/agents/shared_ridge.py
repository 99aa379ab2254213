"""One ridge regression for all arms, with an effect of each arm's own, updated online.

It is the model of `bandit_model/shared_fit.py`. A row's inputs φ are all products of (context, 1)
and (arm's features, 1). With n, c and s an arm's sums of 1, φ and r, and k = 1 / (n + λ), the arm's
own effect is k (s − cᵀθ). Eliminating those leaves a plain ridge regression on the rows
(φ − k c, r − k s) / √(1 + k), so Potter's update serves here too.

With 'auto', the sums hold each reward less the first, so that an offset does not drown them.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.agents.regression import Regression
from rl_train.agents.ridge import finite_rows, potter, with_intercept
from rl_train.agents.shared_fit import NUM_PRIORS, SharedGram, shrinks
from rl_train.bandit_model import shared_fit, tuning
from rl_train.bandit_model.catalogue import MAX_INPUTS
from rl_train.bandit_model.tuning import Auto
from rl_train.components.arm_features import ArmFeatures, search_sorted
from rl_train.errors import UserError
from rl_train.runtime import memory
from rl_train.specs import Nest, Variables

MAX_ON_OFFER = 10_000

REMEMBERED_ARMS = 1_024
"""Or twice the arms on offer. Past that, the arm that was played longest ago makes room."""

_GROWTH = 8  # 'auto' chooses anew when the rows have grown by one part in this many.


class OfferedArms(NamedTuple):
    context: tf.Tensor
    """(context, 1) [B, c]"""
    arms: tf.Tensor
    """(arm's features, 1) [B, arms, a]"""
    ids: tf.Tensor
    """[B, arms]"""

    def inputs(self) -> tf.Tensor:
        """φ [B, arms, c × a]"""
        products = self.context[:, None, :, None] * self.arms[:, :, None]
        return tf.reshape(products, [*products.shape[:2], -1])


class SharedRidge(Regression):
    """Remembered arms have a place in a table. The last stays empty, and stands for any new arm."""

    def __init__(
        self, arms: ArmFeatures, prior_weight: float | Auto, half_life: float | None, centred: bool
    ) -> None:
        self._arms, self._prior_weight = arms, prior_weight
        self._half_life, self._centred = half_life, centred
        self._shape = tuple(specs.flat_size(s) + 1 for s in (arms.context_spec, arms.arm_spec))
        self._width = width = self._shape[0] * self._shape[1]
        places = 1 + max(REMEMBERED_ARMS, 2 * arms.num_arms)
        _check_limits(arms.num_arms, *self._shape)
        memory.require(8 * width * (12 * width + 6 * places), f"A model of {width:,} products")

        def zeros(*shape: int, dtype: tf.DType = tf.float64) -> tf.Variable:
            return specs.zero_variable(shape, dtype)

        self._gram, self._origin = zeros(width + 1, width + 1), zeros()
        self._root, self._weights = zeros(width, width), zeros(width)
        self._priors = zeros(NUM_PRIORS)
        self._ids, self._arm_sums = zeros(places, dtype=tf.int64), zeros(places, width + 1)
        self._by_id, self._noise = zeros(places, dtype=tf.int64), zeros()
        self.variables = specs.named(
            "shared",
            {
                "origin": self._origin,
                "root": self._root,
                "weights": self._weights,
                "prior_weights": self._priors,
                "noise": self._noise,
                "arm_ids": self._ids,
                "places_by_id": self._by_id,
                "arm_sums": self._arm_sums,
            },
        )
        self._forgotten = zeros(width + 1, width + 1)
        self._last_played = zeros(places, dtype=tf.int64)
        self._rows, self._next_choice = zeros(dtype=tf.int64), zeros(dtype=tf.int64)

    def learner_variables(self) -> Variables:
        sums = {"gram": self._gram, "forgotten": self._forgotten, "rows": self._rows}
        times = {"last_played": self._last_played, "next_choice": self._next_choice}
        return specs.named("shared", sums | times)

    def initialize(self) -> None:
        specs.clear([self.variables, self.learner_variables()])
        self._sort_ids()
        self.solve()

    def features(self, observation: Nest, dtype: tf.DType) -> OfferedArms:
        arms = self._arms.rows(observation, dtype)
        context = tf.ones_like(arms[:, 0, :1])
        arms = tf.concat([arms, tf.ones_like(arms[:, :, :1])], axis=2)
        if self._shape[0] > 1:
            parts = self._arms.context(observation)
            context = with_intercept(specs.flatten(self._arms.context_spec, parts, dtype))
        return OfferedArms(context, arms, self._arms.ids(observation))

    def means(self, features: OfferedArms) -> tf.Tensor:
        dtype, sums = features.arms.dtype, self._arm_sums.value()
        own = sums[:, -1] - tf.reduce_sum(sums[:, :-1] * self._weights, axis=1)
        own *= shrinks(sums, self._priors)
        own = tf.gather(tf.cast(own + self._origin, dtype), self._places(features.ids))
        tastes = features.context @ tf.cast(tf.reshape(self._weights, self._shape), dtype)
        return tf.reduce_sum(features.arms * tastes[:, None], axis=2) + own

    def widths(self, features: OfferedArms) -> tf.Tensor:
        size, count = features.ids.shape
        what = f"Scoring {count:,} arms for {size:,} decisions at once"
        memory.require(32 * size * count * self._width, what, "Lower train_eval.num_envs.")
        sums = tf.gather(self._arm_sums, self._places(features.ids))
        shrink = shrinks(sums, self._priors)
        rows = specs.merge_axes(features.inputs() - shrink[..., None] * sums[..., :-1])
        squares = tf.reduce_sum(tf.square(tf.matmul(rows, self._root, transpose_b=True)), axis=1)
        return tf.sqrt(self._arms.by_arm(squares) + shrink)

    def noise(self) -> tf.Tensor:
        return self._noise.value()

    def ranks(self, bounds: tf.Tensor) -> tf.Tensor:
        if not self._centred:
            return bounds
        return tuning.ranks(bounds, self._origin, self._noise, tf.experimental.numpy)

    def add(self, features: OfferedArms, arms: tf.Tensor, rewards: tf.Tensor) -> None:
        played, ids = (tf.gather(part, arms[:, None], batch_dims=1) for part in features[1:])
        inputs = OfferedArms(features.context, played, ids).inputs()[:, 0]
        inputs, rewards, usable = finite_rows(inputs, rewards)
        has_new = tf.reduce_any(tf.gather(self._last_played, self._places(ids)) == 0)
        was_flat, size = self._gram[-1, -1] == 0, inputs.shape[0]
        if self._centred:
            self._origin.assign(tf.where(self._rows == 0, rewards[0], self._origin))
        rewards = tf.where(usable, rewards - self._origin, tf.zeros_like(rewards))
        rows = tf.concat([inputs, rewards[:, None]], axis=1)
        decay = 0.5 ** (1 / self._half_life) if self._half_life else 1.0
        weighted = rows * decay ** np.arange(size)[::-1, None]
        self._gram.assign(decay**size * self._gram + tf.matmul(weighted, rows, transpose_a=True))
        if self._half_life:
            for sums in (self._arm_sums, self._forgotten):
                sums.assign(decay**size * sums)

        def add_row(row: tf.Tensor) -> list[tf.Tensor]:
            self._add_row(weighted[row], ids[row, 0])
            return [row + 1]

        tf.while_loop(lambda row: row < size, add_row, [tf.constant(0)])
        tf.cond(has_new, self._sort_ids, lambda: None)
        # The first reward that differs from the others sets the scale, so it cannot wait.
        is_due = (self._rows >= self._next_choice) | (was_flat & (self._gram[-1, -1] != 0))

        def keep_priors() -> None:
            if self._half_life:  # Fading the data under a fixed prior is no low-rank change.
                self._refit()

        if self._centred:
            tf.cond(is_due, self.solve, keep_priors)
        else:
            keep_priors()

    def solve(self) -> None:
        if self._prior_weight == "auto":
            self._priors.assign(self._sums().likeliest_priors())
        else:
            self._priors.assign(np.full(NUM_PRIORS, self._prior_weight, float))
        self._refit()
        self._next_choice.assign(self._rows + tf.cast(self._gram[-2, -2], tf.int64) // _GROWTH)

    def _refit(self) -> None:
        fit = self._sums().fit(self._priors.value(), self._centred)
        intercept = np.arange(self._width) == self._width - 1
        weights = fit.weights + fit.centre * intercept.astype(float)
        specs.assign((self._root, self._weights, self._noise), (fit.root, weights, fit.noise))

    def _sums(self) -> SharedGram:
        groups = shared_fit.groups(*self._shape)
        return SharedGram(
            self._gram.value(), self._arm_sums.value(), self._forgotten.value(), groups
        )

    def _add_row(self, row: tf.Tensor, arm: tf.Tensor) -> None:
        is_its = (self._ids == arm) & (self._last_played > 0)
        is_new = ~tf.reduce_any(is_its)
        place = tf.argmin(tf.where(is_its, tf.constant(-1, tf.int64), self._last_played)[:-1])
        sums = tf.gather(self._arm_sums, place)
        leaving = tf.cast(is_new, tf.float64) * sums
        self._forgotten.assign_add(shrinks(sums, self._priors) * leaving[:, None] * leaving)
        sums -= leaving
        if not self._half_life:
            shrink = shrinks(sums, self._priors)
            plain = (row - row[-2] * shrink * sums) / tf.sqrt(1 + shrink)
            root, gain, _ = potter(self._root.value(), plain[:-1])
            self._root.assign(root)
            self._weights.assign_add(gain * (plain[-1] - tf.reduce_sum(self._weights * plain[:-1])))
        self._rows.assign_add(1)
        specs.scatter(
            (self._ids, self._arm_sums, self._last_played),
            place[None],
            (arm[None], (sums + row)[None], self._rows[None]),
        )

    def _sort_ids(self) -> None:
        """Places are filled from the first on, so one in use comes before any whose id is unset."""
        specs.assign(self._by_id, tf.argsort(self._ids.value(), stable=True))

    def _places(self, ids: tf.Tensor) -> tf.Tensor:
        by_id = tf.cast(self._by_id, tf.int32)
        places = tf.gather(by_id, search_sorted(tf.gather(self._ids, by_id), ids))
        return tf.where(tf.gather(self._ids, places) == ids, places, by_id.shape[0] - 1)


def _check_limits(num_arms: int, context: int, arm: int) -> None:
    if context * arm > MAX_INPUTS:
        raise UserError(
            f"The context's {context - 1:,} features and each arm's {arm - 1:,}, with a constant "
            f"for both, make {context * arm:,} products, and a linear model takes at most "
            f"{MAX_INPUTS:,}. Use fewer features, or NeuralLinear."
        )
    if num_arms > MAX_ON_OFFER:
        raise UserError(
            f"A linear model takes at most {MAX_ON_OFFER:,} arms on offer at once, not "
            f"{num_arms:,}. Offer a shortlist."
        )
