"""Batches and games as rows of a VectorEnv."""

import contextlib
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from gymnasium.wrappers import vector as wrappers
from pettingzoo.utils import parallel_to_aec
from toy_rows import Counter, Leavers, counters

from rl_train import UserError
from rl_train.envs.gym_env import GymFunction
from rl_train.runtime import global_random
from rl_train.vector import row_envs
from rl_train.vector.host_envs import joined
from rl_train.vector.rounds import Round
from rl_train.vector.row_checks import CheckedRows, rows_of
from rl_train.vector.row_envs import RowsVectorEnv


class Copying(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation | {"time": observation["time"].copy()}


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:
        stack.enter_context(global_random.borrowed())

        def open_one(make, **options):
            env = stack.enter_context(contextlib.closing(GymFunction(make, **options)))
            env.put_masks_in_observation(isinstance(env.observation_spec, dict))
            return env

        yield open_one


def started(*envs):
    batch = RowsVectorEnv(envs)
    batch.initialize(0)
    return batch


def allowed(observation):
    if isinstance(observation, dict):
        return observation["action_mask"].argmax(axis=1).astype(np.int32)
    return np.ones(len(observation), np.int32)


def played(batch, count):
    """The steps of the rows that were active, and the figures of their episodes."""
    steps, figures = [], []
    for _ in range(count):
        is_active = batch.stand_ins == np.arange(len(batch.stand_ins))
        steps.append(rows_of(batch.step(allowed(batch.observation)), is_active))
        figures += batch.final_figures
    return joined(steps), figures


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "make",
    [
        counters,
        partial(counters, kind=AsyncVectorEnv, wrapper=Copying),
        lambda mode: wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(counters(mode))),
    ],
)
def test_every_active_row_is_a_real_step_with_its_true_last_observation(opened, make, mode):
    steps, figures = played(started(opened(partial(make, mode), info_metrics=["cost"])), 14)
    now, later = steps.observation["observation"], steps.next_observation["observation"]
    time, length = later["time"][:, 0], now["length"]
    np.testing.assert_array_equal(time, now["time"][:, 0] + 1)
    np.testing.assert_array_equal(steps.reward, 1)
    np.testing.assert_array_equal(steps.terminated, (time == length) & (length == 1))
    np.testing.assert_array_equal(steps.truncated, (time == length) & (length > 1))
    np.testing.assert_array_equal(steps.next_observation["action_mask"].argmin(axis=1), time % 3)
    lengths = length[time == length]
    assert set(lengths) == {1, 2, 6}
    assert figures == [{"cost": 2, "cost_sum": 2 * n, "is_success": n == 1} for n in lengths]


def test_an_agent_has_steps_only_while_it_is_in_the_game(opened):
    batch = started(*(opened(Leavers, info_metrics=["cost"]) for _ in range(2)))
    steps, figures = played(batch, 8)
    found = zip(*steps.next_observation.T, steps.reward, *steps[4:6], strict=True)
    game = [(1, 1, 1, 1, 0), *((2, time, 2, 0, time == 4) for time in range(1, 5)), (3, 3, 3, 1, 0)]
    assert sorted(found) == sorted(game * 4)
    assert sorted(each["cost_sum"] for each in figures) == sorted([1, 1, 4] * 4)
    np.testing.assert_array_equal(batch.stand_ins, [0, 1, 0, 3, 4, 3])


def finished(env, count):
    env.start_evaluating()
    one = Round(CheckedRows(env), 0, range(count))
    while one.counts.any():
        one.step(allowed(one.rows.observation))
    return one.results()[0].tolist()


@pytest.mark.parametrize(
    ("make", "count", "returns"),
    [
        (counters, 9, [1, 2, 6]),
        (partial(counters, AutoresetMode.SAME_STEP), 2, [1, 2]),
        (lambda: wrappers.NormalizeReward(counters()), 3, [1, 2, 6]),
        (partial(counters, wrapper=NormalizeReward), 3, [1, 2, 6]),
        (partial(counters, kind=AsyncVectorEnv, wrapper=NormalizeReward), 3, [1, 2, 6]),
        (Leavers, 9, [(1 + 8 + 3) / 3]),
    ],
)
def test_a_round_has_one_episode_of_each_row_in_the_tasks_own_units(opened, make, count, returns):
    assert finished(opened(make), count) == returns


def test_a_games_figures_are_means_over_its_agents(opened):
    one = Round(CheckedRows(opened(Leavers, info_metrics=["cost"])), 0, range(1))
    while one.counts.any():
        one.step(np.ones(3, np.int32))
    assert one.figures() == [{"cost": 1, "cost_sum": (1 + 4 + 1) / 3}]


@pytest.mark.parametrize("make", [partial(gymnasium.make_vec, "CartPole-v1", 4), Leavers])
def test_open_episodes_are_replayed_unless_that_would_take_too_long(opened, make, monkeypatch):
    played(first := started(opened(make)), 31)
    second = started(opened(make))
    assert not second.restore(first.snapshot()).any()
    np.testing.assert_equal(played(second, 20), played(first, 20))

    monkeypatch.setattr(row_envs, "MOST_BYTES", 0)
    played(first := started(opened(make)), 3)
    assert second.restore(first.snapshot()).all()


def test_a_batch_whose_rows_end_together_replays_only_its_open_episodes(opened):
    make = partial(SyncVectorEnv, [partial(Counter, 4)] * 2)
    steps, _ = played(first := started(opened(make)), 22)
    second = started(opened(make))
    assert not second.restore(first.snapshot()).any()
    assert (len(steps.reward), second.replayed_steps) == (44, 4)


class Silent(gymnasium.vector.VectorEnv):
    """It resets in the same step, and does not say so."""

    num_envs, single_action_space = 2, spaces.Discrete(2)
    single_observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, **metadata):
        self.metadata = metadata

    def reset(self, *, seed=None, options=None):
        return np.zeros((2, 1)), {}

    def step(self, actions):
        return np.zeros((2, 1)), np.ones(2), np.zeros(2, bool), np.array([True, False]), {}


class Unequal(Leavers):
    def action_space(self, agent):
        return spaces.Discrete(agent + 1)


def normalized_in_workers():
    return gymnasium.make_vec("CartPole-v1", 2, "async", wrappers=[NormalizeObservation])


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (Silent, r"does not say when it resets a row.*metadata\['autoreset_mode'\]"),
        (partial(Silent, autoreset_mode="SameStep"), "last observation as 'final_obs'"),
        (normalized_in_workers, "NormalizeObservation changes observations"),
        (Unequal, r"same action_space, but 1 has Discrete\(2\) and 2 has Discrete\(3\)"),
        (lambda: parallel_to_aec(Leavers()), "take turns.*aec_to_parallel"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(opened, make, words):
    with pytest.raises(UserError, match=words):
        played(started(opened(make)), 2)
