import numpy as np
import pytest

from rl_train.bandit_model import solving
from rl_train.bandit_model.experience import Experience, RewardRange, weights_of
from rl_train.bandit_model.ridge import Settings, Sums
from rl_train.bandit_model.shared_sums import SharedSums

AUTO = Settings()


def targeted(aim, size=40_000):
    """Arm 1 goes mostly to those who buy most anyway, and lowers everyone's chance by 0.04."""
    random = np.random.default_rng(0)
    age = random.uniform(-1.7, 1.7, (size, 1))
    chance = np.where(keen := np.abs(age[:, 0]) < 0.7, aim, 1 - aim)
    arms = 1 * (random.random(size) < chance)
    bought = random.binomial(1, np.where(keen, 0.3, 0.08) - 0.04 * arms)
    return AUTO.inputs(age), arms, 1.0 * bought, np.where(arms, chance, 1 - chance)


def effect(experience):
    means, _ = solving.rewards("LinUCB", AUTO, experience.balanced()).scores(np.array([[0, 1.0]]))
    return means[0, 1] - means[0, 0]


def blank(shared):
    return Experience(SharedSums.zeros(np.eye(2), 2) if shared else Sums.zeros(2, 2))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("aim", [0.5, 0.9, 0.97])
def test_weights_remove_the_loggers_aim_in_spite_of_a_few_tiny_propensities(shared, aim):
    inputs, arms, rewards, propensities = targeted(aim)
    propensities[np.flatnonzero(arms * rewards)[:3]] = 1e-9
    (experience := blank(shared)).append(inputs, arms, rewards, 1.0, weights_of(propensities, 2))
    assert effect(experience) == pytest.approx(-0.04, abs=0.02)


@pytest.mark.parametrize("decay", [1.0, 0.999])
def test_rows_give_the_same_model_in_any_batches_though_the_first_have_no_propensities(decay):
    *columns, propensities = targeted(0.9, 3000)
    propensities[:1000] = np.nan
    weights, whole, batched = weights_of(propensities, 2), blank(False), blank(False)
    whole.append(*columns, decay, weights)
    for rows in np.split(np.arange(3000), [1000, 1200]):
        batched.append(*(each[rows] for each in columns), decay, weights[rows])
        assert (batched.weighted is None) == (rows[0] == 0)
    assert effect(batched) == pytest.approx(effect(whole), rel=1e-9)


@pytest.mark.parametrize(
    ("rewards", "limits"),
    [
        ([0] * 200 + [1] * 9 + [1e6, 9999, -1e6], (-2, 3)),
        ([0] * 200 + [1, 1e6], (-2, 3)),
        ([0] * 200 + [1] * 9 + [50] * 4, (-100, 150)),
        ([0] * 200 + [1], (-np.inf, np.inf)),
        ([0, 1, 1, 1e6], (-np.inf, np.inf)),
    ],
)
def test_a_reward_is_wild_until_its_size_has_come_up_four_times(rewards, limits):
    found = RewardRange()
    for batch in np.array_split(np.random.default_rng(0).permutation(rewards), 3):
        found.include(batch)
    assert found.limits() == limits
