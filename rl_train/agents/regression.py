"""What LinUCB and LinTS ask of their regression."""

from abc import ABC, abstractmethod

import tensorflow as tf

from rl_train.components import exploration
from rl_train.interfaces import Decision
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables


class Regression(ABC):
    """`features` describe a batch of B decisions, in the model's own way."""

    variables: Variables
    """All that acting reads."""

    @abstractmethod
    def initialize(self) -> None:
        """Forgets all rows."""

    @abstractmethod
    def means(self, features: Nest) -> tf.Tensor:
        """Each arm's expected reward, [B, arms]."""

    @abstractmethod
    def widths(self, features: Nest) -> tf.Tensor:
        """The standard deviation of each mean, in units of the noise's. [B, arms]."""

    @abstractmethod
    def add(self, features: Nest, arms: tf.Tensor, rewards: tf.Tensor) -> None:
        """Takes in rows in time order. A row that is not finite is left out."""

    @abstractmethod
    def solve(self) -> None:
        """Works out afresh all that follows from the sums."""

    def after_warm_start(self) -> None:
        self.solve()  # The source may have had another prior weight.

    def learner_variables(self) -> Variables:
        return {}

    def noise(self) -> tf.Tensor:
        """What `alpha='auto'` is a multiple of: one number, or one for each arm."""
        raise NotImplementedError

    def ranks(self, bounds: tf.Tensor) -> tf.Tensor:
        """Numbers in the order of `bounds`, and equal where only rounding tells those apart."""
        return bounds


def thompson(means: tf.Tensor, spreads: tf.Tensor, keys: Keys, mask: tf.Tensor | None) -> Decision:
    """The best arm under weights drawn from the posterior, anew for each row and arm."""
    # Only the weights' product with the features matters, and that is one normal number.
    scores = means + spreads * keys.normal([means.shape[1]], tf.float64)
    return Decision(exploration.best_action(scores, mask))
