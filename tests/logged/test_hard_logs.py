"""Logs that drift, have heavy tails, repeat their users, were aimed, or hold a stray row."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import logged
from rl_train.comparisons import tails
from rl_train.comparisons.means import Mean
from rl_train.errors import RunWarning
from rl_train.logged import drift
from rl_train.logged.rows import Rows
from rl_train.serving import Server

COLUMNS = {"action": "offer", "reward": "reward"}


def uniform_log(size, seed=0):
    random = np.random.default_rng(seed)
    log = pd.DataFrame({"offer": random.choice(["A", "B"], size), "propensity": 0.5})
    return log.assign(age=random.integers(18, 70, size)), random


def judged(log, **keywords):
    rows = logged.evaluate(log.assign(rule="A"), **COLUMNS, policy="rule", agents="", **keywords)
    return rows[-1]


def flipping(size=12_000):
    log, random = uniform_log(size)
    day = np.arange(size) * 60 // size
    log["reward"] = random.binomial(1, np.where((log.offer == "A") == (day < 42), 0.2, 0.05))
    return log.assign(day=pd.Timestamp("2026-01-01") + pd.to_timedelta(day, "D"))


def test_after_a_change_the_model_that_is_recommended_is_good_now(capsys):
    flipping().sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    rows = logged.evaluate("log.csv", **COLUMNS, time="day", replay_steps=0)
    outcomes = {row["policy"].partition("=")[0]: row["verdict"] for row in rows}
    assert (outcomes["LinUCB"], outcomes["LinUCB half_life"]) == ("worse", "better")
    text = capsys.readouterr().out
    assert "Verdict on the newest" in text
    assert logged.main(shlex.split(text.split("rl_train.logged ")[1].splitlines()[0])) == 0
    assert Server("model").probabilities({"age": 40})["B"] > 0.9


def test_a_rule_that_was_good_once_is_judged_by_the_newest_rows_with_no_column_of_times():
    found = judged(flipping().drop(columns="day"))
    assert found["verdict"] == "worse" and found["value"] == pytest.approx(0.05, abs=0.015)


def test_a_log_that_is_sorted_by_a_feature_has_no_newest_rows():
    log, random = uniform_log(6000)
    log["reward"] = random.binomial(1, np.where((log.offer == "A") == (log.age < 60), 0.3, 0.1))
    for each in (log, log.assign(age=np.where(log.age < 60, log.age // 30, 9).astype(str))):
        assert judged(each.sort_values("age"), categorical="age")["verdict"] == "better"


def test_a_steady_gain_is_seldom_suspected_of_changing():
    random = np.random.default_rng(0)
    errors = [drift.largest_change(random.normal(size=2000), None).errors for _ in range(300)]
    assert np.mean(np.array(errors) > drift.SUSPECTED) < 0.1 and max(errors) < drift.CLEAR
    rare = (np.arange(2000) == 7)[:, None] * 1.0
    arms, rewards = random.integers(2, size=(2, 2000))
    assert drift.seems_in_time_order(Rows(rare, arms, rewards, rewards, np.ones((1, 2), bool)))


def test_intervals_cover_the_mean_of_heavy_tailed_revenue_and_clicks_lose_nothing():
    random = np.random.default_rng(0)
    logs = (random.random((400, 2500)) < 0.05) * random.lognormal(-2, 2, (400, 2500))
    plain, widened = (
        np.mean([each.interval()[1] < 0.05 for each in means])
        for means in (map(Mean.of, logs), (Mean.of_rewards(log, None) for log in logs))
    )
    assert plain > 0.15 and widened < 0.04
    assert tails.allowance(1.0 * (logs[0] > 0), random.normal(size=2500)) == 0


def test_steady_orders_do_not_beat_heavy_tailed_ones_of_the_same_mean():
    outcomes = []
    for seed in (2, 5, 7, 8):
        log, random = uniform_log(5000, seed)
        spread = np.where(log.offer == "A", 0.5, 2.0)
        orders = random.lognormal(-(spread**2) / 2, spread).clip(max=8)  # The largest are missing.
        outcomes.append(judged(log.assign(reward=orders * (random.random(5000) < 0.05)))["verdict"])
    assert "better" not in outcomes


@pytest.mark.parametrize(("column", "ignored"), [("Customer ID", False), ("ref", True)])
def test_users_who_repeat_are_clusters_unasked(column, ignored, capsys):
    log, random = uniform_log(6000)
    user, liking = random.integers(40, size=6000), random.uniform(0.05, 0.55, (40, 2))
    log["reward"] = random.binomial(1, liking[user, 1 * (log.offer == "A")])
    log[column], log["shard"] = [f"u{n}" for n in user], random.integers(30, size=6000)
    ignore = ["shard", *[column] * ignored]
    found, plain = judged(log, ignore=ignore), judged(log, ignore=ignore, cluster="")
    assert capsys.readouterr().out.count(f"40 clusters of {column!r}") == 1
    assert found["high"] - found["low"] > 2 * (plain["high"] - plain["low"])
    assert found["low"] == pytest.approx(judged(log, ignore=ignore, cluster=column)["low"], 1e-3)


def test_no_interval_is_given_that_is_known_not_to_cover(capsys):
    log, random = uniform_log(2000)
    log = log.assign(reward=random.binomial(1, 0.3, 2000), rule="A")
    for propensity, given in ((0.5, ["ips", "snips", "dr"]), (1.0, [])):
        rows = logged.evaluate(
            log.assign(propensity=propensity), **COLUMNS, policy="rule", agents=""
        )
        assert [row["estimator"] for row in rows if row["low"] is not None] == given
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  rule")]
        assert lines[1].count("±") == len(given)


def test_fit_and_update_see_through_a_logger_that_aimed():
    log, random = uniform_log(30_000)
    chance = np.where(keen := log.age.between(35, 55), 0.9, 0.1)
    log["offer"] = np.where(is_a := random.random(30_000) < chance, "A", "B")
    log["propensity"] = np.where(is_a, chance, 1 - chance)
    log["reward"] = random.binomial(1, np.where(keen, 0.3, 0.08) - 0.04 * is_a)
    logged.fit(log[:300], **COLUMNS, agent="LinUCB", model="model")
    logged.update(log[300:], **COLUMNS, model="model")
    logged.fit(log.drop(columns="propensity"), **COLUMNS, agent="LinUCB", model="naive")
    found = [Server(each).probabilities({"age": 40})["A"] for each in ("model", "naive")]
    assert found[0] < 0.05 and found[1] > 0.95


def test_neither_a_stray_arm_nor_a_wild_reward_turns_a_model_round():
    log, random = uniform_log(8000)
    log["reward"] = random.binomial(1, np.where(log.offer == "A", 0.2, 0.1))
    log.loc[5, ["offer", "reward"]] = "test", 1
    logged.fit(log, **COLUMNS, model="model")
    Path("new.csv").write_text("offer,reward,age\nA,-1e6,30\nB,9999,30\n")
    with pytest.warns(RunWarning, match="far beyond the other rewards") as said:
        logged.update("new.csv", **COLUMNS, model="model")
    assert "line 3, column 'reward': 9999 " in str(said[1].message)
    chances = Server("model").probabilities({"age": 30})
    assert chances["A"] > 0.94 and chances["test"] < 0.04


@pytest.mark.filterwarnings("ignore:.*is taken for that of the played arm")
@pytest.mark.parametrize("features", [(), ("age", "price")])
def test_a_price_that_changed_is_learnt_as_it_was_and_served_as_it_is(features):
    random = np.random.default_rng(0)
    prices = np.round(np.linspace(20, 90, 6) * random.uniform(0.6, 1.4, (10, 6)), 2)
    shown = random.integers(6, size=6000)
    log = pd.DataFrame({"offer": shown, "price": prices[np.arange(6000) // 600, shown]})
    log = log.assign(age=random.integers(70, size=6000), propensity=1 / 6)
    log["reward"] = 5 - 0.03 * log.price + random.normal(0, 0.3, 6000)
    arms = pd.DataFrame({"offer": range(6), "price": prices[-1], "age": [0, 6, 12, 0, 6, 18]})
    keywords = COLUMNS | {"arms": arms, "feature": features}
    assert logged.evaluate(log, **keywords, agents="LinUCB")[-1]["verdict"] == "better"
    logged.fit(log[:3000].sample(frac=1, random_state=0), **keywords, model="model")
    logged.update(log[3000:], **COLUMNS, model="model")
    scores = Server("model").scores({"age": 30})
    assert [mean for mean, _ in scores.values()] == pytest.approx(5 - 0.03 * prices[-1], abs=0.05)


def test_evaluate_takes_a_feature_that_only_the_arms_have():
    log, random = uniform_log(300)
    arms = pd.DataFrame({"offer": ["A", "B"], "price": [5, 9], "barcode": [701, 702]})
    log["reward"] = 1 * (log.offer == "A") + random.normal(0, 0.1, 300)
    assert judged(log, arms=arms, feature=["age", "price"])["verdict"] == "better"


@pytest.mark.parametrize("arms", [None, pd.DataFrame({"offer": ["A", "B"], "price": [5, 9]})])
def test_update_learns_new_categories_and_keeps_what_it_knew(arms):
    likes = {"Norway": "A", "Sweden": "B", "Finland": "A", "Denmark": "B"}
    for learn, countries in ((logged.fit, list(likes)[:2]), (logged.update, list(likes)[2:])):
        log, random = uniform_log(2000, seed=len(countries[0]))
        log["country"] = random.choice(countries, 2000)
        log["reward"] = random.binomial(1, np.where(log.country.map(likes) == log.offer, 0.5, 0.1))
        learn(
            log.assign(propensity=random.uniform(0.4, 0.6, 2000)), **COLUMNS, arms=arms, model="m"
        )
    logged.update(
        log[:100].assign(age=20), **COLUMNS, model="m"
    )  # Its seen ids still belong to it.
    for country, offer in likes.items():
        assert Server("m").probabilities({"country": country, "age": 40})[offer] > 0.9


def test_a_user_who_never_gets_one_arm_twice_is_still_a_cluster(capsys):
    """No two rows share a user and an arm, so their likeness is zero, give or take rounding."""
    for seed in range(6):
        log, random = uniform_log(2400, seed)
        log["offer"], log["user_id"] = ["A", "B", "C"] * 800, np.arange(2400) // 3
        judged(log.assign(reward=random.binomial(1, 0.2, 2400), propensity=1 / 3))
    assert capsys.readouterr().out.count("800 clusters of 'user_id'") == 6
