from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rl_train.errors import RunWarning
from rl_train.logged import confounders, estimators, leaks, verdicts
from rl_train.logged.candidates import candidates
from rl_train.logged.evaluation import evaluate
from rl_train.logged.log import Rows
from rl_train.tables.encoder import Encoder

LINUCB = candidates(["LinUCB"])
COUNT = 3000
RANDOM = np.random.default_rng(7)
X, NOISE, LUCK = RANDOM.normal(size=(COUNT, 3)), RANDOM.normal(size=COUNT), RANDOM.random(COUNT)
ARMS = RANDOM.integers(3, size=COUNT)
CLICKS = (LUCK < 0.2).astype(float)
SPEND = np.exp(NOISE)


def confounded(favoured, lift=0.0):
    """Arm 1 is played mostly in the favoured rows, where either arm earns more."""
    arms = (np.random.default_rng(1).random(COUNT) < np.where(favoured, 0.85, 0.15)).astype(int)
    rewards = (np.where(favoured, 0.5, 0.1) + lift * arms > LUCK).astype(float)
    return Rows(X, arms, rewards, np.full(COUNT, np.nan), np.ones((COUNT, 2), bool))


@pytest.mark.parametrize(
    "favoured",
    [np.abs(X[:, 0]) < 0.6, X.prod(axis=1) > 0, np.arange(COUNT) // 500 % 2 == 1],
    ids=["band", "interaction", "time"],
)
def test_a_logger_that_is_not_linear_makes_no_winner(favoured):
    (result,) = evaluate(confounded(favoured), LINUCB).results
    assert result.verdict.outcome == verdicts.NO_DIFFERENCE
    assert abs(result.estimates["dr"].difference.value) < 0.04


def test_a_real_difference_is_found_under_such_a_logger():
    (result,) = evaluate(confounded(np.abs(X[:, 0]) < 0.6, lift=0.2), LINUCB).results
    assert result.verdict.outcome == verdicts.BETTER
    assert result.estimates["dr"].difference.value == pytest.approx(0.1, abs=0.04)


def test_a_rows_place_is_not_its_time_in_a_sorted_log():
    rows = confounded(X[:, 0] > 0, lift=0.2)
    assert confounders.order_is_time(rows)
    for key in (rows.arms, rows.rewards):
        assert not confounders.order_is_time(rows[np.argsort(key, kind="stable")])
    time = np.linspace(0, 1, COUNT)
    in_turn = replace(rows, arms=(time > 0.5).astype(int), rewards=(time / 2 > LUCK) * 1.0)
    assert confounders.order_is_time(in_turn)


def test_heavy_rows_without_a_rare_reward_do_not_narrow_the_pooled_error():
    weights, residuals = np.array([3.0, 1.0, 0.0, 0.0]), np.array([0.0, 2.0, 0.0, 0.0])
    terms = estimators.Terms(weights, residuals, np.zeros(4), residuals)
    assert estimators.estimate(terms)["dr"].difference.error == 0
    assert estimators.pooled_difference(terms).error == pytest.approx(np.sqrt(1.5 * 1 / 4))


def log_with(column, rewards, logged=True, arms=ARMS):
    table = np.column_stack([X[:, 0], column])
    encoder = Encoder.for_numbers(["age", "suspect"], table)
    propensities, allowed = np.full(COUNT, 1 / 3 if logged else np.nan), np.ones((COUNT, 3), bool)
    return Rows(encoder.encode_matrix(table), arms, rewards * 1.0, propensities, allowed), encoder


LEAKED = {
    "zero unless clicked": (CLICKS * SPEND, CLICKS),
    "missing unless clicked": (np.where(CLICKS, NOISE, np.nan), CLICKS),
    "missing if clicked": (np.where(CLICKS, np.nan, NOISE), CLICKS),
    "a few of the clicks": (LUCK < 0.02, CLICKS),
    "clicks on one arm": (CLICKS * (ARMS == 1), CLICKS),
    "a few stray values": (LUCK < 0.21, CLICKS),
    "a noisy copy": (CLICKS + NOISE / 10, CLICKS),
    "a multiple": (np.round(-1.2 * SPEND, 2), SPEND),
    "a multiple for each arm": (SPEND * (1 + ARMS), SPEND),
    "the arm's price": (np.take([5, 20, 9], ARMS), CLICKS),
    "missing for one arm": (np.where(ARMS == 0, np.nan, NOISE), CLICKS),
}
HONEST = {
    "steep": (NOISE, 1 / (1 + np.exp(-8 * NOISE)) > LUCK),
    "nearly decisive": (NOISE > 0, np.where(NOISE > 0, 0.95, 0.03) > LUCK),
    "needed for a click": (NOISE > 0, (NOISE > 0) & (LUCK < 0.6)),
    "decides the best arm": (NOISE > 0, (NOISE > 0) == ARMS),
    "last month's spend": (SPEND, SPEND + LUCK / 2),
    "constant": (np.ones(COUNT), CLICKS),
}


@pytest.mark.parametrize("logged", [True, False])
@pytest.mark.parametrize("name", [*LEAKED, *HONEST])
def test_leaked_columns_are_named_and_honest_ones_are_not(name, logged):
    found = leaks.find(*log_with(*(LEAKED | HONEST)[name], logged))
    assert [leak.column for leak in found] == ["suspect"] * (name in LEAKED)


def test_a_noisy_trace_of_the_arm_contradicts_the_propensities():
    (leak,) = leaks.find(*log_with(NOISE + ARMS / 2 + CLICKS, CLICKS))
    assert leak.contradicts_propensities


def test_two_columns_whose_difference_is_the_reward_are_both_named():
    found = leaks.find(*log_with(X[:, 0] + CLICKS, CLICKS))
    assert [leak.column for leak in found] == ["age", "suspect"]


@pytest.mark.parametrize(
    ("column", "clicks", "outcome"),
    [
        (CLICKS * SPEND * (1 + 5 * ARMS), CLICKS, verdicts.CANNOT_TELL),
        (LUCK < 0.02, 0.2 + 0.2 * (ARMS == 2) > LUCK, verdicts.BETTER),
    ],
)
def test_a_winner_stands_only_if_it_wins_without_the_leak(column, clicks, outcome):
    rows, encoder = log_with(column, clicks)
    with pytest.warns(RunWarning, match="'suspect' may have been recorded after"):
        (result,) = evaluate(rows, LINUCB, encoder=encoder).results
    assert result.estimates["dr"].difference.value > 0.05
    assert result.verdict.outcome == outcome


def test_the_report_warns_of_a_leaked_category(run, decisions):
    rows = [row | {"page": "thanks" if row["reward"] else row["plan"]} for row in decisions()]
    status, _ = run("evaluate", rows, "--agents=Uniform", "--replay_steps=0")
    assert (
        status == 0 and "page&#x27; may have been recorded" in Path("out/report.html").read_text()
    )
