from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from rl_train import Keys, UserError
from rl_train.envs import DatasetBandit, DriftingLinearBandit, LinearBandit, WheelBandit


def draws(env, count, batch=None, seed=0):
    """Contexts, expected rewards and rewards of the first `count` decisions."""
    state, parts = env.initial_state(Keys(seed)), []
    for steps in np.arange(count).reshape(-1, batch or count):
        state, draw = env.draw(state, tf.constant(steps), Keys(seed).fold(steps))
        parts.append((draw.context, draw.expected_rewards, draw.rewards))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


@pytest.mark.parametrize(
    "env",
    [LinearBandit, WheelBandit, DriftingLinearBandit, partial(DatasetBandit, builtin="digits")],
)
def test_decisions_depend_on_the_seed_and_not_on_the_batch(env):
    whole = draws(env(), 60)
    for batch in (1, 12):
        for expected, got in zip(whole, draws(env(), 60, batch), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-12)
    assert not np.allclose(whole[0], draws(env(), 60, seed=1)[0])


@pytest.mark.parametrize("env", [LinearBandit, WheelBandit, DriftingLinearBandit])
def test_the_noise_has_the_standard_deviation_that_is_named(env):
    _, means, rewards = draws(env(noise_sd=3), 800)
    assert (rewards - means).std() == pytest.approx(3, rel=0.04)


def test_the_stationary_problem():
    contexts, means, _ = draws(LinearBandit(), 500)
    assert set(contexts.flat) == set(range(-10, 10))
    np.testing.assert_array_equal(means[:, 2], contexts @ np.arange(2, 17))
    assert set(means.argmax(1)) == {0, 4}
    assert len(set(draws(LinearBandit(weights="random"), 500)[1].argmax(1))) == 5


def test_a_drift_rotates_two_neighbouring_rows_by_the_angle():
    env = DriftingLinearBandit(angle_mean=0.3, angle_sd=0)
    start = env.initial_state(Keys(0))
    before = start["weights"].numpy()
    unmoved, moved = (
        env.draw(start, np.array([step]), Keys(0).fold([step]))[0]["weights"].numpy()
        for step in (7, 8)
    )
    np.testing.assert_array_equal(unmoved, before)
    first, second = np.flatnonzero((moved != before).any(axis=1))
    assert second == first + 1
    rotation = np.array([[np.cos(0.3), -np.sin(0.3)], [np.sin(0.3), np.cos(0.3)]])
    np.testing.assert_allclose(moved[[first, second]], rotation @ before[[first, second]])


def test_the_wheels_means_are_right_on_its_axes_and_with_a_low_prize():
    points = np.array([[0.1, 0.1], [0.7, 0.7], [0.7, -0.7], [-0.7, 0.7], [-0.7, -0.7], [0, 0.9]])
    assert np.argmax(WheelBandit()._means(points), 1).tolist() == [0, 1, 2, 3, 4, 1]
    np.testing.assert_array_equal(WheelBandit(high_mean=0.5)._means(points)[1], [1.2, 0.5, 1, 1, 1])


def test_the_wheels_contexts_are_uniform_on_the_disc():
    contexts, means, _ = draws(WheelBandit(), 20_000)
    assert np.linalg.norm(contexts, axis=1).max() <= 1
    np.testing.assert_allclose(
        np.bincount(means.argmax(1)) / 20_000, [0.64] + [0.09] * 4, atol=0.01
    )


TABLE = "colour,size,Kind\nred,1,b\nblue,,a\n,3,c\nred,5,b\n"


def test_a_table_with_categories_and_gaps_is_dealt_once_a_pass(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    env = DatasetBandit("t.csv", "kind")
    contexts, means, rewards = draws(env, 8)
    assert env.table_arm_names == ["a", "b", "c"]
    assert np.isfinite(contexts).all()
    assert len(np.unique(contexts[:4], axis=0)) == 4
    np.testing.assert_array_equal(means[:4].sum(0), [1, 2, 1])
    np.testing.assert_array_equal(rewards, means)


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (TABLE, {"label": "knd"}, "Did you mean 'Kind'"),
        (TABLE, {}, "Set DatasetBandit.label"),
        (TABLE, {"label": "kind", "features": ["kind"]}, "is the label"),
        (TABLE, {"label": "kind", "builtin": "digits"}, "Set one of"),
        ("x,y\n1,a\n2,a\n", {"label": "y"}, "holds 1"),
        ("x,y\n1,a\ninf,b\n3,a\n", {"label": "y"}, "line 3, column 'x'"),
    ],
)
def test_a_table_that_cannot_be_played_is_refused(tmp_path, table, settings, message):
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(UserError, match=message):
        DatasetBandit("t.csv", **settings)


def test_copies_of_a_row_come_last_and_rows_that_are_equal_by_chance_are_no_copies(tmp_path):
    def table(features, labels):
        lines = [",".join(map(str, [*row, y])) for row, y in zip(features, labels, strict=True)]
        (tmp_path / "t.csv").write_text("\n".join(["a,b,c,d,e,y", *lines]))
        return DatasetBandit("t.csv", "y")

    random = np.random.default_rng(0)
    fine, coarse = random.normal(size=(50, 5)), random.choice(["u", "v", "w"], (200, 5))
    oversampled = table([*fine] * 4, ["p", "q"] * 100)
    assert oversampled.rows_before_repeat == len(np.unique(draws(oversampled, 50)[0], axis=0)) == 50
    assert table([*fine] * 4, ["p"] * 100 + ["q"] * 100).rows_before_repeat == 200
    assert table(coarse, coarse[:, 0]).rows_before_repeat == 200


def test_tags_and_dates_are_read_as_such_and_unclear_dates_stay_categories(tmp_path):
    days = [f"{1 + n % 4:02}/{1 + n // 4:02}/2026" for n in range(16)]
    rows = (f"x|{'yz'[n % 2]},2026-01-{n + 10},{day},{n % 2}" for n, day in enumerate(days))
    (tmp_path / "t.csv").write_text("\n".join(["tags,joined,day,y", *rows]))
    columns = DatasetBandit("t.csv", "y").table_encoder.columns
    assert [len(column.feature_names) for column in columns] == [3, 1, 16]


COSTS = {"pass": 0, "eat": {"a": 5, "b": [5, -35], "c": [1, 2, 6]}}


def test_a_reward_table_gives_exact_means_and_rewards_at_equal_odds(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    env = DatasetBandit("t.csv", "kind", rewards=COSTS)
    _, means, rewards = draws(env, 4000)
    assert env.table_arm_names == ["pass", "eat"]
    assert not np.any([means[:, 0], rewards[:, 0]])
    for mean, outcomes in ((5, {5}), (-15, {5, -35}), (3, {1, 2, 6})):
        paid = rewards[means[:, 1] == mean, 1]
        assert (set(paid), paid.mean()) == (outcomes, pytest.approx(mean, rel=0.1))


@pytest.mark.parametrize(
    ("eat", "message"),
    [
        ({"a": 1, "b": 1}, "no reward for the class 'c'"),
        ({"a": 1, "b": 1, "C": 1}, "class 'C', which the table lacks. Did you mean 'c'"),
        ("5", "must be a number"),
    ],
)
def test_a_reward_table_that_does_not_fit_is_refused(tmp_path, eat, message):
    (tmp_path / "t.csv").write_text(TABLE)
    with pytest.raises(UserError, match=message):
        DatasetBandit("t.csv", "kind", rewards={"pass": 0, "eat": eat})
