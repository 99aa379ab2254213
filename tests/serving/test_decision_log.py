import itertools
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from rl_train import UserError, logged
from rl_train.serving import DecisionLog, Server

ROW = {"age": 31, "plan": "pro"}


def exported(log, path, **options):
    log.export(path, **options)
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_rewards_join_within_the_window_and_silence_earns_the_default(model_of, tmp_path):
    now = [0.0]
    path, out = tmp_path / "log.sqlite", tmp_path / "out.jsonl"
    log = DecisionLog(path, window=10, default_reward=-1, clock=lambda: now[0])
    server = Server(model_of(), log=log)
    clicked, late, silent = (server.decide({"age": np.nan, "plan": "pro"}) for _ in range(3))
    now[0] = 9
    recent = server.decide(ROW, ["a", "b"])
    elsewhere = DecisionLog(path, window=10, clock=lambda: now[0])
    assert elsewhere.reward(clicked.decision_id, True) and log.reward(recent.decision_id, 3)
    assert not log.reward(clicked.decision_id, 5) and not log.reward("unknown", 1)
    now[0] = 11
    assert not log.reward(late.decision_id, 1)
    assert [(row["decision_id"], row["reward"], row["age"]) for row in exported(log, out)] == [
        (clicked.decision_id, 1, None),
        (late.decision_id, -1, None),
        (silent.decision_id, -1, None),
    ]
    now[0] = 19
    own = {"decision_id": recent.decision_id, "arm": recent.arm, "propensity": recent.probability}
    assert exported(log, out, since=5) == [own | ROW | {"reward": 3, "allowed_arms": "a|b"}]


def test_threads_lose_nothing_while_the_arms_change(model_of, tmp_path):
    now = [0.0]
    log = DecisionLog(tmp_path / "log.sqlite", window=1, clock=lambda: now[0])
    server = Server(model_of("LinTS"), log=log)

    def work(number):
        if number % 100 == 0:
            server.add_arm(f"new {number}")
        choice = server.decide({"age": number, "plan": "gold"})
        assert log.reward(choice.decision_id, number)
        return choice.arm

    with ThreadPoolExecutor(8) as pool:
        arms = list(pool.map(work, range(400)))
    now[0] = 2
    rows = exported(log, tmp_path / "out.jsonl")
    assert sorted((r["age"], r["reward"], r["arm"]) for r in rows) == [
        (number, number, arm) for number, arm in enumerate(arms)
    ]
    assert server.unseen == {"plan": 400} and len(server.arms) == 7


@pytest.mark.filterwarnings("ignore::rl_train.errors.RunWarning")
def test_update_and_evaluate_read_whatever_was_served(model_of, tmp_path, capsys):
    arms, random = ["a|b", 'say "hi"', "<b>=1+1"], np.random.default_rng(0)
    log = DecisionLog(tmp_path / "log.sqlite", window=0)
    server = Server(model := model_of(arms=arms), floor=1.0, log=log, seed=0)
    odd = ["[]", '{"a": 1}', "pro\ud83d", "Pro", "a\0b", "x" * 2**24, [1], b"\xff", "inf"]
    requests = itertools.chain((ROW | {"plan": plan} for plan in odd), itertools.repeat(ROW))
    out = tmp_path / "out.jsonl"
    flags = [f"--log={out}", "--action=arm", "--reward=reward"]
    for _ in range(2):
        for _ in range(50):
            server.decide(next(requests), random.permutation(arms)[:2])
        log.export(out)
        assert logged.main(["update", *flags, f"--model={model}"]) == 0
    assert "Added 50 rows, and skipped 50" in capsys.readouterr().out
    assert logged.main(["evaluate", *flags, "--agents=Uniform", f"--root_dir={tmp_path}"]) == 0
    # Uniform over each row's own two arms is the logger, so every weight is 1.
    first = (tmp_path / "evaluation.csv").read_text().splitlines()[1].split(",")
    assert float(first[9]) == 1
    assert "<b>" not in (tmp_path / "report.html").read_text()


def test_exports_at_once_to_one_path_leave_a_whole_file(model_of, tmp_path):
    logs = [DecisionLog(tmp_path / "log.sqlite", window=0) for _ in range(4)]
    server, out = Server(model_of(), log=logs[0]), tmp_path / "out.jsonl"
    ids = [server.decide(ROW).decision_id for _ in range(600)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda log: log.export(out), logs)) == [600] * 4
    assert [json.loads(line)["decision_id"] for line in out.read_text().splitlines()] == ids


def test_bad_rewards_and_files_are_refused(tmp_path):
    log = DecisionLog(tmp_path / "log.sqlite", window=1)
    for reward in (np.nan, "1", 1e200):
        with pytest.raises(UserError, match="reward must"):
            log.reward("id", reward)
    with pytest.raises(UserError, match=r"\.jsonl"):
        log.export(tmp_path / "log.sqlite")
    (text := tmp_path / "notes.csv").write_text("a,b\n" * 100)
    sqlite3.connect(other := tmp_path / "other.db").execute("CREATE TABLE t (a)")
    for path in (text, other):
        before = path.read_bytes()
        with pytest.raises(UserError, match="decision log"):
            DecisionLog(path, window=1)
        assert path.read_bytes() == before
