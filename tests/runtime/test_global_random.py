"""An environment that draws from the global generators is as repeatable as any other."""

import random
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rl_train import Workers
from rl_train.agents import Uniform
from rl_train.envs import GymEnv
from rl_train.loop.settings import Plan
from rl_train.loop.setup import Setup
from rl_train.runtime import global_random
from rl_train.vector import attributes
from rl_train.vector.host_envs import HostVectorEnv
from rl_train.vector.worker_envs import WorkerVectorEnv


class Careless(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = spaces.Discrete(1000)

    def __init__(self):
        self.task = np.random.rand() + random.random()

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        draws = [np.random.randn(), random.gauss(), self.action_space.sample(), self.task]
        return draws, 0.0, False, False, {}


gymnasium.register("Careless-v0", Careless, max_episode_steps=5)


def make():
    return Setup(Plan(partial(GymEnv, "Careless-v0"), Uniform), 0).env


def play(batch, steps):
    seen = []
    for _ in range(steps):
        with global_random.borrowed():
            seen.append(batch.step(np.zeros(2, np.int32)).next_observation)
    return np.array(seen)


def started(seed=3):
    batch = HostVectorEnv([make(), make()])
    batch.initialize(seed)
    return batch


def test_each_copy_has_its_own_streams_on_the_same_task():
    seen = play(started(), 8)
    assert (seen[:, 0, :3] != seen[:, 1, :3]).all()
    assert len(set(seen[..., 3].flat)) == 1
    assert (seen[..., :3] != play(started(4), 8)[..., :3]).all()


def test_a_restart_and_workers_draw_the_same_numbers():
    unbroken, broken, restarted = play(started(), 8), started(), started()
    play(broken, 3)
    assert not restarted.restore(broken.snapshot()).any()
    np.testing.assert_array_equal(play(restarted, 5), unbroken[3:])

    built = global_random.fixed()(partial(GymEnv, "Careless-v0"))
    workers = WorkerVectorEnv(built(), built, 2, Workers(2))
    try:
        workers.initialize(3)
        np.testing.assert_array_equal(play(workers, 8), unbroken)
    finally:
        workers.close()


@pytest.mark.parametrize("library", [random, np.random])
def test_the_callers_own_draws_are_not_disturbed(library):
    library.seed(1)
    expected = library.random()
    library.seed(1)
    play(started(), 2)
    assert library.random() == expected


def test_streams_that_take_turns_draw_what_pythons_own_generators_do():
    streams, twins = [global_random.Streams() for _ in range(2)], [*map(random.Random, (5, 6))]
    with global_random.borrowed():
        for seed, each in enumerate(streams, 5):
            each.seed(seed)
        for _ in range(700):
            for each, twin in zip(streams, twins, strict=True):
                each.put_in_place()
                assert (random.random(), random.gauss()) == (twin.random(), twin.gauss())


def test_a_stream_whose_first_draw_comes_late_has_lost_none():
    late, other, twin = global_random.Streams(), global_random.Streams(), random.Random(5)
    with global_random.borrowed():
        late.seed(5)
        for count in (0, 0, 0, 312, 0, 1):  # 312 floats use up the generator's block.
            other.seed(6)
            late.put_in_place()
            assert all(random.random() == twin.random() for _ in range(count))


def test_only_an_environment_with_none_of_the_users_code_goes_without():
    noisy = partial(gymnasium.wrappers.TransformReward, func=lambda reward: random.random())
    envs = GymEnv("CartPole-v1"), GymEnv("CartPole-v1", wrappers=(noisy,)), GymEnv("Careless-v0")
    assert [*map(attributes.has_users_code, envs)] == [False, True, True]


@pytest.mark.parametrize("seed", [1, None])
def test_tensorflows_seed_is_put_back(seed):
    def draws(is_disturbed):
        tf.random.set_seed(seed)
        tf.random.uniform([])
        if is_disturbed:
            with global_random.tensorflow_seeded(5):
                tf.random.uniform([])
        return list(tf.random.uniform([4]))

    assert (draws(True) == draws(seed is None)) == (seed is not None)
