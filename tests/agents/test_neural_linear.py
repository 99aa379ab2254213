from functools import partial

import numpy as np
import pytest
from harness import STEP, row_keys, trained
from toy_envs import Parity

from rl_train import MLP, Adam, UserError
from rl_train.agents import LinTS, NeuralLinear
from rl_train.storage import migrations


def test_the_posterior_is_a_numpy_ridge_solve_on_the_window_and_the_rows_since():
    learner = partial(NeuralLinear, network=MLP((5,)), refit_every=40, window=60, prior_weight=2.0)
    trainer = trained(Parity, learner, 100, num_envs=4)
    # The last refit was at step 80, on steps 20 to 79.
    rows = {name: column[20:] for name, column in trainer.driver.replay.snapshot(100).items()}
    policy = {name: value.numpy() for name, value in trainer.agent.policy_variables().items()}
    hidden = (
        rows["observation"] @ policy["features/hidden/0/kernel"] + policy["features/hidden/0/bias"]
    )
    features = np.c_[np.maximum(hidden, 0), np.ones(80)]
    for arm in range(2):
        x, reward = features[rows["action"] == arm], rows["reward"][rows["action"] == arm]
        expected = np.linalg.solve(x.T @ x + 2 * np.eye(6), x.T @ reward)
        np.testing.assert_allclose(policy["ridge/weights"][arm], expected, atol=1e-5)


def test_learns_what_a_linear_agent_cannot_and_is_greedy_unless_asked():
    neural, linear = (
        trained(Parity, agent, 1000, eval_episodes=500)
        for agent in (partial(NeuralLinear, alpha=30, optimizer=Adam(0.01)), LinTS)
    )
    assert neural.evaluator.evaluate(0, 1000)["eval_return"] > 0.9
    assert linear.evaluator.evaluate(0, 1000)["eval_return"] < 0.8
    act = partial(neural.agent.act, np.full((200, 2), 0.5), row_keys(200), STEP)
    assert (len(set(act().action.numpy())), len(set(act(explore=True).action.numpy()))) == (1, 2)


def test_a_network_with_no_hidden_layer_is_refused():
    with pytest.raises(UserError, match="at least one hidden layer"):
        trained(Parity, partial(NeuralLinear, network=MLP(())), 0)


@pytest.fixture(scope="module")
def normalized():
    learner = partial(NeuralLinear, network=MLP((5,)), refit_every=40, window=60, prior_weight=2.0)
    return trained(Parity, learner, 100, num_envs=4, normalize_observations=True)


def test_with_normalisation_all_rows_are_on_the_scale_of_the_last_refit(normalized):
    rows = normalized.driver.replay.snapshot(100)
    policy = normalized.snapshot()["policy"]
    until_refit = rows["observation"][:80]
    inputs = (rows["observation"][20:] - until_refit.mean(0)) / until_refit.std(0)
    hidden = inputs @ policy["features/hidden/0/kernel"] + policy["features/hidden/0/bias"]
    features = np.c_[np.maximum(hidden, 0), np.ones(80)]
    for arm in range(2):
        played = rows["action"][20:] == arm
        x, reward = features[played], rows["reward"][20:][played]
        expected = np.linalg.solve(x.T @ x + 2 * np.eye(6), x.T @ reward)
        np.testing.assert_allclose(policy["ridge/weights"][arm], expected, atol=1e-5)


def test_rows_that_release_1_stored_normalised_are_loaded_as_raw_ones(normalized):
    parts = normalized.snapshot()
    raw = parts["learner"].pop("recent/raw_observation")
    shift, scale = (parts["policy"][f"normalizer/observation/{n}"] for n in ("shift", "scale"))
    parts["learner"]["recent/observation"] = (raw - shift) * scale
    normalized.restore(migrations.checkpoint_parts(parts, 1, normalized.agent.learner_variables()))
    loaded = normalized.agent.learner_variables()["recent/raw_observation"]
    np.testing.assert_allclose(loaded, raw, atol=1e-6)
