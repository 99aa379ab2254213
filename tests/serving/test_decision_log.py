import itertools
import json
import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from rl_train import TrainingError, UserError, logged
from rl_train.errors import RunWarning
from rl_train.serving import DecisionLog, Server, database
from rl_train.storage import files

ROW = {"age": 31, "plan": "pro"}


def exported(log, path, **options):
    log.export(path, **options)
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.fixture
def service(model_of, tmp_path):
    """Opens a log by name, with a window of 10 on the clock `service.now`, and a server for it."""
    model = model_of()

    def start(name="log.sqlite"):
        log = DecisionLog(tmp_path / name, window=10, clock=lambda: start.now)
        server = Server(model, log=log)
        return log, lambda: server.decide(ROW).decision_id

    start.now = 0
    return start


def earned(log, tmp_path, **options):
    rows = exported(log, tmp_path / "out.jsonl", **options)
    return {row["decision_id"]: row["reward"] for row in rows}


def stored_rewards(path):
    return sqlite3.connect(path).execute("SELECT time, reward FROM rewards").fetchall()


@pytest.mark.filterwarnings("ignore:.*came late")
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
    assert not log.reward(clicked.decision_id, 1) and not log.reward("unknown", 1)
    now[0] = 11
    assert not log.reward(late.decision_id, 1)
    assert [(row["decision_id"], row["reward"], row["age"]) for row in exported(log, out)] == [
        (clicked.decision_id, 1, None),
        (late.decision_id, -1, None),
        (silent.decision_id, -1, None),
    ]
    now[0] = 19
    own = {"decision_id": recent.decision_id, "arm": recent.arm, "propensity": recent.probability}
    own |= {"rl_train_time": "1970-01-01T00:00:09.000000Z", "rl_train_model": server.version}
    assert exported(log, out, since=5) == [own | ROW | {"reward": 3, "allowed_arms": "a|b"}]


def test_a_nightly_export_of_two_days_makes_up_for_an_outage(service, tmp_path):
    (log, decide), made = service(), []
    for service.now in range(0, 1000, 100):
        made.append(decide())
        if service.now == 300:
            assert list(earned(log, tmp_path, since=100)) == made[1:3]
    assert list(earned(log, tmp_path, since=700)) == made[3:-1]
    assert list(earned(log, tmp_path, since=700)) == made[7:-1]


def test_rewards_add_up_but_retries_do_not_and_all_are_stored(service, tmp_path):
    log, decide = service()
    one, other = decide(), decide()
    assert [log.reward(one, amount) for amount in (0, 1, 20, 1, 0)] == [1, 1, 1, 0, 0]
    assert [log.reward(other, 5, reward_id=each) for each in ("a", 7, "a", "7")] == [1, 1, 0, 0]
    service.now = 3
    with pytest.raises(UserError, match=r"'a' was 5\.0, and is now 6\.0"):
        log.reward(other, 6, reward_id="a")
    assert not log.reward("unknown", 9)
    service.now = 10
    assert earned(log, tmp_path) == {one: 21, other: 10}
    stored = stored_rewards(tmp_path / "log.sqlite")
    assert len(stored) == 11 and stored[-2:] == [(3, 6), (3, 9)]


def test_late_rewards_are_counted_and_a_longer_window_mends_them(service, tmp_path):
    log, decide = service()
    quick, slow = decide(), decide()
    log.reward(quick, 1)
    service.now = 60
    assert not any([log.reward(quick, 1), log.reward(slow, 249.75), log.reward(slow, 249.75)])
    with pytest.warns(RunWarning, match="1 reward.* late.*window=61"):
        count = log.export(tmp_path / "out.jsonl")
    assert (count, count.late, f"{count}") == (2, 1, "2")
    assert earned(log, tmp_path, window=61) == {}
    service.now = 61
    assert earned(log, tmp_path, window=61) == {quick: 1, slow: 249.75}


def test_a_reward_that_reaches_the_next_file_counts_once(service, tmp_path):
    (old, decide), (new, _) = service("monday.sqlite"), service("tuesday.db")
    first, second = decide(), decide()
    old.reward(first, 1)
    new.reward(first, 1)
    new.reward(second, 2)
    new.close()
    shutil.copy(tmp_path / "tuesday.db", tmp_path / "backup")
    service.now = 10
    assert earned(old, tmp_path) == {first: 1, second: 2}


def test_a_quiet_services_file_can_be_exported_as_soon_as_it_is_renamed(service, tmp_path):
    first = service()[1]()
    os.utime(tmp_path / "log.sqlite", (0, 0))
    (tmp_path / "log.sqlite").rename(tmp_path / "old.sqlite")
    service.now = 10
    assert earned(service("old.sqlite")[0], tmp_path) == {first: 0}


@pytest.mark.parametrize("opened_first", [False, True])
def test_a_file_that_is_renamed_in_use_is_whole_and_a_new_one_begins(
    service, tmp_path, opened_first
):
    (log, decide), (_, other_worker) = service(), service()
    before = [decide(), other_worker()]
    (tmp_path / "log.sqlite").rename(tmp_path / "log.sqlite.1")
    after = [service()[1]()] if opened_first else []
    after += [decide(), other_worker()]
    log.reward(before[1], 3)
    service.now = 10
    assert list(earned(log, tmp_path)) == after
    assert earned(service("log.sqlite.1")[0], tmp_path) == {before[0]: 0, before[1]: 3}


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_file_that_is_deleted_in_use_is_written_anew(service, tmp_path, goes_on):
    log, decide = service("logs/log.sqlite")
    log.reward(first := decide(), 2)
    shutil.rmtree(tmp_path / "logs")
    with pytest.warns(RunWarning, match="taken away"):
        later = {decide(): 0} if goes_on else {}
        log.close()
    service.now = 10
    assert earned(service("logs/log.sqlite")[0], tmp_path) == {first: 2} | later


def test_beside_an_open_query_a_quiet_log_is_synced_and_close_raises(
    service, tmp_path, monkeypatch
):
    monkeypatch.setattr(database, "_READER_SECONDS", 0)
    log, decide = service()
    ids = [decide() for _ in range(3)]
    log.close()
    query = sqlite3.connect(tmp_path / "log.sqlite").execute("SELECT * FROM decisions")
    synced, wal = threading.Event(), tmp_path / "log.sqlite-wal"
    monkeypatch.setattr(files, "sync", lambda path: path == wal and synced.set())
    ids.append(decide())
    assert synced.wait(30)
    with pytest.raises(TrainingError, match="lacks the newest entries"):
        log.close()
    query.close()
    log.close()
    shutil.copy(tmp_path / "log.sqlite", tmp_path / "copy")
    service.now = 10
    assert list(earned(service("copy")[0], tmp_path)) == ids


@pytest.mark.parametrize("release", ["1", "2"])
def test_a_releases_log_keeps_its_reward_and_takes_more(release, tmp_path):
    stored = Path(__file__).parents[1] / "stored" / release / "decisions.sqlite"
    log = DecisionLog(shutil.copy(stored, tmp_path), window=1, clock=lambda: 4e9)
    ((id_, reward),) = earned(log, tmp_path).items()
    log.reward(id_, 1)
    log.reward(id_, 2)
    later = DecisionLog(tmp_path / stored.name, window=1, clock=lambda: 9e9)
    assert (reward, earned(later, tmp_path, window=5e9)) == (1, {id_: 3})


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
