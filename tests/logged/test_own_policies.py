"""Policies that are columns of the log, the best single arm, and what they would change."""

import csv
import math
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import UserError, logged
from rl_train.errors import RunWarning
from rl_train.logged import crossfit, findings
from rl_train.logged.evaluation import evaluate
from rl_train.logged.policies import BestArm
from rl_train.logged.rows import Rows

COLUMNS = {"action": "arm", "reward": "reward", "agents": ""}
CHANCES = np.array([0.5, 0.3, 0.2])


def made_up(count=1500):
    """Arm 3 pays more where x is above 0, and arm 2 elsewhere. `mine` knows that."""
    random = np.random.default_rng(5)
    x, played = random.normal(size=count), random.choice(3, count, p=CHANCES)
    arms, mine = played + 1, np.where(x > 0, 3, 2)
    rewards = (random.random(count) < 0.2 + 0.4 * (arms == mine)).astype(int)
    own = {"mine": mine, "soft": np.where(arms == mine, 0.8, 0.1)}
    return pd.DataFrame(
        {"arm": arms, "reward": rewards, "propensity": CHANCES[played], "x": x} | own
    )


def judged(frame, **keywords):
    rows = logged.evaluate(frame, **COLUMNS | keywords)
    return {(row["policy"], row["estimator"]): row for row in rows}


def assert_plain_arithmetic(found, name, weights, rewards):
    ips, snips = found[name, "ips"], found[name, "snips"]
    assert ips["value"] == pytest.approx(np.mean(weights * rewards), rel=1e-12)
    assert snips["value"] == pytest.approx(weights @ rewards / weights.sum(), rel=1e-12)
    assert ips["difference"] == pytest.approx(np.mean((weights - 1) * rewards), rel=1e-9)
    assert ips["mean_weight"] == pytest.approx(weights.mean(), rel=1e-12)
    assert ips["effective_sample_size"] == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    margin = 1.96 * np.std(weights * rewards, ddof=1) / len(weights) ** 0.5
    assert ips["high"] - ips["value"] == pytest.approx(margin, rel=2e-3)


def test_estimates_equal_plain_arithmetic_and_the_columns_are_no_features(capsys):
    log = made_up()
    found = judged(log, policy="mine", policy_probability="soft")
    estimators = {name: [e for n, e in found if n == name] for name in ("mine", "soft")}
    assert estimators == {"mine": ["ips", "snips", "dm", "dr"], "soft": ["ips", "snips"]}
    for name, chances in (("mine", log.mine == log.arm), ("soft", log.soft)):
        assert_plain_arithmetic(found, name, (chances / log.propensity).values, log.reward.values)
    assert found["mine", "dr"]["low"] < 0.6 < found["mine", "dr"]["high"]
    assert {row["verdict"] for row in found.values()} == {"better"}
    said = capsys.readouterr().out
    assert "1 feature column: x." in said and "Verdict: mine is better" in said


@pytest.mark.skipif("RL_TRAIN_DATA" not in os.environ, reason="RL_TRAIN_DATA is not set")
@pytest.mark.parametrize("name", ["bts_men", "random_men"])
def test_estimates_on_the_open_bandit_logs_equal_plain_arithmetic(name):
    log = pd.read_csv(Path(os.environ["RL_TRAIN_DATA"], "obd", f"{name}.csv")).iloc[:, :6]
    log = log.assign(mine=np.where(log.position == 1, 0, 13), even=1 / 34)
    roles = {"action": "item_id", "reward": "click", "propensity": "propensity_score"}
    found = judged(log, **roles, ignore="timestamp", policy="mine", policy_probability="even")
    for policy, chances in (("mine", log.mine == log.item_id), ("even", log.even)):
        weights = (chances / log.propensity_score).values
        assert_plain_arithmetic(found, policy, weights, log.click.values)


def test_every_spelling_of_an_arm_or_a_chance_gives_the_same_result():
    log = made_up(300).assign(arm=lambda log: log.arm.map({1: "1", 2: "2.50", 3: "3"}))
    log["mine"] = log.mine.map({2: "2.50", 3: "3"})
    log = log.assign(floats=log.mine.astype(float), spaced=" " + log.mine)
    log["percent"] = log.soft.map({0.8: "80%", 0.1: "10,0 %"})
    found = judged(log, policy=["mine", "floats", "spaced"], policy_probability=["soft", "percent"])
    values = {name: found[name, "ips"]["value"] for name, _ in found}
    assert values["mine"] == values["floats"] == values["spaced"] > 0.4
    assert values["soft"] == values["percent"]


@pytest.mark.parametrize(
    ("role", "cells", "words"),
    [
        ("policy", ["a", None], "row 2, column 'own': the value is missing"),
        ("policy", ["Email", "email"], "row 1, column 'own': 'Email' looks like another spelling"),
        ("policy_probability", [0.5, None], "row 2, column 'own': the value is missing"),
        ("policy_probability", [0.5, 85], "'85.0' is outside [0, 1]. Give the chance"),
        ("policy_probability", [0.5, 85], "If these are percentages"),
        ("policy_probability", ["50%", "0.5"], "'0.5' is not a percentage like the others"),
        ("policy_probability", [-0.1, 1], "row 1, column 'own': '-0.1' is outside"),
    ],
)
def test_a_bad_cell_of_a_policy_is_named(role, cells, words):
    with pytest.raises(UserError) as error:
        judged(pd.DataFrame({"arm": ["email", "a"], "reward": 1, "own": cells}), **{role: "own"})
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"policy": "arm"}, "both action and policy"),
        ({"policy": "mine", "feature": "mine"}, "both feature and policy"),
        ({"policy": "mine", "policy_probability": "MINE"}, "both policy and policy_probability"),
        ({"policy": "Uniform", "agents": "Uniform"}, "names both a column and an agent"),
    ],
)
def test_a_policys_column_has_no_second_role(keywords, words):
    with pytest.raises(UserError, match=words):
        judged(made_up(20).assign(Uniform=1), **keywords)


def test_an_arm_that_the_log_never_plays_is_named_and_no_number_of_rows_would_tell():
    log = made_up().drop(columns="soft")
    log.loc[:59, "mine"] = 7  # Too few rows for the mean weight to show.
    with pytest.warns(RunWarning, match="'7', which the log never plays, in 60 rows"):
        row = judged(log, policy="mine")["mine", "dr"]
    assert (row["verdict"], row["more_rows"]) == ("this log cannot tell", math.inf)
    assert "'7'" in row["reason"]


def test_a_few_rows_with_an_arm_not_on_offer_count_as_the_worst_and_the_best_case(capsys):
    log = made_up().drop(columns="soft").assign(allowed_arms="")
    barred = log.index[log.arm != log.mine][:15]
    log.loc[barred, "allowed_arms"] = log.arm[barred].astype(str)
    with pytest.warns(RunWarning, match="not on offer, in 15 rows"):
        row = judged(log, policy="mine")["mine", "dr"]
    low = row["difference_low"] - 0.01 * log.reward.mean()
    high = row["difference_high"] + 0.01 * (1 - log.reward.mean())
    assert f"better. The difference is {low:+.3f} to {high:+.3f}" in capsys.readouterr().out


def test_the_loggers_own_chances_show_no_difference_with_any_number_of_rows():
    log = made_up()[["arm", "reward", "propensity"]].assign(reward=lambda log: log.reward / 3 + 0.1)
    row = judged(log, policy_probability="propensity")["propensity", "snips"]
    assert (row["verdict"], row["more_rows"]) == ("no detectable difference", math.inf)
    assert row["propensities"] == "logged"


def test_uniform_is_known_to_be_a_uniform_logger_even_from_rounded_propensities():
    log = made_up().assign(propensity=0.333)
    row = judged(log, agents="Uniform", feature="x")["Uniform", "dr"]
    assert (row["verdict"], row["more_rows"]) == ("no detectable difference", math.inf)


def rows_of(arms, rewards, propensities, num_arms):
    allowed = np.ones((len(arms), num_arms), bool)
    return Rows(np.empty((len(arms), 0)), arms, rewards * 1.0, propensities, allowed)


def test_the_best_arm_is_not_judged_on_the_rows_that_chose_it():
    random = np.random.default_rng(0)
    rows = rows_of(random.integers(20, size=600), random.normal(size=600), np.full(600, 0.05), 20)
    folds = crossfit.split(600, random)
    before = crossfit.CrossFit(rows, folds, 0.05).terms(BestArm()).weights
    unloved = rows.arms[folds[0]][before[folds[0]] == 0][0]
    rows.rewards[folds[0]] += 100 * (rows.arms[folds[0]] == unloved)
    after = crossfit.CrossFit(rows, folds, 0.05).terms(BestArm()).weights
    assert (after[folds[0]] == before[folds[0]]).all()
    assert (after[folds[1]] == 20 * (rows.arms[folds[1]] == unloved)).all()


def test_the_best_arm_is_neither_the_loggers_favourite_in_good_rows_nor_a_lucky_rare_one():
    random = np.random.default_rng(0)
    is_keen = random.random(4000) < 0.5
    arms = (random.random(4000) < np.where(is_keen, 0.1, 0.9)).astype(int)
    rewards = random.random(4000) < 0.1 + 0.4 * is_keen + 0.15 * arms
    rows = rows_of(arms, rewards, np.where(is_keen == arms, 0.1, 0.9), 3)
    rows.arms[:2], rows.rewards[:2] = 2, 1
    assert rows.rewards[arms == 0].mean() > rows.rewards[arms == 1].mean()
    (result,) = evaluate(rows, [BestArm()]).results
    assert result.by_arm.shares.tolist() == [0, 1, 0] and result.verdict.outcome == "better"


def test_the_report_gives_each_arms_share_and_reward_beside_the_loggers():
    log = made_up().replace({"arm": {3: "<b>=3"}, "mine": {3: "<b>=3"}})
    judged(log, policy="mine", policy_probability="soft", root_dir="out")
    table = csv.DictReader(Path("out/changes.csv").read_text().splitlines())
    found = {(row.pop("policy"), row.pop("arm")): row for row in table}
    played, picked = log.arm == 2, log.mine == 2
    expected = [picked.mean(), log.reward[played & picked].mean(), (played & picked).sum()]
    expected += [played.mean(), log.reward[played].mean()]
    assert list(map(float, found["mine", "2"].values())) == pytest.approx(expected)
    assert (found["mine", "1"]["share"], found["mine", "1"]["reward"]) == ("0.0", "")
    assert float(found["soft", "1"]["share"]) == pytest.approx(0.1, abs=0.01)
    page = Path("out/report.html").read_text()
    assert "<td>&lt;b&gt;=3</td>" in page and "<b>" not in page


def test_of_thousands_of_arms_the_most_changed_are_shown_and_the_rest_as_one():
    arms = np.tile(np.arange(3000), 2)
    rows = rows_of(arms, arms == 1234, np.full(6000, 1 / 3000), 3000)
    rows.arms[:100], rows.rewards[:100] = 1234, 1
    found = findings.LogFindings(evaluate(rows, [BestArm()]), [f"item {n}" for n in range(3000)])
    (result,) = found.evaluation.results
    table = found.change_table(result).rows
    assert len(table) == 13 and table[0][:3] == ["item 1234", "1.7%", "100.0%"]
    assert table[-1][:3] == ["The other 2,988 arms", "97.9%", "0%"]
    assert "would go to 1 arm, and half of the logger's went to 1,450" in found.change_sentence(
        result
    )
