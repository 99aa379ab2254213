import json
import re
import shutil
import sqlite3
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import logged
from rl_train.logged.monitoring.health import DAY, Arrivals, judge
from rl_train.serving import DecisionLog, Server

START = 20_458 * DAY  # Monday, 5 January 2026


def month(days=21.4, per_day=4000, seed=0, delay=600.0):
    """Weekends earn 30% less, and mornings half of what evenings do."""
    random = np.random.default_rng(seed)
    times = np.sort(random.uniform(0, days * DAY, int(days * per_day)))
    chances = 0.2 * np.where(times // DAY % 7 > 4, 0.7, 1) * (2 + 2 * (times % DAY > DAY / 2)) / 3
    made = times[random.random(len(times)) < chances]
    return times, made, made + random.exponential(delay, len(made))


def alarms(now, times, made, came, amounts=1.0):
    kept, times = came <= now, times[times <= now]
    rewards = (each[kept] for each in (made, came, np.broadcast_to(amounts, made.shape)))
    return " ".join(judge(Arrivals(now, times, *rewards, 0.0, len(times))).alarms)


@pytest.mark.parametrize("delay", [600, 2 * DAY])
def test_weekends_mornings_and_rewards_on_their_way_raise_no_alarm(delay):
    log = month(delay=delay)
    amounts = np.random.default_rng(1).pareto(1.2, len(log[1])) + 1
    assert [alarms((night + 0.3) * DAY, *log, amounts) for night in range(21)] == [""] * 21


def test_a_fall_is_caught_in_number_or_in_size_until_it_is_over():
    times, made, came = month()
    is_hit = (made > 15 * DAY) & (made < 19 * DAY)
    kept = ~is_hit | (np.arange(len(made)) % 3 > 0)
    found = [alarms(night * DAY, times, made[kept], came[kept]) for night in (15, 17, 19, 21)]
    assert [each[:24] for each in found] == ["", *["Rewards have fallen by 3"] * 2, ""]
    amounts = np.random.default_rng(1).lognormal(3, 1.5, len(made))
    assert "fallen" in alarms(17 * DAY, times, made, came, amounts * np.where(is_hit, 2 / 3, 1))
    doubled = (amounts * np.where(is_hit, 2, 1))[kept]
    assert not alarms(17 * DAY, times, made[kept], came[kept], doubled)


def test_a_stop_is_caught_at_once_however_long_rewards_take():
    times, made, came = month(delay=3 * DAY)
    kept = came < 10 * DAY
    for night in (11, 21):
        assert "Rewards have stopped" in alarms(night * DAY, times, made[kept], came[kept])
    assert "No reward has come" in alarms(2 * DAY, times, made[:0], came[:0])


def test_silence_is_an_alarm_but_on_a_day_of_rest():
    times, made, came = month()
    times, kept = times[times // DAY % 7 < 5], made // DAY % 7 < 5
    assert not any(alarms(night * DAY, times, made[kept], came[kept]) for night in range(1, 22))
    assert "No decision" in alarms(23 * DAY, times, made[kept], came[kept])


@pytest.fixture
def service(run, decisions):
    """Three days of 300 decisions. On the third, x moves, a plan is new, and the model changes."""
    run("fit", decisions(), "--agent=LinUCB")
    random, now = np.random.default_rng(0), [0.0]
    log = DecisionLog("logs/decisions.sqlite", window=3600, clock=lambda: now[0])
    server, truth = Server("model", log=log, floor=0.3, seed=0), []
    for number in range(900):
        now[0], day = START + number * 288, number // 300
        if number == 600:
            server.add_arm("<b>")
        x, plan = random.normal(2 * (day == 2)), "gold" if day == 2 and number % 2 else "pro"
        choice = server.decide({"x": x, "plan": plan}, keep={"user": number})
        pays, is_late = choice.arm == ("left" if x < 0 else "right"), number % 10 == 0
        now[0] += 4000 if is_late else 60
        if pays:
            log.reward(choice.decision_id, 1)
        truth.append((day, choice.arm, pays and not is_late, pays and is_late))
    return log, pd.DataFrame(truth, columns=["day", "arm", "reward", "late"]).groupby("day")


@pytest.mark.filterwarnings("ignore:.*came late")
def test_the_figures_are_those_of_the_service_from_its_log_or_its_export(service, capsys):
    log, truth = service
    found = logged.monitor("logs/decisions.sqlite", root_dir="logs/health")
    days = pd.read_csv("logs/health/days.csv", keep_default_na=False)
    assert list(days.day) == ["2026-01-05", "2026-01-06", "2026-01-07"]
    assert np.allclose(days.reward, truth.reward.mean())
    assert list(days.late_rewards) == list(truth.late.sum())
    assert list(days.unknown_share) == [0, 0, 0.5] and list(days.moved) == ["", "", "x|plan"]
    gains = days.reward - 0.9 / np.array([3, 3, 4])
    assert np.allclose(days.gain, gains, atol=0.08) and all(days.gain_high - days.gain_low < 0.15)
    assert [model["decisions"] for model in found["models"]] == [600, 300]
    first = {row["arm"]: row["share"] for row in found["shares"] if row["day"] == "2026-01-05"}
    assert first == dict(truth.get_group(0).arm.value_counts(normalize=True))
    assert capsys.readouterr().out.splitlines()[-1] == found["health"] and not found["alarms"]
    assert "'x' and 'plan' have moved" in found["health"]
    page = Path("logs/health/report.html").read_text()
    assert "such as &#x27;gold&#x27;" in page and "<b>" not in page

    log.export("served.jsonl", window=3600)
    assert logged.monitor("served.jsonl")["days"][:2] == found["days"][:2]
    shutil.copy("logs/decisions.sqlite", "logs/copy.sqlite")
    assert logged.monitor("logs")["days"] == found["days"]

    then = logged.monitor("logs/decisions.sqlite", now="2026-01-06T12:01")["days"][-1]
    assert (then["decisions"], then["waiting"]) == (151, 13)
    assert "No decision" in logged.monitor("logs", now="2026-01-12")["health"]


def test_exit_statuses(capsys, monkeypatch):
    monkeypatch.setattr("rl_train.logged.monitoring.outputs.write", lambda *_: "")
    times, made, _ = month(days=10, per_day=300)
    clicked = np.isin(times, made)
    table = pd.DataFrame({"ts": (START + times) * 1000, "offer": "a", "clicked": clicked})
    table.to_csv("well.csv", index=False)
    table.assign(clicked=clicked & (times < 8.5 * DAY)).to_csv("ill.csv", index=False)
    table.drop(columns="ts").to_csv("timeless.csv", index=False)
    DecisionLog("empty.sqlite", window=1).export("empty.jsonl")
    logs = ("well.csv", "ill.csv", "empty.sqlite", "empty.jsonl", "timeless.csv", "absent.sqlite")
    flags = ["--action=offer", "--reward=clicked", "--root_dir=out"]
    statuses = [logged.main(["monitor", f"--log={log}", *flags]) for log in logs]
    assert statuses == [0, 3, 3, 3, 2, 2] and "no column of times" in capsys.readouterr().err


@pytest.mark.parametrize("days", [4, 8, 100])
def test_a_dead_service_stays_an_alarm_and_can_still_be_looked_at(days, monkeypatch, capsys):
    logged.init(pd.DataFrame({"x": [1, 2]}), arm=["a", "b"], model="model")
    then = time.time() - days * DAY - 60
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: then)
        log = DecisionLog("real.sqlite", window=0, clock=lambda: then)
        Server("model", log=log).decide({"x": 1})
    log.export("served.jsonl")
    log.close()
    shutil.copy("real.sqlite", "copy.sqlite")
    found = logged.monitor("copy.sqlite")
    assert "ALARM. No decision" in found["health"] and f" {days} days." in found["alarms"][0]
    assert found["days"][0]["decisions"] == 1
    assert f"nothing of the {days} days since" in logged.monitor("served.jsonl")["health"]
    if days > 7:
        now = re.search(r"--now=(.*)\.", capsys.readouterr().out)[1]
        assert not logged.monitor("copy.sqlite", now=now)["alarms"]
        Server("model", log=DecisionLog("toy.sqlite", window=0, clock=lambda: then)).decide(
            {"x": 1}
        )
        assert not logged.monitor("toy.sqlite")["alarms"]


@pytest.mark.parametrize(
    ("rates", "gain"), [((0.2, 0.6), -0.16), ((0.6, 0.2), 0.16), ((0.4,) * 2, 0)]
)
def test_a_service_that_is_worse_than_uniform_play_is_an_alarm(rates, gain):
    random = np.random.default_rng(0)
    arm = (random.random(6000) < 0.1).astype(int)
    table = pd.DataFrame({"ts": START + 90 * np.arange(6000), "arm": arm})
    table["propensity"] = np.where(arm, 0.1, 0.9)
    table["reward"] = random.binomial(1, np.array(rates)[arm])
    found = logged.monitor(table)
    assert found["models"][0]["gain"] == pytest.approx(gain, abs=0.03)
    assert found["alarms"] == ["In the last week, uniform play would have earned more."] * (
        gain < 0
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("release", "12")
def test_an_older_log_is_read_and_left_as_it_was(release):
    shutil.copy(Path(__file__).parents[1] / "stored" / release / "decisions.sqlite", "old.sqlite")
    before = Path("old.sqlite").read_bytes()
    (model,) = logged.monitor("old.sqlite")["models"]
    assert (model["model"], model["unknown_share"]) == ("not recorded", None)
    assert Path("old.sqlite").read_bytes() == before and len([*Path().iterdir()]) == 1


def test_a_writer_is_not_waited_for_and_the_next_export_is_whole(run, decisions):
    run("fit", decisions(), "--agent=LinUCB")
    log = DecisionLog("live.sqlite", window=0, clock=lambda: time.time() - 5)
    Server("model", log=log).decide({"x": 1, "plan": "pro"})
    (writer := sqlite3.connect("live.sqlite")).execute("BEGIN IMMEDIATE")
    assert logged.monitor("live.sqlite")["days"][0]["decisions"] == 1
    assert not writer.execute("SELECT * FROM exports").fetchall()
    writer.rollback()
    assert log.export("out.jsonl") == 1 and json.loads(Path("out.jsonl").read_text())["x"] == 1
