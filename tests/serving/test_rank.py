import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from rl_train import UserError
from rl_train.serving import DecisionLog, Server

VISITOR = {"age": 41, "plan": "pro"}
STORED = Path(__file__).parents[1] / "stored/1"


def exported(log):
    log.export("served.jsonl")
    return [json.loads(line) for line in Path("served.jsonl").read_text("utf-8").splitlines()]


def version_of(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("agent", ["LinUCB", "LinTS"])
def test_each_arm_comes_to_each_position_as_often_as_is_reported(model_of, agent):
    server = Server(model_of(agent), floor=0.2, seed=0)
    server.add_arm("d")
    server.add_arm("e")
    seen, reported = Counter(), {}
    for _ in range(2000):
        choices = server.rank(VISITOR, 3, allowed=list("abce"))
        assert len({each.arm for each in choices}) == len({c.decision_id for c in choices}) == 3
        for position, each in enumerate(choices):
            seen[each.arm, position] += 1
            assert reported.setdefault((each.arm, position), each.probability) == each.probability
    assert {arm for arm, _ in seen} == set("abce")
    assert sum(reported.values()) == pytest.approx(3, abs=1e-12)
    assert {key: count / 2000 for key, count in seen.items()} == pytest.approx(reported, abs=0.035)
    first = {arm: reported[arm, 0] for arm in "abce"}
    assert first == pytest.approx(server.probabilities(VISITOR, list("abce")))


def test_an_untried_arm_comes_last_but_for_its_trial(model_of):
    (server := Server(model_of(), floor=0, seed=0)).add_arm("new")
    places = Counter(
        [each.arm for each in server.rank(VISITOR, 4)].index("new") for _ in range(400)
    )
    assert set(places) == {0, 3} and places[0] < 25


@pytest.mark.parametrize(
    ("k", "words"), [(0, "at least 1"), (1.5, "k must"), ("2", "k must"), (3, "only 2 arm")]
)
def test_a_ranking_that_cannot_be_made_is_refused_and_not_logged(model_of, k, words):
    server = Server(model_of(), log=(log := DecisionLog("log.sqlite", window=0)))
    with pytest.raises(UserError, match=words):
        server.rank(VISITOR, k, ["a", "b"])
    assert exported(log) == []


def test_release_1s_log_is_converted_as_it_is_opened_and_loses_nothing():
    shutil.copytree(STORED / "model", "model")
    shutil.copy(STORED / "decisions.sqlite", "log.sqlite")
    now = [4e9]
    log, other = (DecisionLog("log.sqlite", window=1, clock=lambda: now[0]) for _ in range(2))
    before, request = exported(other), {"x": 1, "plan": "pro"}
    server = Server("model", log=log)
    server.decide(request)
    top, second = server.rank(request, 2)
    assert version_of("log.sqlite") == 3
    assert other.reward(second.decision_id, 1)
    now[0] += 1
    old, single, *ranked = exported(other)
    assert [old] == before
    assert list(single) == list(old)
    names = ("arm", "reward", "rl_train_position", "rl_train_ranking")
    assert [tuple(map(row.get, names)) for row in ranked] == [
        (top.arm, 0, 1, top.decision_id),
        (second.arm, 1, 2, top.decision_id),
    ]
