from dataclasses import replace

import numpy as np
import pytest

from rl_train.comparisons.means import Mean
from rl_train.logged import crossfit, estimators, nuisances, verdicts
from rl_train.logged.candidates import candidates
from rl_train.logged.estimators import Overlap, Terms
from rl_train.logged.evaluation import evaluate
from rl_train.logged.log import Rows
from rl_train.logged.replay import replay

UNIFORM, LINUCB, LINTS = candidates(["Uniform", "LinUCB", "LinTS"])


def simulated(count, chances=(0.6, 0.3, 0.1), pays=(0.2, 0.5, 0.8), width=2, seed=0):
    random = np.random.default_rng([seed, 99])  # unrelated to the draws that evaluate it
    arms = random.choice(len(chances), count, p=chances)
    rewards = (random.random(count) < np.take(pays, arms)).astype(float)
    allowed = np.ones((count, len(chances)), bool)
    return Rows(random.normal(size=(count, width)), arms, rewards, np.take(chances, arms), allowed)


def test_estimators_by_hand():
    weights, rewards = np.array([2.0, 0.5, 0.0, 2.5]), np.array([1.0, 0.0, 1.0, 2.0])
    found = estimators.estimate(Terms(weights, rewards, np.full(4, 0.6), rewards - 0.5))
    values = {name: each.value.value for name, each in found.items()}
    assert values == pytest.approx({"ips": 7 / 4, "snips": 7 / 5, "dm": 0.6, "dr": 0.6 + 4.5 / 4})
    # The paired differences are 1, 0, -1 and 3, and t at 3 degrees of freedom is 3.182.
    margin = 3.182 * np.std([1, 0, -1, 3], ddof=1) / 2
    assert found["ips"].difference.interval() == pytest.approx((0.75 - margin, 0.75 + margin), 1e-3)
    assert Overlap.of(weights).effective_sample_size == pytest.approx(25 / 10.5)


def test_no_row_evaluates_what_was_fitted_on_it():
    rows = simulated(300, width=20)
    folds = crossfit.split(300, np.random.default_rng(0))
    rewards = rows.rewards.copy()
    rewards[folds[0]] = 1 - rewards[folds[0]]
    before, after = (
        crossfit.CrossFit(each, folds, 0.05).terms(LINTS)
        for each in (rows, replace(rows, rewards=rewards))
    )
    for name in ("weights", "direct"):
        same = getattr(before, name) == getattr(after, name)
        assert same[folds[0]].all() and not same[folds[1]].any()


def test_intervals_cover_and_noise_is_not_called_better():
    covered, better = [], []
    for seed in range(400):
        rows = simulated(500, pays=(0.5, 0.5, 0.5), chances=(0.4, 0.3, 0.3), width=0, seed=seed)
        (result,) = evaluate(rows, [LINUCB], seed=seed).results
        bounds = [result.estimates[name].value.interval() for name in ("ips", "dr")]
        covered.append([low <= 0.5 <= high for low, high in bounds])
        better.append(result.verdict.outcome == verdicts.BETTER)
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)
    assert np.mean(better) <= 0.05


@pytest.mark.parametrize(
    ("chances", "outcome", "value"),
    [((0.6, 0.3, 0.1), verdicts.BETTER, 0.5), ((0.1, 0.3, 0.6), verdicts.WORSE, 0.5)],
)
@pytest.mark.parametrize("estimated", [False, True])
def test_a_skewed_logger_is_corrected_for(chances, outcome, value, estimated):
    rows = simulated(3000, chances)
    if estimated:
        rows.propensities[:] = np.nan
    found = evaluate(rows, [UNIFORM])
    assert (found.results[0].verdict.outcome, found.estimated) == (outcome, estimated)
    for estimate in found.results[0].estimates.values():
        assert estimate.value.value == pytest.approx(value, abs=0.035)


def test_more_candidates_need_more_evidence():
    difference, overlap = Mean(0.025, 0.01, 1000), Overlap.of(np.ones(1000))
    outcomes = [verdicts.decide([difference], overlap, 0.5, n, False).outcome for n in (1, 20)]
    assert outcomes == [verdicts.BETTER, verdicts.NO_DIFFERENCE]


def test_one_tiny_propensity_cannot_tell():
    rows = simulated(5000)
    rows.propensities[7], rows.rewards[7] = 1e-6, 1
    for result in evaluate(rows, [UNIFORM, LINUCB]).results:
        assert result.verdict.outcome == verdicts.CANNOT_TELL
        assert "One row carries" in result.verdict.reason


@pytest.mark.parametrize("propensity", [1.0, np.nan])
def test_a_deterministic_logger_cannot_tell(propensity):
    rows = simulated(2000, (0.5, 0.5), (0.5, 0.5))
    rows.arms[:], rows.propensities[:] = rows.features[:, 0] > 0, propensity
    result = evaluate(rows, [UNIFORM], replay_steps=10_000).results[0]
    assert result.verdict.outcome == verdicts.CANNOT_TELL
    if propensity == 1:
        assert "mean weight is 0.50" in result.verdict.reason
        assert result.replay.mean is None


def test_replay_is_unbiased_and_a_learner_does_not_keep_to_the_first_arm_that_it_tries():
    rows = simulated(20_000, width=0)
    rows.rewards += 1

    def run(agent, seed=0):
        return replay(rows, agent, 0.0, 10_000, np.random.default_rng(seed))

    assert run(UNIFORM).mean.value == pytest.approx(1.5, abs=0.05)
    assert run(UNIFORM).share_kept == pytest.approx(0.1, abs=0.01)
    assert np.mean([run(LINUCB, seed).mean.value for seed in range(4)]) > 1.7


def test_replay_keeps_the_order_so_forgetting_pays_after_a_change():
    rows = simulated(6000, (0.5, 0.5), (0.9, 0.1), width=0)
    rows.rewards[4000:] = 1 - rows.rewards[4000:]
    agents = candidates(["LinUCB"], ["LinUCB.alpha=0.1"], ["LinUCB.half_life=[None,200]"])
    never, soon = (replay(rows, a, 0.05, 10_000, np.random.default_rng(0)) for a in agents)
    assert soon.rewards[-100:].mean() > 0.75 and soon.mean.value > never.mean.value


def test_only_the_rows_that_lack_propensities_are_used_to_estimate_them():
    first, served = simulated(500, (0.5, 0.5), (0.2, 0.5)), simulated(1500, (0.02, 0.98), (0, 1))
    first.propensities[:] = np.nan
    order = np.random.default_rng(0).permutation(2000)
    parts = zip(*(list(vars(each).values())[:5] for each in (first, served)), strict=True)
    rows = Rows(*map(np.concatenate, parts))[order]
    folds = crossfit.split(2000, np.random.default_rng(1))
    guesses, _ = nuisances.estimate_nuisances(rows, folds, np.random.default_rng(2))
    assert guesses[order < 500] == pytest.approx(0.5, abs=0.15)


def test_served_rankings_are_judged_beside_a_first_log_without_propensities():
    rows = simulated(1500, chances=(1 / 3,) * 3)
    rows.propensities[:500], rows.positions = (
        np.nan,
        (np.arange(1500) > 500) * (np.arange(1500) % 2),
    )
    (result,) = evaluate(rows, [UNIFORM]).results
    assert result.verdict.outcome == verdicts.NO_DIFFERENCE
