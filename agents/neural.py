"""What the agents that learn by gradient descent share."""

import tensorflow as tf


def chosen(values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """`values[i, action[i]]` for [B, actions] and [B]. A gather's gradient would be a scatter."""
    return tf.reduce_sum(values * tf.one_hot(action, values.shape[1]), axis=1)
