from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import trained
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toy_envs import Delayed, Parity

from rl_train import Adam, Keys, Linear, Priorities, Replay, UserError
from rl_train.agents import DQN, LinUCB
from rl_train.replay.priorities import PriorityIndex, SumTree


def sampler_with(errors, capacity, **settings):
    sampler = PriorityIndex(Priorities(**settings), capacity)
    sampler.initialize()
    sampler.update(tf.range(len(errors)), errors)
    return sampler


def test_rows_are_drawn_in_proportion_to_their_priority():
    errors = np.random.default_rng(0).normal(size=300)
    sampler = sampler_with(errors, 5000, exponent=0.7, epsilon=0.01)
    # Batches of two: in large ones, stratifying would hide any fault but a gross one.
    draws = tf.vectorized_map(lambda n: sampler.draw(2, Keys(0).fold(n)), tf.range(30_000))
    masses = (np.abs(errors) + 0.01) ** 0.7
    counts = np.bincount(draws.numpy().ravel(), minlength=300)
    assert len(counts) == 300
    assert stats.chisquare(counts, 60_000 * masses / masses.sum()).pvalue > 0.01


@given(st.lists(st.sampled_from([0, 0, 1e-12, 0.1, 3, 1e9]), min_size=1, max_size=300).filter(any))
def test_the_tree_never_finds_a_leaf_without_mass(masses):
    tree = SumTree(len(masses))
    tree.set(tf.range(len(masses)), np.full(len(masses), 1e15))  # To be written over.
    tree.set(tf.range(len(masses)), np.array(masses, float))
    quantiles = np.linspace(0, 1, 41)
    found = tree.find(quantiles).numpy()
    assert np.take(masses, found).all()
    shares = np.cumsum([0, *masses]) / sum(masses)
    assert (shares[found] - 1e-9 <= quantiles).all()
    assert (quantiles <= shares[found + 1] + 1e-9).all()


def test_the_trees_depth_is_logarithmic():
    assert [len(SumTree(size).levels) for size in (1, 16, 17, 10**4, 10**6)] == [1, 1, 2, 4, 5]


def test_weights_follow_the_schedule_and_new_rows_come_first():
    sampler = sampler_with([1.0, -4.0], 3, exponent=1, importance=Linear(0.5, 1, 100))
    sampler.add(tf.constant([2]))
    for step, weight in ((0, 0.5), (100, 0.25)):
        got = sampler.weights(tf.range(3), np.int64(step))
        np.testing.assert_allclose(got, [1, weight, weight], rtol=1e-5)


def test_the_loop_reports_errors_back_and_still_learns_the_true_values():
    agent = partial(DQN, epsilon=1.0, discount=0.9, target_every=50, dueling=True)
    agent = partial(agent, optimizer=Adam(Linear(0.01, 0.0, 3000)))
    trainer = trained(Delayed, agent, 3000, replay=Replay(500, priorities=Priorities()))
    values = trainer.agent.scores(tf.constant([0, 1]))
    np.testing.assert_allclose(values, [[0.5, 0.9], [1, 1]], atol=0.01)
    assert np.median(trainer.snapshot()["replay"]["priorities/tree/0"][:500]) < 0.1


def test_an_agent_that_sees_each_row_once_refuses_priorities():
    with pytest.raises(UserError, match=r"Replay\.priorities None"):
        trained(Parity, LinUCB, 0, replay=Replay(priorities=Priorities()))
