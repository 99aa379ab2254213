"""What the agents that learn by gradient descent share."""

from abc import abstractmethod

import tensorflow as tf

from rl_train.interfaces import Agent, Batch, Update
from rl_train.keys import Keys
from rl_train.specs import Nest


class NeuralAgent(Agent):
    """An update in two halves, so that gradients can be averaged over devices between them."""

    @abstractmethod
    def gradients(self, batch: Batch, keys: Keys) -> tuple[Nest, Update]:
        """The loss's gradients. Changes nothing."""

    @abstractmethod
    def apply(self, gradients: Nest, step: tf.Tensor) -> None:
        """Steps the optimisers and moves the targets."""

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        gradients, update = self.gradients(batch, keys)
        self.apply(gradients, step)
        return update


def chosen(values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """`values[i, action[i]]` for [B, actions] and [B]. A gather's gradient would be a scatter."""
    return tf.reduce_sum(values * tf.one_hot(action, values.shape[1]), axis=1)
