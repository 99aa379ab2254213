import datetime
import json
from pathlib import Path

import numpy as np
import pytest

from rl_train import UserError, logged
from rl_train.bandit_model.model import Model
from rl_train.serving import DecisionLog, Server

ROW = {"age": 31, "plan": "pro"}
COLUMNS = {"action": "arm", "reward": "reward"}


@pytest.fixture
def service(model_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = DecisionLog("log.sqlite", window=0)
    return Server(model_of(), log=log, seed=0), log


def exported(log, name="out.jsonl"):
    log.export(name)
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_a_row_has_its_model_and_what_was_kept(service):
    server, log = service
    keep = {"user": np.int64(2**60 + 1), "day": datetime.date(2026, 1, 2), "gap": np.nan, "age": 31}
    server.decide(ROW | {"plan": "gold"}, keep=keep)
    first = server.version
    server.retire_arm("c")
    server.rank(ROW, 2, keep={"vip": np.True_})
    one, two, three = exported(log)
    assert (one["user"], one["day"], one["gap"]) == (2**60 + 1, "2026-01-02", None)
    assert (one["rl_train_kept"], one["rl_train_unknown"]) == ("user|day|gap", "plan")
    assert one["rl_train_model"] == first != two["rl_train_model"] == server.version
    assert two["vip"] is three["vip"] is True and "user" not in two


@pytest.mark.parametrize(
    ("keep", "words"),
    [
        ({"Reward": 1}, "own columns"),
        ({"rl_train_time": 1}, "own columns"),
        ({"age": 32}, "also a feature"),
        ({"user": 1, "USER": 1}, "given twice"),
        ({"basket": [1, 2]}, "must be one value"),
        ({3: 1}, "cannot name a column"),
        (["user"], "must map columns"),
    ],
)
def test_what_cannot_be_kept_is_refused_and_not_logged(service, keep, words):
    server, log = service
    with pytest.raises(UserError, match=words):
        server.decide(ROW, keep=keep)
    assert exported(log) == []


def test_two_spellings_of_a_name_make_one_column(service):
    server, log = service
    for name in ("User", "user"):
        server.decide(ROW, keep={name: name})
    assert [row["User"] for row in exported(log)] == ["User", "user"]
    assert logged.fit("out.jsonl", **COLUMNS, model="new")["added"] == 2


def test_kept_columns_are_features_only_by_name(service, capsys):
    server, log = service
    for number in range(20):
        server.decide({"age": number, "plan": "pro"})
    log.export("served/before.jsonl")
    Path("log.sqlite").rename("old.sqlite")
    for number in range(60):
        server.decide(ROW, keep={"user_id": number % 30, "spent": number % 7})
    log.export("served/after.jsonl")
    logged.fit("served", **COLUMNS, agent="LinUCB", model="plain")
    logged.fit("served/after.jsonl", **COLUMNS, agent="LinUCB", feature="spent", model="named")
    names = [[c.name for c in Model.read(Path(n)).encoder.columns] for n in ("plain", "named")]
    assert names == [["age", "plan"], ["spent"]]
    logged.evaluate("served", **COLUMNS, agents="Uniform", replay_steps=0)
    assert "clusters of 'user_id'" in capsys.readouterr().out
