"""A shop whose items come and go, and are described by features."""

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components.arm_features import ARM_FEATURES
from rl_train.configuration.checks import Count, CountOrZero, NonNegative
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.interfaces import Bandit, Draw
from rl_train.keys import Keys
from rl_train.specs import Nest

_BASE_LOGIT = -3.5
_HIDDEN_UNITS = 8


@configurable
class CatalogueBandit(Bandit):
    """Each day the `new_items` oldest of the `num_items` on offer give their slots to new ones.

    Visitors and items have standard normal features x and z. A click pays 1, and its chance is
    the logistic function of -3.5 + xᵀWz + an effect of the item's own, which has the standard
    deviation `own_sd`. The seed draws W so that xᵀWz has a variance of about 1. Without `bilinear`,
    x and z each pass through a small random network first.
    """

    num_items: Count = 40
    new_items: CountOrZero = 10
    steps_per_day: Count = 1_500
    visitor_features: Count = 4
    item_features: Count = 4
    own_sd: NonNegative = 0.5
    bilinear: bool = True

    def __post_init__(self) -> None:
        if self.new_items > self.num_items:
            raise UserError("CatalogueBandit.new_items must be at most num_items.")
        self.observation_spec = {
            "visitor": tf.TensorSpec([self.visitor_features]),
            ARM_FEATURES: tf.TensorSpec([self.num_items, self.item_features]),
        }
        self.action_spec = specs.discrete_spec(self.num_items)

    def initial_state(self, keys: Keys) -> Nest:
        def weights(name: str, inputs: int, outputs: int) -> tf.Tensor:
            return keys.fold(name).normal([inputs, outputs]) / np.sqrt(inputs)

        sizes = {"visitor": self.visitor_features, "item": self.item_features}
        return {
            "weights": weights("weights", *sizes.values()) / np.sqrt(self.item_features),
            "item_seed": tf.cast(keys.fold("items").integers(2**31 - 1), tf.int64),
            **{
                side: (
                    weights(f"{side}/hidden", size, _HIDDEN_UNITS),
                    weights(f"{side}/output", _HIDDEN_UNITS, size),
                )
                for side, size in sizes.items()
            },
        }

    def draw(self, state: Nest, steps: tf.Tensor, keys: Keys) -> tuple[Nest, Draw]:
        # Item number i stands in slot i mod num_items while it is on offer.
        oldest = steps[:, None] // self.steps_per_day * self.new_items
        numbers = oldest + (np.arange(self.num_items) - oldest) % self.num_items
        drawn = Keys(state["item_seed"]).fold(numbers).normal([self.item_features + 1])
        items, own = drawn[:, :, :-1], self.own_sd * drawn[:, :, -1]
        visitor = keys.fold("visitor").normal([self.visitor_features])

        tastes = self._hidden(visitor, state["visitor"]) @ state["weights"]
        match = tf.reduce_sum(tastes[:, None] * self._hidden(items, state["item"]), axis=2)
        chances = tf.cast(tf.sigmoid(_BASE_LOGIT + match + own), tf.float64)
        clicks = keys.fold("click").uniform([self.num_items], dtype=tf.float64) < chances
        context = {"visitor": visitor, ARM_FEATURES: items}
        return state, Draw(
            context=context, expected_rewards=chances, rewards=tf.cast(clicks, tf.float64)
        )

    def _hidden(self, features: tf.Tensor, network: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        """What the clicks depend on."""
        if self.bilinear:
            return features
        return np.sqrt(2) * tf.nn.relu(features @ network[0]) @ network[1]
