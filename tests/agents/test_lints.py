from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import STEP, batch_of, built, row_keys, trained
from scipy import stats

from rl_train import Keys, specs
from rl_train.agents import LinTS
from rl_train.envs import LinearBandit


@pytest.fixture
def act():
    both = tf.TensorSpec([1], tf.float64), specs.discrete_spec(2)
    agent = built(LinTS, *both, alpha=2, prior_weight=1, intercept=False)
    agent.update(batch_of(np.ones((3, 1)), [0, 0, 0], [0, 1, 2]), Keys(0), STEP)
    return lambda seed=0, **options: agent.act(
        np.ones((20_000, 1)), row_keys(20_000, seed), STEP, **options
    ).action.numpy()


def test_an_arm_is_played_as_often_as_the_posterior_says_it_is_best(act):
    # Arm 0 is N(3/4, (α/2)²) and arm 1 is N(0, α²).
    assert act(explore=True).mean() == pytest.approx(stats.norm.cdf(-0.75 / np.sqrt(5)), abs=0.01)


def test_acting_is_greedy_unless_asked(act):
    assert not act().any()


def test_the_draws_follow_the_seed(act):
    assert (act(explore=True) == act(explore=True)).all()
    assert (act(explore=True) != act(seed=1, explore=True)).any()


def test_a_masked_arm_is_never_played(act):
    assert act(explore=True, mask=[[False, True]]).all()


def test_recovers_the_weights_of_the_arms_that_matter():
    agent = trained(LinearBandit, partial(LinTS, alpha=0.1, prior_weight=1), 8000, num_envs=8).agent
    weights = agent.policy_variables()["ridge/weights"].numpy()
    np.testing.assert_allclose(weights[4], [*range(4, 19), 0], atol=0.01)
