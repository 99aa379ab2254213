import numpy as np
import tensorflow as tf
from harness import row_keys
from scipy import stats

from rl_train import Keys


def test_draws_have_the_distributions_that_they_name():
    keys = row_keys(20_000)
    assert stats.kstest(keys.uniform((), -1.0, 3.0), stats.uniform(-1, 4).cdf).pvalue > 0.01
    assert stats.kstest(keys.normal((), tf.float64), stats.norm.cdf).pvalue > 0.01
    assert stats.kstest(Keys(1).normal([20_000]), stats.norm.cdf).pvalue > 0.01
    assert stats.chisquare(np.bincount(keys.integers(7), minlength=7)).pvalue > 0.01


def test_seeds_streams_rows_and_columns_are_uncorrelated():
    keys = row_keys(20_000)
    pair = keys.uniform([2]).numpy()
    others = [keys.fold("a"), keys.fold("b"), keys.fold(0), row_keys(20_000, seed=1)]
    draws = [*pair.T, np.roll(pair[:, 0], 1), *(each.uniform() for each in others)]
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.03


def test_a_row_draws_the_same_alone_in_a_batch_and_under_xla():
    def draw(rows):
        return Keys(3).fold(rows).uniform([4])

    in_batch = tf.function(draw, jit_compile=True)(tf.range(10))
    np.testing.assert_array_equal(in_batch[7], draw(tf.constant([7]))[0])
