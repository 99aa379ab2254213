import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_train import Keys, Transition
from rl_train.replay import ReplayBuffer, frames

STACK, FLAG = tf.TensorSpec([2, 3], tf.uint8), tf.TensorSpec((), tf.bool)
SPEC = Transition(STACK, FLAG, tf.TensorSpec((), tf.float64), STACK, FLAG, FLAG)


def play(replays, num_envs, additions, end_chance, seed):
    random = np.random.default_rng(seed)

    def new_frames():
        return random.integers(256, size=(num_envs, 2, 1), dtype=np.uint8)

    stack = new_frames().repeat(3, axis=2)
    for step in range(0, additions * num_envs, num_envs):
        following = np.concatenate([stack[..., 1:], new_frames()], axis=2)
        terminated, truncated, dropped = random.random((3, num_envs)) < end_chance
        row = Transition(stack, dropped, random.random(num_envs), following, terminated, truncated)
        for replay in replays:
            replay.add(row, np.int64(step))
            replay.end_episodes(dropped, step + num_envs)
        ended = (terminated | truncated | dropped)[:, None, None]
        stack = np.where(ended, new_frames(), following)


@settings(max_examples=12)
@given(
    st.integers(4, 30),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([0.02, 0.4]),
    st.data(),
)
def test_a_row_equals_that_of_a_plain_replay_or_has_no_weight(
    capacity, num_envs, n_step, end_chance, data
):
    plain, once, restored = (
        ReplayBuffer(SPEC, capacity, num_envs, 0.9, n_step, stacks_frames=stacks)
        for stacks in (False, True, True)
    )
    additions = data.draw(st.integers(1, 40))
    play([plain, once], num_envs, additions, end_chance, data.draw(st.integers(0, 99)))
    restored.restore(once.snapshot(additions * num_envs))
    expected, got = (
        replay.sample(60, Keys(0), np.int64(additions * num_envs)) for replay in (plain, restored)
    )
    kept = got.weight.numpy() > 0
    assert kept.all() if end_chance < 0.1 else kept.any()
    for name in ("observation", "next_observation", "reward", "discount"):
        np.testing.assert_array_equal(getattr(got, name)[kept], getattr(expected, name)[kept])


def test_a_million_atari_steps_take_under_8_gb():
    stack = tf.TensorSpec([84, 84, 4], tf.uint8)
    assert frames.ring_size(stack, 10**6, 16) * 84 * 84 + 10**6 * 100 < 8e9
