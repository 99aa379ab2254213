"""Logs in which several arms were shown at once, each at its position."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import UserError, logged
from rl_train.bandit_model.model import Model
from rl_train.errors import RunWarning
from rl_train.serving import DecisionLog, Server

COLUMNS = {"action": "arm", "reward": "reward"}
PAYS, BY_POSITION = np.array([0.0, 0.1, 0.2, 0.3]), np.array([0.0, -0.5, -0.8])
TABLE = pd.DataFrame({"arm": range(4), "size": [1, 3, 2, 5]})


def rankings(count=500, share=0.3):
    """The logger puts the worst arms on top, but for a share of rankings that it shuffles."""
    random = np.random.default_rng(0)
    lists = np.tile(np.arange(4), (count, 1))
    shuffled = random.random(count) < share
    lists[shuffled] = random.permuted(lists[shuffled], axis=1)
    arms, places = lists[:, :3].ravel(), np.tile(np.arange(3), count)
    return pd.DataFrame(
        {
            "decision_id": np.repeat(np.arange(count), 3),
            "arm": arms,
            "slot": places + 1,
            "reward": 1 + PAYS[arms] + BY_POSITION[places] + random.normal(0, 0.05, 3 * count),
            "propensity": share / 4 + (1 - share) * (arms == places),
            "x": np.repeat(random.normal(size=count), 3),
        }
    )


def expected():
    return [mean for mean, _ in Server("model").scores({"x": 0}).values()]


def judged(log, **keywords):
    rows = logged.evaluate(log, **COLUMNS | keywords)
    return {row["policy"]: row for row in rows if row["estimator"] == "dr"}


@pytest.mark.parametrize("arms", [None, TABLE], ids=["apart", "shared"])
@pytest.mark.parametrize("first", [0, 1])
def test_an_arm_gets_no_credit_for_its_position_and_rows_may_share_an_id(arms, first):
    log = rankings().assign(slot=lambda log: log.slot - 1 + first)
    flags = COLUMNS | {"position": "slot", "arms": arms, "model": "model"}
    assert logged.fit(log[:600], **flags) == {"added": 600, "skipped": 0}
    assert logged.update(log[300:], **flags) == {"added": 900, "skipped": 300}
    assert expected() == pytest.approx(1 + PAYS, abs=0.02)


@pytest.mark.parametrize("arms", [None, TABLE], ids=["apart", "shared"])
def test_candidates_are_judged_by_the_rankings_that_they_would_show(arms, capsys):
    log = rankings(1500).assign(mine=lambda log: 4 - log.slot)
    agents = ["Uniform", "BestArm", "LinUCB"]
    found = judged(log, position="slot", policy="mine", arms=arms, agents=agents)
    best, even = PAYS[1:].mean(), PAYS.mean()
    for name, pays in zip(found, (even, best, 0.95 * best + 0.05 * even, best), strict=True):
        assert found[name]["value"] == pytest.approx(1 + BY_POSITION.mean() + pays, abs=0.008)
        assert found[name]["verdict"] == "better"
    said = capsys.readouterr().out
    assert "1,500 rankings of up to 3 positions" in said and "position='slot'" in said


def test_a_policy_that_shows_one_arm_at_every_position_is_not_judged():
    with pytest.warns(RunWarning, match="'3', for a second time in one ranking, in 1,000 rows"):
        found = judged(rankings().assign(mine=3), position="slot", policy="mine", agents="")
    assert found["mine"]["verdict"] == "this log cannot tell"


def test_rankings_without_propensities_cannot_tell():
    found = judged(rankings(100), position="slot", ignore="propensity", agents="BestArm")
    assert found["BestArm"]["reason"] == "A log of rankings needs logged propensities."


def test_a_served_log_of_rankings_and_decisions_needs_no_flag_beside_a_feature_position(capsys):
    old = rankings(20).rename(columns={"slot": "position"}).drop(columns="decision_id")
    logged.fit(old.assign(reward=1), **COLUMNS, model="model")
    now, random = [0], np.random.default_rng(0)
    log = DecisionLog("log.sqlite", window=1, clock=lambda: now[0])
    server = Server("model", log=log, floor=0.5, seed=0)
    for visit in range(400):
        visitor = {"x": random.normal(), "position": 2}
        shown = server.rank(visitor, 3) if visit % 4 else [server.decide(visitor)]
        for choice, effect in zip(shown, BY_POSITION, strict=False):
            log.reward(choice.decision_id, 1 + PAYS[int(choice.arm)] + effect)
    now[0] = 1
    log.export("served.jsonl")
    row = judged("served.jsonl", agents="BestArm")["BestArm"]
    assert row["value"] == pytest.approx(1.3 - 0.3 * (0.6 + 1.0), abs=0.002)
    assert "400 rankings of up to 3 positions." in capsys.readouterr().out
    assert logged.update("served.jsonl", **COLUMNS, model="model")["added"] == 1000
    scores = Server("model").scores({"x": 0, "position": 2})
    assert [mean for mean, _ in scores.values()] == pytest.approx(1 + PAYS, abs=0.05)
    assert Model.read(Path("model")).encoder.feature_names == ["position", "x"]


@pytest.mark.parametrize("value", ["top", "1.5", "-1", ""])
def test_a_bad_position_is_named(value):
    log = rankings(10).astype({"slot": str})
    log.loc[4, "slot"] = value
    with pytest.raises(UserError, match=f"row 5, column 'slot': '{value}' is not a position"):
        logged.fit(log, **COLUMNS, position="slot", model="model")


def test_more_positions_than_arms_are_refused():
    with pytest.raises(UserError, match=r"4 arm.*too few to fill 5 positions"):
        judged(rankings(10).assign(slot=range(30)), position="slot")
