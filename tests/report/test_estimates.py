import numpy as np
import pytest
from scipy import stats

from rl_train.report import estimates
from rl_train.report.estimates import Estimate, compare


@pytest.mark.parametrize("seeds", [5, 10, 20])
def test_intervals_cover_a_known_mean_95_times_in_100(seeds):
    # A column is one study. The normal quantile would cover 88%, 92% and 93.5%.
    studies = np.random.default_rng(seeds).normal(40, 7, (seeds, 20_000))
    means, margins = estimates.means_and_margins(studies)
    assert np.mean(abs(means - 40) <= margins) == pytest.approx(0.95, abs=0.005)
    in_table = estimates.estimate(studies[:, 0])
    assert (in_table.mean, in_table.margin) == pytest.approx((means[0], margins[0]))


def test_mean_and_margin_by_hand():
    # The standard error is sqrt(2.5 / 5), and t with 4 degrees of freedom is 2.7764.
    assert estimates.estimate([1, 2, 3, 4, 5]) == Estimate(3, pytest.approx(1.9632, abs=1e-4))
    assert estimates.estimate([7]) == Estimate(7, None)


def test_interquartile_mean_drops_a_quarter_at_each_end():
    assert estimates.interquartile_mean([1000, 1, 2, 3, 4, 9, 10, -50]) == (2 + 3 + 4 + 9) / 4


def test_pairing_finds_a_small_steady_gain_among_very_different_seeds():
    first, second = {0: 10, 1: 200, 2: 3000}, {2: 3006, 1: 205, 0: 14}
    paired = compare(first, second, sign=-1)
    assert paired.paired and paired.probability == 1
    assert paired.difference == Estimate(-5, pytest.approx(4.3027 / 3**0.5, abs=1e-4))
    assert paired.p_value == pytest.approx(stats.ttest_rel([10, 200, 3000], [14, 205, 3006]).pvalue)
    assert compare(first, second, sign=1).probability == 0


def test_other_seeds_get_welchs_test_and_every_pairing():
    result = compare({0: 1, 1: 4, 2: 6}, {0: 4, 5: 0}, sign=1)
    welch = stats.ttest_ind([1, 4, 6], [4, 0], equal_var=False)
    assert not result.paired
    assert result.probability == pytest.approx(4.5 / 6)
    assert result.p_value == pytest.approx(welch.pvalue)
    assert result.difference.margin == pytest.approx(welch.confidence_interval().high - 5 / 3)


@pytest.mark.parametrize(("seeds", "gap", "p_value"), [(5, 0, 1), (2, 3, 0.5), (7, 3, 1 / 64)])
def test_equal_gaps_count_as_coin_tosses(seeds, gap, p_value):
    first, second = (dict.fromkeys(range(seeds), value) for value in (500, 500 - gap))
    assert compare(first, second, sign=1).p_value == p_value


def test_holm_by_hand():
    adjusted = estimates.holm([0.04, None, 0.01, 0.03])
    assert adjusted == [pytest.approx(0.06), None, pytest.approx(0.03), pytest.approx(0.06)]


@pytest.mark.parametrize(
    ("mean", "margin", "text"),
    [
        (12345.6, 78.9, "12,346 ± 79"),
        (-0.12345, 0.02, "-0.123 ± 0.020"),
        (499.9, 0.04, "499.90 ± 0.04"),
        (500, 1e-13, "500 ± 0"),
        (0, 0, "0 ± 0"),
        (3, None, "3.00"),
        (99.97, None, "100"),
    ],
)
def test_intervals_are_written_with_the_digits_that_matter(mean, margin, text):
    assert Estimate(mean, margin).text() == text
