import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import logged
from rl_train.serving import DecisionLog, Server

SAMPLE = pd.DataFrame({"ts": ["2026-01-01 10:00", "2026-01-02 10:00"], "x": 3, "plan": "free"})
TABLE = pd.DataFrame({"sku": ["left", "right", "stay", "gone"], "side": [-1, 1, 0, 9]})


@pytest.mark.parametrize("arms", [None, TABLE])
def test_it_starts_uniform_and_learns_from_its_own_log(arms):
    logged.init(like=SAMPLE, arm=["left", "right", "stay"], arms=arms, model="model")
    server = Server("model", log=(log := DecisionLog("log.sqlite", window=0)))
    assert server.probabilities({"x": 9, "plan": "pro"}) == pytest.approx(
        dict.fromkeys(["left", "right", "stay"], 1 / 3)
    )
    assert [each.probability for each in server.rank({"x": 1, "plan": ""}, 2)] == [1 / 3] * 2
    random = np.random.default_rng(0)
    for x, plan in zip(random.normal(0, 3, 900), random.choice(["free", "pro"], 900), strict=True):
        server.decide({"x": x, "plan": plan})
    log.export("served.jsonl")
    rows = pd.read_json("served.jsonl", lines=True)[2:]
    side = rows.arm.map({"left": -1, "right": 1, "stay": 0})
    rows["reward"] = 1e9 + side * (rows.x + 9 * (rows.plan == "pro")) + random.normal(size=900)
    logged.update(rows, action="arm", reward="reward", model="model")
    server.reload()
    for plan, best in (("free", "left"), ("pro", "right")):
        assert server.probabilities({"x": -4, "plan": plan})[best] > 0.9


def test_words_and_embeddings_go_from_a_sample_to_a_verdict_and_a_health_line(capsys):
    def visitor(word):
        return {"note": f"please send {word} today", "taste": random.normal(size=3).tolist()}

    random, ticks = np.random.default_rng(0), itertools.count(1.8e9, 300)
    sample = pd.DataFrame([visitor(word) for word in ["tea", "ink"] * 5])
    logged.init(sample, arm=["tea", "ink"], text="note", model="model")
    log = DecisionLog("log.sqlite", window=400, clock=lambda: next(ticks))
    server = Server("model", log=log, seed=0)
    for word in random.choice(["tea", "ink"], 500):
        choice = server.decide(visitor(word))
        log.reward(choice.decision_id, choice.arm == word)
    log.export("served.jsonl")
    logged.update("served.jsonl", action="arm", reward="reward", model="model")
    server.reload()
    assert server.probabilities(visitor("ink"))["ink"] > 0.9
    for each in ("log.sqlite", "served.jsonl"):
        assert "moved" not in logged.monitor(each)["health"]
    columns = {"action": "arm", "reward": "reward", "text": "note", "replay_steps": 0}
    logged.evaluate("served.jsonl", **columns, agents="LinUCB")
    assert "LinUCB would earn" in capsys.readouterr().out


def test_an_old_log_is_a_sample_and_bad_input_is_refused(decisions, capsys):
    pd.DataFrame(decisions(30)).to_csv("old.csv", index=False)

    def init(*flags):
        status = logged.main(["init", "--like=old.csv", "--model=model", *flags])
        return status, "".join(capsys.readouterr())

    assert init() == (2, "Error: Name each arm with --arm, or give a table of them with --arms.\n")
    assert "needs a name" in init("--arm=a", "--arm=")[1] and not Path("model").exists()
    assert "2 feature columns: x, plan.\n2 arms: b, a." in init("--arm=b", "--arm=a", "--arm=b")[1]
    assert "already holds a model" in init("--arm=a")[1]
