import numpy as np
import pytest
from harness import STEP, row_keys, trained
from scipy import stats
from toy_envs import Target

from rl_train import specs
from rl_train.agents import Uniform
from rl_train.envs import WheelBandit


def test_allowed_actions_are_equally_likely():
    mask = np.tile([True, False, True, True], (9000, 1))
    decision = Uniform((), specs.discrete_spec(4)).act((), row_keys(9000), STEP, mask=mask)
    counts = np.bincount(decision.action)
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]]).pvalue > 0.01
    np.testing.assert_allclose(decision.probability, 1 / 3)


def test_continuous_actions_fill_their_bounds():
    actions = Uniform((), Target.action_spec).act((), row_keys(5000), STEP).action.numpy()
    np.testing.assert_allclose([actions.min(0), actions.max(0)], [[2, -1], [10, 1]], atol=0.02)


def test_its_regret_is_the_expected_one_that_every_run_reports():
    totals = trained(WheelBandit, Uniform, 32_000, num_envs=32).driver.totals()
    assert totals["regret"] == pytest.approx(totals["uniform_regret"], rel=0.02)
    assert (totals["suboptimal"] / 32_000, totals["updates"]) == pytest.approx((0.8, 0), abs=0.01)
