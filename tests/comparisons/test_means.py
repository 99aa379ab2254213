import numpy as np
import pytest
from scipy import stats

from rl_train.comparisons.means import Mean


def test_even_returns_get_students_interval():
    returns = np.array([1.0, 2, 3, 4, 5])
    expected = stats.t.interval(0.95, 4, 3, stats.sem(returns))
    assert Mean.of_returns(returns).interval() == pytest.approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_skewed_returns_are_covered_where_students_interval_falls_short(sign):
    trials = sign * np.random.default_rng(0).lognormal(size=(1_000, 50))

    def coverage(mean_of):
        ends = np.array([mean_of(each).interval() for each in trials]) - sign * np.exp(0.5)
        return np.mean((ends[:, 0] < 0) & (ends[:, 1] > 0))

    assert coverage(Mean.of) < 0.925 < coverage(Mean.of_returns) < 0.97
