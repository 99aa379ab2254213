import numpy as np

from rl_train import Keys
from rl_train.runtime import xla


def test_the_quick_sort_gives_the_order_of_a_stable_one_also_among_ties():
    draws = Keys(0).uniform([2, 20_000])
    assert len(np.unique(draws[0])) < 20_000
    order = xla.compiled(xla.ascending)(draws)
    np.testing.assert_array_equal(order, np.argsort(draws, kind="stable"))
