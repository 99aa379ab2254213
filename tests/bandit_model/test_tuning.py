import numpy as np
import pytest
from sums import append

from rl_train.bandit_model import tuning
from rl_train.bandit_model.model import Model, save_model
from rl_train.bandit_model.ridge import SeparateRewards, Settings, Sums
from rl_train.tables.encoder import Encoder

AUTO = Settings("auto", "auto")


def rows(size, prior_weight=16.0, noise=3.0, arms=4, width=6):
    random = np.random.default_rng(0)
    inputs = AUTO.inputs(random.normal(size=(size, width - 1)))
    played = random.integers(arms, size=size)
    weights = random.normal(size=(arms, width)) * noise / np.sqrt(prior_weight)
    means = 20 + np.einsum("nw,nw->n", inputs, weights[played])
    return inputs, played, means + noise * random.normal(size=size)


def summed(inputs, arms, rewards, decay=1.0):
    sums = Sums.zeros(arms.max() + 1, inputs.shape[1])
    append(sums, inputs, arms, rewards, decay)
    return sums


def test_auto_agrees_with_the_gaussian_process_on_the_rows_themselves():
    inputs, arms, rewards = rows(150, prior_weight=3)
    kernel, ones = inputs @ inputs.T * (arms[:, None] == arms), np.ones(150)
    fits = []
    for prior in tuning.PRIOR_WEIGHTS:
        inverse = np.linalg.inv(np.eye(150) + kernel / prior)
        level = ones @ inverse @ rewards / inverse.sum()
        error = (rewards - level) @ inverse @ (rewards - level)
        deviance = 149 * np.log(error) - np.linalg.slogdet(inverse)[1] + np.log(inverse.sum())
        means = level + kernel / prior @ inverse @ (rewards - level)
        fits.append((deviance + np.log(prior) ** 2 / 4, prior, np.sqrt(error / 149), means))
    _, prior, noise, means = min(fits)
    policy = SeparateRewards("LinUCB", AUTO, summed(inputs, arms, rewards))
    assert (policy.prior_weight, policy.alpha) == pytest.approx((prior, 0.8 * noise))
    assert policy.scores(inputs)[0][np.arange(150), arms] == pytest.approx(means)


@pytest.mark.parametrize("prior_weight", [0.25, 16, 256])
def test_auto_finds_the_prior_weight_and_noise_that_made_the_rewards(prior_weight):
    policy = SeparateRewards("LinUCB", AUTO, summed(*rows(20_000, prior_weight, arms=20)))
    assert policy.prior_weight == prior_weight
    assert policy.alpha == pytest.approx(0.8 * 3, rel=0.02)


@pytest.mark.parametrize("half_life", [None, 40])
def test_a_stored_model_updated_with_the_second_half_equals_one_fitted_whole(tmp_path, half_life):
    inputs, arms, rewards = rows(200)
    values = {"alpha": "auto", "prior_weight": "auto", "half_life": half_life}
    settings, encoder = Settings(**values), Encoder.for_numbers(list("abcde"), inputs[:, :5])
    first = summed(inputs[:100], arms[:100], rewards[:100], settings.decay)
    save_model(tmp_path, "LinTS", values, range(4), encoder, **vars(first))
    model = Model.read(tmp_path)
    assert model.settings == settings
    append(model.sums, inputs[100:], arms[100:], rewards[100:], settings.decay)
    updated, whole = (
        SeparateRewards("LinTS", settings, sums).scores(inputs)
        for sums in (model.sums, summed(inputs, arms, rewards, settings.decay))
    )
    np.testing.assert_allclose(updated, whole, rtol=1e-9)


def play(contexts, pay, settings=AUTO):
    """LinUCB as it learns in a simulation, after every reward."""
    sums, played = Sums.zeros(pay.shape[1], contexts.shape[1]), []
    for x, rewards in zip(contexts[:, None], pay, strict=True):
        played.append(sum(SeparateRewards("LinUCB", settings, sums).scores(x)).argmax())
        append(sums, x, np.array(played[-1:]), rewards[played[-1:]])
    return played


def test_an_arm_that_starts_with_a_heavy_loss_is_tried_again():
    pay = np.tile([0.0, 5.0], (200, 1))
    pay[:3, 1] = -35
    assert play(np.ones((200, 1)), pay)[-50:].count(1) > 45


@pytest.mark.parametrize("noise", [0, 0.05])
def test_no_arm_of_many_is_given_up_before_it_has_had_a_fair_chance_to_pay(noise):
    random = np.random.default_rng(0)
    classes = random.integers(20, size=1_500)
    contexts = (random.normal(size=(20, 10))[classes] + 0.7 * random.normal(size=(1_500, 10))) / 1.2
    pay = np.eye(20)[classes] + noise * random.normal(size=(1_500, 20))
    played = play(AUTO.inputs(contexts), pay)
    assert len(set(classes[played == classes])) >= 19


def test_an_arm_that_a_large_log_shows_to_be_bad_is_left_alone():
    arms = (np.arange(100_000) < 60).astype(int)
    rewards = np.random.default_rng(0).normal(size=len(arms)) - arms
    policy = SeparateRewards("LinUCB", AUTO, summed(np.ones((len(arms), 1)), arms, rewards))
    assert sum(policy.scores(np.ones((1, 1)))).argmax() == 0
