import numpy as np
import pytest
import tensorflow as tf
from scipy import linalg

from rl_train import UserError
from rl_train.agents.ridge import Ridge


def fitted(features, arms, rewards, batch, num_arms=3, prior_weight=2.0, half_life=None):
    ridge = Ridge(num_arms, features.shape[1], prior_weight, half_life)
    ridge.initialize()
    add = tf.function(ridge.add, jit_compile=True)
    for start in range(0, len(arms), batch):
        rows = slice(start, start + batch)
        add(features[rows], arms[rows].astype(np.int32), rewards[rows])
    return ridge


def exact(features, arms, rewards, queries, half_life=None):
    """Means and widths by a QR solve, which never forms the squares of the features."""
    ages = np.arange(len(arms))[::-1]
    scale = np.sqrt(0.5 ** (ages / half_life)) if half_life else np.ones(len(arms))
    means, widths = [], []
    for arm in range(3):
        kept = scale * (arms == arm)
        q, r = np.linalg.qr(
            np.vstack([features * kept[:, None], np.sqrt(2) * np.eye(features.shape[1])])
        )
        means.append(queries @ linalg.solve_triangular(r, q[: len(arms)].T @ (rewards * kept)))
        widths.append(np.linalg.norm(linalg.solve_triangular(r, queries.T, trans="T"), axis=0))
    return np.transpose(means), np.transpose(widths)


def problem(size, columns):
    random = np.random.default_rng(0)
    plain = random.normal(size=(size + 200, 4))
    time = 1.7e9 + 60.0 * random.permutation(size + 200)[:, None]
    features = {
        "plain": plain,
        "scales": plain * [1, 10, 100, 1000],
        "timestamp": np.hstack([plain, time, time**0]),
        "two timestamps": np.hstack([plain, time, time + 1000 * plain[:, :1] ** 2, time**0]),
    }[columns]
    arms = random.integers(3, size=size)
    rewards = plain[np.arange(size), arms] + 1 + random.normal(0, 0.1, size)
    return features[:size], arms, rewards, features[size:]


@pytest.mark.parametrize("half_life", [None, 20.0])
@pytest.mark.parametrize("batch", [1, 8, 64])
def test_the_weights_equal_a_numpy_ridge_solve_whatever_the_batch(batch, half_life):
    *data, queries = problem(128, "plain")
    ridge = fitted(*data, batch, half_life=half_life)
    means, widths = exact(*data, queries, half_life)
    np.testing.assert_allclose(ridge.means(queries), means, atol=1e-10)
    np.testing.assert_allclose(ridge.widths(queries), widths, rtol=1e-10)


@pytest.mark.parametrize("half_life", [None, 1000.0])
@pytest.mark.parametrize("columns", ["scales", "timestamp", "two timestamps"])
def test_badly_scaled_features_give_the_arms_of_an_accurate_solve(columns, half_life):
    *data, queries = problem(20_000, columns)
    ridge = fitted(*data, 50, half_life=half_life)
    bounds = ridge.means(queries) + ridge.widths(queries)
    np.testing.assert_array_equal(
        np.argmax(bounds, 1), np.argmax(sum(exact(*data, queries, half_life)), 1)
    )


def test_a_row_counts_half_after_a_half_life_even_if_its_arm_rests():
    arms = np.array([0] + [1] * 63)
    ridge = fitted(np.ones((64, 1)), arms, np.ones(64), 8, half_life=63.0)
    assert ridge.variables["gram"][0, 0, 0].numpy() == pytest.approx(0.5)


@pytest.mark.parametrize("spoiled", [0, 2], ids=["context", "reward"])
def test_a_nan_row_changes_no_state(spoiled):
    *data, _ = problem(9, "plain")
    clean = fitted(*(column[:8] for column in data), 1)
    data[spoiled][8] = np.nan
    for name, variable in fitted(*data, 1).variables.items():
        np.testing.assert_array_equal(variable, clean.variables[name])


def test_statistics_still_move_past_2_to_the_24_rows():
    ridge = fitted(np.ones((1, 1)), np.zeros(1), np.ones(1), 1, num_arms=1)
    for name in ("gram", "counts"):
        ridge.variables[name].assign(np.full(ridge.variables[name].shape, 2**24))
    ridge.add(tf.ones([1, 1], tf.float64), tf.zeros([1], tf.int32), tf.ones([1], tf.float64))
    assert (
        ridge.variables["gram"].numpy().item()
        == ridge.variables["counts"].numpy().item()
        == 2**24 + 1
    )


def test_a_model_that_cannot_fit_is_refused():
    with pytest.raises(UserError, match="1,000,000 features"):
        Ridge(5, 10**6, 1.0)
