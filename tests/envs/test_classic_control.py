import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from harness import row_keys
from scipy import stats

from rl_train.envs import Acrobot, CartPole, MountainCar, Pendulum

# Each with the half-width of a box of states that holds its walls, goals and speed limits.
TWINS = {
    "CartPole-v1": (CartPole, [2.5, 3, 0.25, 3]),
    "Acrobot-v1": (Acrobot, [np.pi, np.pi, 4 * np.pi, 9 * np.pi]),
    "MountainCar-v0": (MountainCar, [1.2, 0.07]),
    "Pendulum-v1": (Pendulum, [10, 8]),
}


@pytest.mark.parametrize("name", TWINS)
def test_equals_gymnasium_step_for_step(name):
    ours, theirs = TWINS[name][0](), gymnasium.make(name).unwrapped
    theirs.action_space.seed(0)
    states = np.random.default_rng(0).uniform(-1, 1, (500, len(TWINS[name][1]))) * TWINS[name][1]
    step = tf.function(lambda state, action: ours.step(state, action, None), jit_compile=True)
    endings = set()
    for _ in range(4):
        actions = np.array(
            [theirs.action_space.sample() for _ in states], ours.action_spec.dtype.name
        )
        stepped, rewards, terminated = (value.numpy() for value in step(states, actions))
        observations = ours.observe(stepped).numpy()
        for row, state in enumerate(states):
            theirs.reset()
            theirs.state = state.copy()
            observation, reward, ended, *_ = theirs.step(actions[row])
            np.testing.assert_allclose(observations[row], observation, rtol=1e-6, atol=1e-6)
            assert (rewards[row], terminated[row]) == (pytest.approx(reward), ended)
            endings.add(bool(ended))
        states = stepped
    assert endings == {False, name != "Pendulum-v1"}


@pytest.mark.parametrize("name", TWINS)
def test_starts_and_time_limit_are_gymnasiums(name):
    ours, theirs = TWINS[name][0](), gymnasium.make(name)
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    starts = np.array([theirs.reset(seed=seed)[0] for seed in range(1000)])
    for our, their in zip(
        ours.observe(ours.reset(row_keys(1000))).numpy().T, starts.T, strict=True
    ):
        assert stats.ks_2samp(our, their).pvalue > 0.001
