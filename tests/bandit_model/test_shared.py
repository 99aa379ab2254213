"""The shared regression against a plain one that has a column for every arm and position."""

import numpy as np
import pytest
from sums import append

from rl_train.bandit_model import probabilities, shared
from rl_train.bandit_model.ridge import Settings
from rl_train.bandit_model.shared import SharedRewards
from rl_train.bandit_model.shared_fit import choose_priors
from rl_train.bandit_model.shared_sums import SharedSums

AUTO = Settings("auto", "auto")


def with_one(matrix):
    return np.column_stack([matrix, np.ones(len(matrix))])


def columns(contexts, features, arms, num_arms):
    products = contexts[:, :, None] * with_one(features)[:, None]
    return np.column_stack([products.reshape(len(arms), -1), np.eye(num_arms)[arms]])


def policy_of(sums, settings=AUTO):
    return SharedRewards("LinUCB", settings, shared.solved(settings, sums))


def shop(rows=4000, arms=60, interaction=0.3, own=0.5):
    random = np.random.default_rng(0)
    features, contexts = random.normal(size=(arms, 3)), with_one(random.normal(size=(rows, 8)))
    played, weights = random.integers(arms, size=rows), random.normal(0, interaction, (8, 3))
    rewards = np.einsum("bi,ij,bj->b", contexts[:, :8], weights, features[played])
    rewards += random.normal(0, own, arms)[played] + random.normal(size=rows)
    return features, contexts, played, rewards


def summed(features, contexts, played, rewards, positions=None):
    sums = SharedSums.zeros(features, contexts.shape[1], np.median(rewards))
    append(sums, contexts, played, rewards, 1.0, positions)
    return sums


@pytest.mark.parametrize("decay", [1.0, 0.99])
def test_scores_are_a_plain_regressions_through_new_arms_features_and_categories(decay):
    random = np.random.default_rng(0)
    features, contexts = random.normal(size=(7, 9)), with_one(random.normal(size=(300, 8)))
    features[:, 1] = 0  # a category that comes later
    played, rewards = random.integers(5, size=300), 3 + random.normal(size=300)
    played[200:] += 1
    sums, blocks = SharedSums.zeros(np.delete(features[:5], 1, axis=1), 9), []
    for rows in (slice(100), slice(100, 200), slice(200, 300)):
        if rows.start == 100:
            sums.widen_arms(np.delete(np.arange(10), 1), 10)
            sums.add_arms(2)
        if rows.start:
            features[[3, rows.start // 100]] = random.normal(size=(2, 9))
            sums.set_features(np.arange(7)[::-1], features[::-1])
        append(sums, contexts[rows], played[rows], rewards[rows], decay)
        blocks.append(columns(contexts[rows], features[played[rows]], played[rows], 7))

    plain = np.concatenate(blocks)
    weighted = plain.T * decay ** np.arange(300)[::-1]
    inverse = np.linalg.inv(weighted @ plain + 2 * np.eye(plain.shape[1]))
    asked = columns(contexts[[0] * 7], features, np.arange(7), 7)
    means, spreads = policy_of(sums, Settings(alpha=0.5, prior_weight=2.0)).scores(contexts[:2])
    np.testing.assert_allclose(means[0], asked @ inverse @ weighted @ rewards, rtol=1e-6)
    np.testing.assert_allclose(spreads[0], 0.5 * np.diag(asked @ inverse @ asked.T) ** 0.5, 1e-6)


def test_rows_are_learnt_with_the_features_that_were_shown_and_the_context_may_grow():
    features, contexts, played, rewards = shop(300, arms=5)
    shown = features[played] + np.random.default_rng(0).integers(2, size=(300, 3))
    contexts[:150, 2] = 0  # a category that comes later
    told = np.where(shown == features[played], np.nan, shown)
    sums, ones = SharedSums.zeros(features, 8), np.ones(150)
    sums.add(np.delete(contexts[:150], 2, 1), played[:150], rewards[:150], ones, None, told[:150])
    sums.widen(np.delete(np.arange(9), 2), 9)
    later = SharedSums.zeros(features, 9)
    later.add(contexts[150:], played[150:], rewards[150:], ones, None, told[150:])
    plain = columns(contexts, shown, played, 5)
    exact = np.linalg.solve(plain.T @ plain + 2 * np.eye(41), plain.T @ rewards)
    (means,), _ = policy_of(sums + later, Settings(1, 2)).scores(contexts[-1:])
    assert means == pytest.approx(columns(contexts[[-1] * 5], features, np.arange(5), 5) @ exact)


@pytest.mark.parametrize(("interaction", "own"), [(0.3, 0.2), (0.1, 1.0)])
def test_the_chosen_prior_weights_are_those_that_made_the_rewards(interaction, own):
    priors = choose_priors(summed(*shop(interaction=interaction, own=own)))
    assert priors.interaction == pytest.approx(interaction**-2, rel=0.5)
    assert priors.own == pytest.approx(own**-2, rel=0.5)
    assert priors.context > 300


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (100, 50), (1, 1e9)])
def test_auto_scores_follow_the_rewards_units(scale, offset):
    *rows, rewards = shop(500)
    means, spreads = policy_of(summed(*rows, rewards)).scores(rows[1][:5])
    found = policy_of(summed(*rows, scale * rewards + offset)).scores(rows[1][:5])
    np.testing.assert_allclose((found[0] - offset) / scale, means, atol=1e-5)
    np.testing.assert_allclose(found[1] / scale, spreads, rtol=1e-5)


def test_rewards_that_never_vary_leave_the_least_known_arm_first():
    features, contexts, played, rewards = shop(500)
    policy = policy_of(summed(0 * features, contexts, played % 59, 0 * rewards + 7))
    assert sum(policy.scores(contexts[:1])).argmax() == 59


def test_an_arm_is_not_blamed_for_the_position_that_it_was_given():
    features, contexts, played, rewards = shop()
    shuffled = np.random.default_rng(1).integers(3, size=4000)
    positions = np.where(np.arange(4000) % 3, played % 3, shuffled)
    ranked = summed(features, contexts, played, rewards - 2.0 * positions, positions)
    assert shared.solved(AUTO, ranked).position_effects == pytest.approx([0, -2, -4], abs=0.15)
    means, _ = policy_of(summed(features, contexts, played, rewards)).scores(contexts[:5])
    np.testing.assert_allclose(policy_of(ranked).scores(contexts[:5])[0], means, atol=0.15)


def test_lints_among_many_arms_gives_the_best_their_chance_and_forbidden_ones_none():
    features, contexts, played, rewards = shop(arms=1000)
    policy = policy_of(summed(features, contexts, played, rewards))
    allowed = np.arange(1000) % np.array([[2], [100]]) == 0
    means, spreads = policy.scores(contexts[:2])
    chances = probabilities.thompson(means, spreads, allowed)
    draws = np.random.default_rng(0).normal(means, spreads, (2000, 2, 1000))
    for row, winners in enumerate(np.where(allowed, draws, -np.inf).argmax(axis=2).T):
        np.testing.assert_allclose(chances[row], np.bincount(winners, None, 1000) / 2000, atol=0.04)
    assert not chances[~allowed].any()
