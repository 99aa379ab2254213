"""The reward noise of the synthetic bandits."""

import tensorflow as tf

from rl_train.interfaces import Draw
from rl_train.keys import Keys


def noisy_draw(context: tf.Tensor, means: tf.Tensor, noise_sd: float, keys: Keys) -> Draw:
    noise = keys.fold("noise").normal([means.shape[1]], tf.float64)
    return Draw(context=context, expected_rewards=means, rewards=means + noise_sd * noise)
