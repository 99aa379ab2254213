from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import trained
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toy_envs import Forever

from rl_train import Keys, Replay, Rounds, UserError
from rl_train.agents import DQN
from rl_train.envs import CartPole, GymEnv
from rl_train.interfaces import Transition
from rl_train.replay import ReplayBuffer

SCALAR, FLAG = tf.TensorSpec((), tf.uint8), tf.TensorSpec((), tf.bool)
SPEC = Transition(SCALAR, SCALAR, tf.TensorSpec((), tf.float64), SCALAR, FLAG, FLAG)


def filled(capacity, num_envs, additions):
    replay = ReplayBuffer(SPEC, capacity, num_envs, 0.9)
    for step in range(0, additions * num_envs, num_envs):
        number, no = tf.cast(tf.range(num_envs) + step, tf.uint8), tf.zeros([num_envs], tf.bool)
        row = Transition(number, number, tf.cast(number, tf.float64), number + 1, no, no)
        replay.add(row, np.int64(step))
    return replay


@given(st.integers(1, 12), st.integers(1, 4), st.integers(1, 12))
def test_samples_are_whole_rows_from_among_the_newest(capacity, num_envs, additions):
    replay, step = filled(capacity, num_envs, additions), additions * num_envs
    batch = replay.sample(500, Keys(0), np.int64(step))
    assert set(batch.observation.numpy()) == set(range(max(0, step - replay.capacity), step))
    assert batch.observation.dtype == tf.uint8
    np.testing.assert_array_equal(batch.next_observation, batch.reward + 1)


@given(st.integers(2, 30), st.integers(1, 3), st.integers(1, 25), st.integers(2, 6), st.randoms())
def test_n_step_returns_equal_a_plain_python_reference(
    capacity, num_envs, additions, n_step, random
):
    spec = SPEC._replace(costs=tf.TensorSpec([2], tf.float64))
    replay, steps = ReplayBuffer(spec, capacity, num_envs, 0.9, n_step), additions * num_envs
    rewards = np.array([random.uniform(-1, 1) for _ in range(steps)])
    endings = np.array(random.choices(["none", "terminated", "truncated"], [5, 1, 1], k=steps))
    for step in range(0, steps, num_envs):
        now = np.arange(step, step + num_envs, dtype=np.uint8)
        flags = (endings[now] == "terminated", endings[now] == "truncated")
        costs = np.outer(rewards[now], [2, -3])
        replay.add(Transition(now, now, rewards[now], now + 100, *flags, costs), np.int64(step))

    batch = replay.sample(40, Keys(0), np.int64(steps))
    for row, first in enumerate(batch.observation.numpy().tolist()):
        total, discount = 0.0, 1.0
        for last in range(first, steps, num_envs)[:n_step]:
            total, discount = total + discount * rewards[last], discount * 0.9
            if endings[last] != "none":
                break
        expected = (total, discount * (endings[last] != "terminated"), last + 100)
        got = (batch.reward, batch.discount, batch.next_observation)
        assert tuple(column[row].numpy() for column in got) == pytest.approx(expected, abs=1e-6)
        assert batch.costs[row].numpy() == pytest.approx([2 * total, -3 * total], abs=1e-6)


def test_sampling_is_uniform():
    batch = filled(20, 2, 13).sample(20_000, Keys(0), np.int64(26))
    assert stats.chisquare(np.bincount(batch.index)).pvalue > 0.01


HOST = partial(GymEnv, "toy_envs:HostCounter-v0")


@pytest.mark.parametrize(
    ("env", "last_discount"),
    [
        (partial(Forever, terminates=False), 0.5),
        (partial(Forever, terminates=True), 0),
        (partial(HOST, max_episode_steps=3), 0.5),
        (partial(HOST, kwargs={"lengths": [3]}), 0),
    ],
    ids=["tensor-truncated", "tensor-terminated", "host-truncated", "host-terminated"],
)
def test_only_termination_stops_bootstrapping_and_no_row_spans_a_reset(env, last_discount):
    settings = {"num_envs": 2, "replay": Replay(12), "rounds": Rounds(warmup_steps=100)}
    rows = trained(env, partial(DQN, discount=0.5), 12, **settings).driver.replay.in_order()
    np.testing.assert_array_equal(rows.observation[:, 0], np.repeat([0, 1, 2] * 2, 2))
    np.testing.assert_array_equal(rows.next_observation[:, 0], np.repeat([1, 2, 3] * 2, 2))
    np.testing.assert_array_equal(rows.discount, np.repeat([0.5, 0.5, last_discount] * 2, 2))
    np.testing.assert_array_equal(rows.reward, 1)


def test_a_replay_that_cannot_fit_is_refused_before_it_is_allocated():
    with pytest.raises(UserError, match=r"needs 100,000\.0 GB.*Replay.capacity to at most"):
        trained(CartPole, DQN, 0, replay=Replay(10**12))


def test_a_sequence_is_one_environments_steps_and_stops_counting_at_the_newest():
    batch = filled(20, 2, 13).sample(200, Keys(0), np.int64(26), length=4)
    steps, counts = batch.reward.numpy(), batch.weight.numpy() > 0
    assert counts[:, 0].all() and not counts.all()
    np.testing.assert_array_equal(np.diff(steps), 2 * counts[:, 1:])
    assert set(steps[~counts]) == {24, 25}
