import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from rl_train import specs
from rl_train.datasets.recording import Recording
from rl_train.evaluate import fitted_q
from rl_train.evaluate.fitted_q import judge


def record(act, step, episodes=150, limit=8, first=lambda random: 0):
    random, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        state = first(random)
        for time in range(limit):
            action = act(state, random)
            later, reward, ended = step(state, action, random)
            rows.append((state, action, reward, episode, not ended and time < limit - 1, ended))
            state = later
            if ended:
                break
    state, action, reward, episode, has_next, ended = map(np.array, zip(*rows, strict=True))
    return Recording(
        observation_spec=tf.TensorSpec((), tf.float64),
        action_spec=tf.TensorSpec(action.shape[1:], action.dtype),
        observation=state.astype(float),
        action=action,
        reward=reward.astype(float),
        episode=episode,
        has_next=has_next,
        terminated=ended,
        is_step=np.ones(len(rows), bool),
    )


def chain(state, action, random):
    """Staying pays the state's number. Going on costs 1, but from state 3 pays 5 and ends."""
    if action == 0:
        return state, state, False
    return state + 1, 5 if state == 3 else -1, state == 3


def coin(state, random):
    return int(random.integers(2))


def on_all(log, actions, seed=0):
    return judge(log, np.asarray(actions), np.ones(len(log.returns), bool), seed)


@pytest.fixture(scope="module")
def log():
    return record(coin, chain)


@pytest.mark.parametrize(("stop", "value"), [(0, 0), (2, -2 + 6 * 2), (3, -3 + 5 * 3), (4, -3 + 5)])
def test_it_finds_the_exact_return_up_to_the_time_limit_or_a_true_end(log, stop, value):
    found = on_all(log, 1 * (log.observation < stop))
    assert found.value == pytest.approx(value, abs=0.5)
    assert abs(found.value - value) < 2 * found.error
    assert found.difference == pytest.approx(found.value - log.returns.mean())
    assert found.count == 150


def test_a_gap_is_no_transition(log):
    is_lost = (log.observation == 2) & (np.arange(len(log.reward)) % 2 == 0) & log.has_next
    fields = ("observation", "action", "reward", "episode", "terminated", "is_step")
    kept = {name: getattr(log, name)[~is_lost] for name in fields}
    gappy = dataclasses.replace(
        log, has_next=(log.has_next & ~np.roll(is_lost, -1))[~is_lost], **kept
    )
    steps = fitted_q.sample_steps(
        gappy, np.ones_like(gappy.action), np.ones(150, bool), 10**4, np.random.default_rng(0)
    )
    new, _ = fitted_q.q_regression.fit(
        steps, np.ones(3), np.ones(len(steps.state)), 1, 1e-3, np.random.default_rng(0)
    )
    assert new.value == pytest.approx(-3, abs=0.01)  # A leap over state 2 would reach the prize.


def test_the_last_reward_before_a_cut_counts():
    def step(state, action, random):
        return state + 1, 10 * action * (state == 2), False

    log = record(coin, step, limit=3)
    assert on_all(log, np.ones_like(log.action)).value == pytest.approx(10, abs=0.5)


def test_a_true_end_does_not_shorten_the_time_limit(log):
    lengths = [1, 2, 2, 4]  # The first ends truly, and the others are cut.
    episode = np.arange(4).repeat(lengths)
    rows = {name: getattr(log, name)[:9] for name in ("observation", "action", "reward")}
    rows |= {"has_next": np.diff(episode, append=4) == 0, "is_step": np.ones(9, bool)}
    short = dataclasses.replace(log, episode=episode, terminated=np.arange(9) == 0, **rows)
    assert fitted_q._in_time(short) == pytest.approx([1, 1, 1 / 3, 1 / 3])


def test_long_episodes_keep_a_large_offset_out_of_the_difference():
    log = record(coin, lambda s, a, random: (a, 1e6 + s, False), episodes=4, limit=2_501)
    assert on_all(log, np.ones_like(log.action)).difference == pytest.approx(1_250, rel=0.03)


def test_a_dict_in_any_units_and_two_choices_at_once(log):
    state = log.observation.astype(int)
    other = dataclasses.replace(
        log,
        observation_spec={"at": specs.discrete_spec(99), "far": tf.TensorSpec([2], tf.float64)},
        observation={"at": state, "far": np.column_stack([1e12 + state, 0 * state])},
        action=np.column_stack([log.action + 7, np.arange(len(state)) % 3]),
        reward=1e-6 * log.reward,
    )
    found = on_all(other, np.column_stack([(state < 3) + 7, 0 * state]))
    assert found.value == pytest.approx(12e-6, rel=0.1)


def drift(state, action, random):
    return state + action / 1e3, -(state**2), False


def test_a_quantity_is_judged_within_its_noise_and_not_beyond():
    log = record(lambda s, random: random.normal(-200 * s, 300), drift, 60, 5, lambda _: 1.0)
    found = on_all(log, -500 * log.observation)
    assert found.value == pytest.approx(-sum(0.25**n for n in range(5)), abs=0.15)
    assert "never did" in on_all(log, np.full(300, 2e3)).obstacle


def test_a_seed_gives_the_same_bits(log):
    actions = 1 * (log.observation < 2)
    assert on_all(log, actions, seed=3) == on_all(log, actions, seed=3)


@pytest.mark.parametrize(
    ("rule", "step", "other"),
    [
        (lambda s, _: -200 * s, drift, lambda s: -210 * s),
        (lambda s, _: 300 - 600 * (s > 0), drift, lambda s: 300 - 600 * (s > 0.02)),
    ],
)
def test_a_log_with_no_noise_judges_only_its_logger(rule, step, other):
    log = record(rule, step, first=lambda random: random.normal())
    assert "no noise" in on_all(log, other(log.observation)).obstacle
    same = on_all(log, log.action)
    assert (same.value, same.difference, same.obstacle) == (log.returns.mean(), 0, "")


def test_the_logger_with_other_luck_is_no_different(log):
    found = on_all(log, np.random.default_rng(1).integers(2, size=len(log.action)))
    assert abs(found.difference) < 2 * found.difference_error


def test_the_error_counts_which_actions_happened_to_be_drawn():
    log = record(coin, lambda state, action, random: (0, action, True), 400)
    found = on_all(log, np.ones_like(log.action))
    assert found.difference_error == pytest.approx(0.5 / 400**0.5, rel=0.2)


def test_an_untried_action_matters_only_where_the_policy_goes():
    log = record(lambda s, random: 1 if s == 3 else coin(s, random), chain)
    state = log.observation
    assert "never did" in on_all(log, 1 * (state < 3)).obstacle
    assert on_all(log, 1 * (state < 1)).value == pytest.approx(-1 + 7, abs=0.5)
    assert "never took" in on_all(log, np.where(state == 2, -1, 1)).obstacle
    assert not on_all(log, np.where(state == 2, -1, state < 1)).obstacle


def test_a_policy_that_gets_stuck_in_a_rare_state_is_not_better():
    def corridor(state, action, random):
        """Action 1 goes on to the prize, but in the side room, at -1, it goes nowhere."""
        if state < 0:
            return state if action else 1, 0, False
        if state == 0 and action == 0:
            return -1, 0, False
        return state + action, state + action == 3, state + action == 3

    def act(state, random):
        return int(random.random() < (0.1 if state else 0.9))

    log = record(act, corridor, limit=30)
    found = on_all(log, 1 * (log.observation != 0))
    assert found.obstacle or found.value - 2 * found.error < 0


def test_luck_that_the_policy_has_learnt_does_not_flatter_it():
    def step(state, action, random):
        return 0, random.normal(), True

    log = record(coin, step, 3_000, first=lambda random: random.integers(150))
    judged, state = np.arange(3_000) % 2 == 0, log.observation.astype(int)
    luck = np.bincount(state, log.reward * (2 * log.action - 1) * ~judged)
    actions = 1 * (luck > 0)[state]
    flattered, fair = on_all(log, actions), judge(log, actions, judged)
    assert flattered.difference > 3 * flattered.difference_error
    assert abs(fair.difference) < 2 * fair.difference_error


def test_what_cannot_be_fitted_is_named(log):
    assert "3 episodes" in judge(log, 1 - log.action, np.arange(150) < 2).obstacle
    assert "finite" in on_all(log, log.action * np.nan).obstacle
    endless = record(coin, lambda s, a, random: (a, 1, False))
    assert "terminated" in on_all(endless, 1 - endless.action).obstacle
