import numpy as np
import pytest
import tensorflow as tf

from rl_train import Keys
from rl_train.runtime import xla


def test_the_quick_sort_gives_the_order_of_a_stable_one_also_among_ties():
    draws = Keys(0).uniform([2, 20_000])
    assert len(np.unique(draws[0])) < 20_000
    order = xla.compiled(xla.ascending)(draws)
    np.testing.assert_array_equal(order, np.argsort(draws, kind="stable"))


@pytest.mark.parametrize(("threads", "barriers"), [(1, 1), (2, 0)])
def test_only_a_program_for_one_thread_has_barriers(threads, barriers, monkeypatch):
    monkeypatch.setattr(tf.config.threading, "get_intra_op_parallelism_threads", lambda: threads)
    traced = xla.compiled(xla.materialized).function.get_concrete_function(tf.TensorSpec([2]))
    kinds = [op.type for op in traced.graph.get_operations()]
    assert kinds.count("XlaOptimizationBarrier") == barriers
