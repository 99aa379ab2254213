import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import UserError, logged
from rl_train.comparisons import verdicts
from rl_train.comparisons.means import Mean
from rl_train.evaluate import comparison, outputs
from rl_train.logged import segments
from rl_train.serving import DecisionLog, Server
from rl_train.tables.clock import ClockColumn
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn

COLUMNS = {"action": "arm", "reward": "reward"}


def campaign(young_gain, count=4000, seed=0):
    """`email` earns 0.4, `call` 0.1, and `sms` 0.1 plus `young_gain` for those under 35."""
    random = np.random.default_rng(seed)
    log = pd.DataFrame({"age": random.integers(18, 52, count), "propensity": 1 / 3})
    log["arm"] = random.choice(["call", "email", "sms"], count)
    chances = 0.1 + 0.3 * (log.arm == "email") + young_gain * (log.arm == "sms") * (log.age < 35)
    return log.assign(reward=random.binomial(1, chances))


def judged(log, **keywords):
    rows = logged.evaluate(log, **COLUMNS, replay_steps=0, **keywords)
    return {row["policy"]: row for row in rows}  # Each one's last row is the deciding one.


@pytest.mark.parametrize(
    ("baseline", "name", "value"),
    [("today", "today", 0.25), ("email", "always email", 0.4), ("uniform", "Uniform", 0.317)],
)
def test_differences_are_from_the_baseline(baseline, name, value, capsys):
    log = campaign(0.7)
    log["today"] = np.where(log.age < 35, "email", "call")
    log["best"] = np.where(log.age < 35, "sms", "email")
    ignored = ["today"] * (baseline != "today")
    found = judged(log, agents="BestArm", policy="best", baseline=baseline, ignore=ignored)
    best, rival = found["best"], found[name]
    assert rival["low"] < value < rival["high"] and rival["verdict"] is None
    assert best["difference"] == pytest.approx(best["value"] - rival["value"])
    assert best["difference_low"] < 0.6 - value < best["difference_high"]
    said = capsys.readouterr().out
    assert f"best is better than the baseline ({name})" in said and "1 feature column" in said


def test_a_win_over_the_logger_may_be_none_over_one_arm(capsys):
    log = campaign(0).assign(same="email", chance=lambda log: 1.0 * (log.arm == "email"))
    own = {"policy": "same", "policy_probability": "chance"}
    found = judged(log, agents="LinUCB", baseline="email", **own)
    assert found["LinUCB"]["verdict"] != "better" and abs(found["LinUCB"]["difference"]) < 0.02
    assert found["same"]["verdict"] == found["chance"]["verdict"] == "no detectable difference"
    assert found["same"]["difference"] == 0
    judged(campaign(0), agents="LinUCB")
    *_, simpler, _, _, last = capsys.readouterr().out.splitlines()
    assert "LinUCB is better" in last and " beat the best single arm (email)" in last
    assert "agent='BestArm'" in simpler
    judged(campaign(0.7), agents="LinUCB")
    assert "also beats the best single arm" in capsys.readouterr().out.splitlines()[-1]


def test_a_baseline_that_cannot_be_judged_or_found():
    with pytest.warns(match="never plays"):
        found = judged(campaign(0, 600).assign(today="post"), agents="BestArm", baseline="today")
    assert found["BestArm"]["verdict"] == "this log cannot tell"
    assert found["BestArm"]["reason"].startswith("today cannot be judged")
    with pytest.raises(UserError, match="Did you mean 'email'"):
        judged(campaign(0, 60), agents="BestArm", baseline="emial")
    with pytest.raises(UserError, match="no candidate"):
        judged(campaign(0, 60), agents="BestArm", baseline="BestArm")


def test_a_gain_in_per_cent_allows_for_the_rivals_error():
    def shares(rival, error):
        means = Mean(rival + 2, 0, 1e9), Mean(rival, error, 1e9), Mean(2, error, 1e9)
        return verdicts.relative(*means, means[2].interval())

    assert shares(4, 1 / 1.96) == pytest.approx((0.5, 6 / 5 - 1, 6 / 3 - 1), abs=1e-3)
    assert shares(-4, 1 / 1.96) == pytest.approx((0.5, 1 / 3, 3 / 5), abs=1e-3)
    assert shares(0.5, 1) is None


def test_kinds_of_visitor_are_in_the_columns_own_words():
    random = np.random.default_rng(0)
    spend = np.where(random.random(2000) < 0.2, np.nan, random.uniform(0, 50_000, 2000))
    plan = random.choice(list("abbbbcde"), 2000)
    encoder = Encoder([NumberColumn("spend", 25e3, 9e3, True), CategoryColumn("plan", (*"abcde",))])
    arms = np.where(plan == "b", 2, spend >= 20_000)
    found = segments.find(encoder, encoder.encode({"spend": spend, "plan": plan}), np.eye(3)[arms])
    assert {frozenset(each.conditions): each.chances.argmax() for each in found} == {
        frozenset(["plan is b"]): 2,
        frozenset(["plan is not b", "spend is 20,000 or more"]): 1,
        frozenset(["plan is not b", "spend is under 20,000 or missing"]): 0,
    }


def test_kinds_by_the_clock():
    seconds = 1_767_571_200 + 1800 * np.arange(336)  # A week from a Monday.
    encoder = Encoder([ClockColumn("ts", True, True, per_second=1)])
    arms = np.where(np.arange(336) % 48 < 18, 0, 1 + (np.arange(336) >= 288))
    found = segments.find(encoder, encoder.encode({"ts": seconds}), np.eye(3)[arms])
    assert [each.conditions for each in found] == [
        ["the hour is under 9"],
        ["the hour is 9 or more", "the day is not Sunday"],
        ["the hour is 9 or more", "the day is Sunday"],
    ]


def test_the_report_opens_with_the_gain_and_who_gets_what():
    log = campaign(0.7).assign(mine=lambda log: np.where(log.age < 35, "sms", "email"))
    found = judged(log, agents="", policy="mine", baseline="email", root_dir="out")
    gain = found["mine"]["value"] / found["always email"]["value"] - 1
    top = Path("out/report.html").read_text().split("</h1>")[1].split("Verdict")[0]
    assert f"mine would earn {gain:.0%} more than the baseline (always email), within" in top
    assert f"age is under 35</td><td>{np.mean(log.age < 35):.0%}</td><td>sms (100%)" in top


@pytest.mark.parametrize(
    "arms", [None, pd.DataFrame({"arm": ["call", "email", "sms"], "cost": [3, 1, 2]})]
)
def test_the_best_single_arm_serves_explores_and_is_updated(arms):
    logged.fit(campaign(0.4), **COLUMNS, agent="BestArm", model="model", arms=arms)
    server = Server("model", log=(log := DecisionLog("log.sqlite", window=0)))
    young, old = (server.probabilities({"age": age}) for age in (20, 50))
    assert young == old and young["email"] > 0.9 and min(young.values()) > 0.005
    assert server.scores({"age": 20})["sms"][0] == pytest.approx(0.3, abs=0.03)
    server.decide({"age": 20})
    log.export("served.jsonl")
    assert json.loads(Path("served.jsonl").read_text())["age"] == 20
    later = campaign(0, seed=1).assign(
        reward=lambda log: 1 * (log.arm == "call"), page=[1, 2] * 2000
    )
    logged.update(later, **COLUMNS, position="page", model="model")
    server.reload()
    assert server.probabilities({"age": 20})["call"] > 0.9


def test_the_report_on_episodes_opens_with_the_gain_too():
    old = comparison.Result("old", Mean(-200, 1e-6, 1e9))
    new = comparison.Result("new", Mean(-150, 10 / 1.96, 1e9), Mean(50, 10 / 1.96, 1e9))
    page = outputs.write(comparison.Comparison("here", [], [old, new], "old"), Path())
    assert "new would earn 25% more than old, within a range of +20% to +30%." in page.read_text()
