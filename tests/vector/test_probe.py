"""Copies of an environment that are not equal, independent and stateless."""

import itertools
import os
import random
import warnings
import weakref
from functools import partial
from unittest import mock

import gymnasium
import numpy as np
import pytest
from harness import trained

from rl_train import UserError, Workers
from rl_train.agents import DQN, Uniform
from rl_train.envs import GymEnv
from rl_train.envs.gym_env import GymFunction
from rl_train.errors import RunWarning
from rl_train.vector import probe


class Plain(gymnasium.Env):
    """Its episodes have `length` steps, each of which pays `pay()`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    length = 8

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def look(self):
        return np.float32([self.time])

    def pay(self):
        return 1.0

    def step(self, action):
        self.time += 1
        return self.look(), self.pay(), self.time >= self.length, False, {}


def on(make, steps=0, agent=Uniform, **settings):
    return trained(partial(GymFunction, make), agent, steps, **settings)


def probed(make, steps=100):
    return probe.of_host(partial(GymFunction, make), steps)


@pytest.mark.parametrize(
    ("length", "steps", "most"),
    [(200, 1_000, 100), (200, 10_000, 400), (200, 50_000, 500), (1, 5_000, 50), (7, 10, 14)],
)
def test_it_takes_two_episodes_or_a_hundredth_of_the_run(length, steps, most):
    taken = itertools.count()

    class Counted(Plain):
        def pay(self):
            return next(taken) * 0.0

    Counted.length = length
    assert probed(Counted, steps).repeats
    assert most * 0.9 <= next(taken) <= most


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", "LunarLander-v3"])
def test_a_stock_environment_is_found_sound(name):
    found = probe.of_host(partial(GymEnv, name), 20_000)
    assert (found.repeats, found.may_remember, found.shares_simulator) == (True, False, False)
    for steps in (10, 1_000):
        shorter = probe.of_host(partial(GymEnv, name), steps).record
        assert len(shorter) >= 3
        assert shorter == found.record[: len(shorter)]


@pytest.mark.parametrize(
    "draw",
    [
        lambda env: env.np_random.random(),
        lambda env: np.random.default_rng().random(),
        lambda env: np.random.RandomState().random(),
        lambda env: random.Random().random(),
    ],
)
def test_a_constructor_draws_one_task_for_all_copies(draw):
    drawn = []

    class Drawn(Plain):
        def __init__(self):
            drawn.append(draw(self))

    on(Drawn, num_envs=3)
    assert len(drawn) > 3
    assert len(set(drawn)) == 1
    assert draw(Plain()) != draw(Plain())


@pytest.mark.parametrize(
    "make", [np.random.default_rng, np.random.RandomState, random.Random, None]
)
def test_a_generator_that_reset_does_not_seed_follows_the_episodes_seed(make):
    class Noisy(Plain):
        def __init__(self):
            self.parts = {"noise": make()} if make else {}

        def reset(self, *, seed=None, options=None):
            return super().reset()

        def pay(self):
            return self.parts.get("noise", self.np_random).random()

    trainer = on(Noisy, eval_episodes=4)
    first, again, other = map(trainer.evaluate, (0, 0, 1))
    assert trainer.probe.repeats
    assert first == again != other
    assert first["eval_return_sd"] > 0.05


def test_a_wrapper_that_samples_its_space_repeats():
    class Slippery(gymnasium.ActionWrapper):
        def action(self, action):
            return self.action_space.sample()

    assert probed(lambda: Slippery(gymnasium.make("CartPole-v1"))).repeats


def test_copies_that_are_different_tasks_are_refused():
    shared = np.random.default_rng(0)

    class Drawn(Plain):
        def __init__(self):
            self.pay = partial(float, shared.random())

    with pytest.raises(UserError, match=r"Two copies .* constructor"):
        on(Drawn)


@pytest.mark.parametrize("chance", [0.02, 0.5])
def test_noise_that_no_seed_reaches_is_not_taken_for_anything_worse(chance):
    outside = random.Random(0)

    class Live(Plain):
        def pay(self):
            return float(outside.random() < chance)

    for Live.length in (1, 6) * 20:
        found = probed(Live)
        assert not (found.fault)
        assert not (found.shares_simulator)


def one_simulator(noise=float):
    class Shared(Plain):
        world = {}  # noqa: RUF012
        time = property(
            lambda self: self.world["time"], lambda self, time: self.world.update(time=time)
        )

        def look(self):
            return np.float32([self.time + noise()])

    return Shared


@pytest.mark.parametrize("noise", [float, random.Random(0).random])
def test_several_copies_on_one_simulator_are_refused(noise):
    with pytest.raises(UserError, match=r"num_envs = 1.*Workers\.processes = 4"):
        on(one_simulator(noise), num_envs=4)


@pytest.mark.parametrize("settings", [{}, {"num_envs": 2, "workers": Workers(2)}])
def test_an_evaluation_on_the_one_simulator_leaves_training_where_it_was(settings):
    trainer = on(one_simulator(), 6, DQN, eval_episodes=5, **settings)
    assert trainer.evaluate(0)["eval_return"] == 8
    trainer.take_back_copies()
    trainer.driver.run(26)
    seen = trainer.driver.replay.snapshot(32)["observation"][:: trainer.plan.env_count, 0]
    trainer.close()
    assert seen[:16].tolist() == [*range(8)] * 2


def test_a_simulator_with_one_connection_trains_and_is_evaluated():
    open_ = set()

    class Connected(Plain):
        def __init__(self):
            if open_:
                raise RuntimeError("The connection is in use.")
            open_.add(self)

        def close(self):
            open_.discard(self)

    assert on(Connected, 4, eval_episodes=3).evaluate(0)["eval_return"] == 8


def test_a_simulator_that_crashes_in_a_worker_does_not_take_the_probes_process_along():
    class Crashing(Plain):
        def pay(self):
            os._exit(3)

    env = partial(GymFunction, Crashing)
    assert probe.of_host(env, 100, patience=60).record == []


class Days(Plain):
    """The next day comes after `every` episodes, and shows only in the reward."""

    def __init__(self, every=1):
        self.episodes, self.every = -1, every

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def pay(self):
        return self.episodes // self.every / self.length


@pytest.mark.filterwarnings("ignore:The same seed")
@pytest.mark.parametrize(("every", "mean"), [(1, 9.5), (10, 0.5)])
def test_every_evaluation_plays_the_same_recorded_days(every, mean):
    trainer = on(partial(Days, every), eval_episodes=20)
    assert [trainer.evaluate(0)["eval_return"] for _ in range(3)] == [mean] * 3


def test_an_environment_that_does_not_repeat_is_reported():
    with pytest.warns(RunWarning, match="The same seed and actions gave .* another episode"):
        on(Days)


def test_a_restart_names_the_count_that_a_curriculum_has_lost():
    parts = on(partial(Days, 1_000), 20).snapshot()
    with pytest.warns(RunWarning, match=r"keeps Days\.episodes .* will differ"):
        on(partial(Days, 1_000)).restore(parts)
    with warnings.catch_warnings(action="error", category=RunWarning):
        on(Plain).restore(on(Plain, 20).snapshot())


class Centred(gymnasium.ObservationWrapper):
    centre = 5.0

    def observation(self, observation):
        self.centre += 0.1 * (float(observation[0]) - self.centre)
        return observation - self.centre


@pytest.mark.parametrize("wrapper", [gymnasium.wrappers.NormalizeObservation, Centred])
def test_a_wrapper_that_keeps_statistics_of_observations_is_refused(wrapper):
    for settings in ({}, {"eval_episodes": 1, "eval_env": partial(GymFunction, Plain)}):
        with pytest.raises(UserError, match=f"wrapper {wrapper.__name__} .*normalize_observations"):
            on(lambda: wrapper(Plain()), **settings)


def test_statistics_that_stand_still_are_no_fault():
    def frozen():
        env = gymnasium.wrappers.NormalizeObservation(Plain())
        env.update_running_mean = False
        return env

    assert on(frozen, eval_episodes=1).evaluate(0)["eval_return"] == 8


def test_whatever_an_environment_holds_does_not_upset_the_probe():
    import Box2D

    class Cluttered(Plain):
        def __init__(self):
            self.world, self.gone = Box2D.b2World(), weakref.proxy(Plain())
            self.ragged, self.huge, self.endless = [[1], [2, 3]], 10**400, itertools.count()
            self.itself = {"env": self, "mock": mock.MagicMock()}

    assert on(Cluttered, 8).snapshot()["loop"]["step"] == 8
