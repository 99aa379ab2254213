"""The exploration rule of a model that learns in batches."""

import numpy as np
import pytest
from sums import append

from rl_train.bandit_model import solving
from rl_train.bandit_model.policy import Policy, RewardModel
from rl_train.bandit_model.ridge import Settings, Sums
from rl_train.bandit_model.shared_sums import SharedSums

AUTO = Settings()
RANDOM = np.random.default_rng(0)
VISITORS = AUTO.inputs(RANDOM.normal(size=(30_000, 3)))
ARMS, LUCK = RANDOM.integers(3, size=30_000), RANDOM.random(30_000)
CLICKS = 1.0 * (np.take([0.18, 0.15, 0.1], ARMS) > LUCK)


def shares(sums, agent="LinUCB", settings=AUTO):
    allowed = np.ones((300, len(sums.counts)), bool)
    chances = solving.policy(agent, settings, sums).probabilities(VISITORS[:300], allowed, 0.0)
    assert chances.min() >= 0 and chances.sum(axis=1) == pytest.approx(1)
    return chances.mean(axis=0)


def test_the_chances_by_hand():
    class Given(RewardModel):
        caution, noise, alphas = 1, 2.0, 1.0
        rows, errors = np.full(4, 999.0), np.array([0.1, 0, 0, 0])

        def predict(self, inputs):
            return np.array([[1.0, 0.9, 0.5, 7.0]]), np.array([[0.05, 0.2, 0.1, 0.0]])

    # The lower bounds are 0.8, 0.5 and 0.3. Arms 0 and 1 might beat the leader, by 0.05 and 0.1.
    second = 2 / 3 * (0.025 + 0.975 / (1 + 60 * 0.3 / 2))
    found = Policy(Given(), False).probabilities(np.ones((1, 1)), np.arange(4)[None] < 3, 0.3)
    assert found[0] == pytest.approx([0.7 * (1 - second) + 0.1, 0.7 * second + 0.1, 0.1, 0])


@pytest.mark.parametrize("agent", ["LinUCB", "LinTS"])
@pytest.mark.parametrize("settings", [AUTO, Settings(1.0, 1.0)], ids=["auto", "fixed"])
@pytest.mark.parametrize("earned", [[], [0], [1], [1, 1], [-5, -5], [1] * 6, [300] + [0] * 200])
def test_arms_with_little_evidence_get_little_traffic_together(agent, settings, earned):
    sums = append(Sums.zeros(6, 4), VISITORS, ARMS, CLICKS)
    append(sums, VISITORS[: len(earned)], np.full(len(earned), 3), np.array(earned, float))
    assert shares(sums, agent, settings)[3:].sum() < (0.04 if len(earned) < 10 else 0.15)


@pytest.mark.parametrize(("agent", "decay"), [("LinUCB", 1), ("LinTS", 1), ("LinUCB", 0.99977)])
def test_a_good_new_arm_is_found_within_a_week_and_a_bad_one_is_dropped(agent, decay):
    random, sums = np.random.default_rng(1), append(Sums.zeros(5, 4), VISITORS, ARMS, CLICKS, decay)
    for _ in range(7):
        arms = random.choice(5, 2000, p=shares(sums, agent))
        clicks = random.binomial(1, np.take([0.18, 0.15, 0.1, 0.02, 0.3], arms))
        append(sums, VISITORS[:2000], arms, 1.0 * clicks, decay)
    found = shares(sums, agent)
    assert found[4] > 0.9 and found[3] < 0.03


@pytest.mark.parametrize(("known", "size"), [(3, 0.5), (60, 100.0)])
def test_an_arm_borrows_no_trust_from_a_few_others_or_from_ones_unlike_it(known, size):
    features = np.append(np.linspace(-1, 0.4, known), size)[:, None]
    arms = np.arange(30_000) % known
    clicks = 1.0 * (0.2 + 0.1 * features[arms, 0] > LUCK)
    assert shares(append(SharedSums.zeros(features, 4), VISITORS, arms, clicks))[-1] < 0.04


def test_a_dozen_rows_without_a_click_leave_the_traffic_spread():
    arms = np.repeat([0, 1, 2], [6, 4, 2])
    assert shares(append(Sums.zeros(3, 4), VISITORS[:12], arms, np.zeros(12))).max() < 0.75


def test_the_chances_are_the_same_in_any_units_and_even_before_any_row():
    def chances(scale, offset):
        sums = Sums.zeros(4, 4)
        return shares(append(sums, VISITORS[:900], ARMS[:900], scale * CLICKS[:900] + offset))

    for units in ((100, 50), (1e-6, 0), (1e9, -3e9)):
        assert chances(*units) == pytest.approx(chances(1, 0), abs=1e-6)
    assert shares(Sums.zeros(4, 4)) == pytest.approx([0.25] * 4)


@pytest.mark.parametrize("agent", ["LinUCB", "LinTS"])
@pytest.mark.parametrize("sums", [Sums.zeros(4, 4), SharedSums.zeros(VISITORS[:4], 4)])
def test_one_row_has_the_chances_that_it_has_in_a_batch(agent, sums):
    policy = solving.policy(agent, AUTO, append(sums, VISITORS[:200], ARMS[:200], CLICKS[:200]))
    allowed = np.arange(4) != np.arange(20)[:, None] % 5
    alone = [policy.probabilities(*row, 0.07) for row in zip(VISITORS[:20], allowed, strict=True)]
    np.testing.assert_allclose(alone, policy.probabilities(VISITORS[:20], allowed, 0.07), 1e-9)


@pytest.mark.parametrize("offset", [-10, -300, 30])
def test_fixed_settings_do_not_take_an_unknown_arm_for_a_good_one_at_any_level(offset):
    sums = append(Sums.zeros(5, 4), VISITORS, ARMS, CLICKS + offset)
    append(sums, VISITORS[:2] / [3, 3, 3, 1], np.array([3, 3]), np.full(2, offset + 1.0))
    assert shares(sums, settings=Settings(1.0, 1.0))[3:].sum() < 0.04
