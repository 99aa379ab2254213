"""Texts, ids, lists of numbers and the clock, from a log to a server and back."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from rl_train import UserError, logged
from rl_train.bandit_model.model import Model
from rl_train.logged import evaluation, reading, sparse_ridge
from rl_train.logged.candidates import candidates
from rl_train.logged.options import EvaluateOptions
from rl_train.serving import DecisionLog, Server
from rl_train.tables import tokens, wide_fitting
from rl_train.tables.wide import ID, WideColumn

ROLES = {"action": "arm", "reward": "reward"}
QUICK = {"agents": "LinUCB", "replay_steps": 0}
ARMS = np.array(["a", "b", "c"])
WORDS = np.array(["refund", "配送", "पासवर्ड"])
MONDAY = 1_767_571_200


def log_of(best, seed=0, arms=ARMS, **columns):
    """A uniform logger's, in which the `best` arm pays 80% of the time and the others 10%."""
    random = np.random.default_rng([seed, 1])
    played = random.integers(len(arms), size=len(best))
    paid = random.random(len(best)) < np.where(played == best, 0.8, 0.1)
    roles = {"arm": arms[played], "reward": paid.astype(int), "propensity": 1 / len(arms)}
    return pd.DataFrame(roles | columns)


def tickets(count=900, seed=0, words=WORDS):
    random = np.random.default_rng(seed)
    best, filler = random.integers(3, size=count), random.zipf(1.5, (count, 5))
    texts = [
        f"{' '.join(f'w{n}' for n in f)}, {words[b]}." for f, b in zip(filler, best, strict=True)
    ]
    return log_of(best, seed, note=texts)


def favourite(request, server=None):
    chances = (server or Server("model")).probabilities(request)
    return max(chances, key=chances.get)


def verdict(frame, **keywords):
    return logged.evaluate(frame, **ROLES, **QUICK | keywords)[-1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Straße, ＣＡＦÉ!", ["strasse", "café", "!"]),
        ("मेरा पासवर्ड", ["मेरा", "पासवर्ड"]),
        ("退款please👍", ["退", "款", "please", "👍"]),
    ],
)
def test_words_are_found_in_any_script(text, words):
    assert tokens.words(text) == words


def test_text_is_learnt_served_without_scipy_and_not_stored():
    logged.fit(tickets(), **ROLES, text="note", model="model")
    requests = [{"note": text} for text in ("A REFUND?", "我的配送呢", "मेरा पासवर्ड")]
    assert list(map(favourite, requests)) == ["a", "b", "c"]
    assert sum(Server("model").probabilities({"note": None}).values()) == pytest.approx(1)
    assert b"refund" not in Path("model/model.npz").read_bytes()
    script = (
        "import sys; from rl_train.serving import Server; Server('model').decide({'note': 'a'})"
        "; assert not {'scipy', 'duckdb', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_evaluate_credits_text_and_names_it_for_fit(capsys):
    tickets().to_csv("log.csv", index=False)
    rows = logged.evaluate("log.csv", **ROLES, text="note", agents="LinUCB")
    said = capsys.readouterr().out
    assert "LinUCB is better" in said and "--text=note" in said
    assert [row["value"] for row in rows[-2:]] == pytest.approx([0.78, 0.78], abs=0.1)


def test_a_replay_learns_the_scores_as_it_goes():
    options = EvaluateOptions("arm", "reward", text=("note",))
    rows = reading.read([tickets(1500)], options, False, False).rows
    (result,) = evaluation.evaluate(rows, candidates(["LinUCB"]), replay_steps=500).results
    assert result.replay.rewards[:100].mean() < 0.5 < 0.65 < result.replay.rewards[-150:].mean()


def test_an_update_learns_new_words_and_a_new_arm_from_a_servers_export():
    logged.fit(tickets(), **ROLES, text="note", model="model")
    Server("model").add_arm("d")
    log = DecisionLog("decisions.sqlite", window=1, clock=lambda: now)
    server, now = Server("model", log=log, floor=1, seed=0), 0.0
    for number in range(600):
        word, best = [("invoice", "d"), ("lost", "b"), ("refund", "a")][number % 3]
        choice = server.decide({"note": f"about {word} \ud83d"})
        log.reward(choice.decision_id, choice.arm == best)
    now = 9.0
    log.export("served.jsonl")
    logged.update("served.jsonl", **ROLES, model="model")
    asked = [{"note": word} for word in ("invoice", "lost", "refund", WORDS[2])]
    assert list(map(favourite, asked)) == ["d", "b", "a", "c"]
    assert logged.update("served.jsonl", **ROLES, text="note", model="model")["added"] == 0


@pytest.mark.parametrize("spell", [int, "user-{}".format])
def test_frequent_ids_are_learnt_among_rare_ones(spell):
    random = np.random.default_rng(0)
    ids = np.where(random.random(4000) < 0.4, random.integers(30, size=4000), np.arange(4000) + 30)
    frame = log_of(ids % 3, shop_id=list(map(spell, ids)))
    logged.fit(frame, **ROLES, model="model")
    assert [favourite({"shop_id": spell(n)}) for n in range(30)] == ["a", "b", "c"] * 10
    assert b"user-" not in Path("model/model.npz").read_bytes()
    assert verdict(frame)["verdict"] == "better"


def test_an_id_that_never_recurs_changes_nothing():
    x = np.random.default_rng(0).normal(size=600)
    frame = log_of((x > 0) * 1, x=x, request=[f"r{n}" for n in range(600)])
    with pytest.warns(match="no value comes twice"):
        logged.fit(frame, **ROLES, model="model")
    logged.fit(frame, **ROLES, ignore="request", model="plain")
    given, plain = (Server(n).scores({"x": 0.3, "request": "r5"}) for n in ("model", "plain"))
    np.testing.assert_allclose(list(given.values()), list(plain.values()))


def test_a_candidate_is_not_credited_for_the_rewards_that_it_is_judged_on():
    """Each text recurs once, so scores that had seen a row would pick out its reward."""
    random = np.random.default_rng(0)
    notes = [f"n{n // 2}x m{n // 2}y" for n in random.permutation(3000)]
    frame = log_of(random.integers(3, size=3000), note=notes)
    found = verdict(frame, text="note")
    assert found["verdict"] != "better" and found["value"] == pytest.approx(1 / 3, abs=0.04)


def test_users_whose_rows_repeat_their_outcome_make_no_winner(capsys):
    users = log_of(np.random.default_rng(0).integers(3, size=400), user_id=np.arange(400))
    assert verdict(pd.concat([users] * 6, ignore_index=True))["verdict"] != "better"
    assert "400 clusters of 'user_id'" in capsys.readouterr().out


def test_a_word_that_gives_the_reward_away_is_a_leak():
    frame = tickets()
    frame["note"] = np.where(frame.reward, "solved by ", "open with ") + frame.arm
    with pytest.warns(match="'note' may have been recorded after the decision"):
        assert verdict(frame, text="note")["verdict"] == "this log cannot tell"
    with pytest.warns(match="'note' may have been recorded after the decision"):
        logged.fit(frame, **ROLES, text="note", model="model")


def test_a_logger_that_chose_by_the_text_gets_no_credit_for_it():
    random = np.random.default_rng(0)
    is_keen = random.random(3000) < 0.5
    arms = np.where(random.random(3000) < np.where(is_keen, 0.8, 0.2), "a", "b")
    rewards = (random.random(3000) < np.where(is_keen, 0.7, 0.1)) * 1
    notes = np.where(is_keen, "very keen", "just looking")
    frame = pd.DataFrame({"arm": arms, "reward": rewards, "note": notes})
    found = verdict(frame, text="note", agents="BestArm")
    assert found["verdict"] != "better" and found["value"] == pytest.approx(0.4, abs=0.04)


def test_the_scores_of_ids_are_shrunk_means_in_one_batch_or_two(monkeypatch):
    monkeypatch.setattr(sparse_ridge, "_PENALTIES", np.array([2.0]))
    monkeypatch.setattr(sparse_ridge, "_MAX_RELIEF", 1.0)
    blank = WideColumn("id", ID, True, ("a",), weights=np.zeros((0, 1)))
    column = wide_fitting.with_terms(blank, [["x", "x", "y", "y"]])
    batch = sparse.csr_array(np.eye(2)[[0, 0, 1, 1]]), np.ones((4, 1)), np.array([3.0, 3, 1, 1])
    once, _ = sparse_ridge.learn(column, *batch)
    twice, _ = sparse_ridge.learn(once, *batch)
    np.testing.assert_allclose(
        once.weights.ravel() / sparse_ridge._GAIN, [2 / 4, -2 / 4], rtol=1e-5
    )
    np.testing.assert_allclose(
        twice.weights.ravel() / sparse_ridge._GAIN, [4 / 6, -4 / 6], rtol=1e-5
    )


def embedded(length, count=900):
    random = np.random.default_rng(0)
    best, centres = random.integers(3, size=count), random.normal(size=(3, length))
    vectors = (centres[best] + 0.3 * random.normal(size=(count, length))).astype(np.float32)
    return log_of(best, vector=[None, *vectors[1:]]), centres


@pytest.mark.parametrize("length", [4, 1100])
def test_lists_give_one_model_from_every_format(length):
    frame, centres = embedded(length, 120)
    lists = frame.assign(vector=[None, *(each.tolist() for each in frame.vector[1:])])
    frame.to_parquet("log.parquet")
    lists.to_csv("log.csv", index=False)
    Path("log.jsonl").write_text("".join(json.dumps(r) + "\n" for r in lists.to_dict("records")))
    scores = []
    for number, log in enumerate([frame, "log.parquet", "log.csv", "log.jsonl"]):
        logged.fit(log, **ROLES, model=f"model{number}")
        server = Server(f"model{number}")
        assert [favourite({"vector": centre}, server) for centre in centres] == ["a", "b", "c"]
        forms = (centres[0], centres[0].tolist(), json.dumps(centres[0].tolist()))
        scores += [server.scores({"vector": form}) for form in forms]
    assert all(each == scores[0] for each in scores)
    encoder = Model.read(Path("model0")).encoder
    assert encoder.width == (4 if length == 4 else 3)
    logged_row = encoder.plain_row({"vector": centres[0]})
    assert (encoder.encode_row(logged_row) == encoder.encode_row({"vector": centres[0]})).all()
    for wrong in ([1.0, 2.0], [np.nan] * length, "soon", {"a": 1}, 3):
        with pytest.raises(UserError, match="Column 'vector'"):
            server.decide({"vector": wrong})


def test_all_unusable_columns_are_named_at_once():
    frame = tickets(60).assign(size=["5 kg", *range(59)], vector=["[1, 2]"] * 59 + ["[1, 2, 3]"])
    arms = pd.DataFrame({"arm": ARMS, "colour": ["red", "Red", "blue"]})
    with pytest.raises(UserError) as error:
        logged.fit(frame, **ROLES, arms=arms, model="model")
    first, note, size, vector, colour, _ = str(error.value).splitlines()
    assert first.startswith("4 columns") and "--text=note" in note and "'5 kg'" in size
    assert "row 60, column 'vector'" in vector and "has 3 number(s)" in vector and "Red" in colour


@pytest.mark.parametrize("kind", ["title", "vector"])
def test_a_new_arm_is_known_by_its_words_or_its_embedding(kind):
    random, topics = np.random.default_rng(0), np.arange(30) % 3
    centres, goods = random.normal(size=(3, 80)), np.array(["boots", "kettle", "novel"])
    described = {
        "title": [f"fine {goods[topic]} no{n}" for n, topic in enumerate(topics)],
        "vector": list(centres[topics] + 0.01 * random.normal(size=(30, 80))),
    }
    names, wanted = np.array([f"sku{n}" for n in range(30)]), random.integers(3, size=1500)
    frame = log_of(wanted, arms=names, query=[f"need {WORDS[topic]}" for topic in wanted])
    frame["reward"] = 1 * (topics[frame.arm.str[3:].astype(int)] == wanted)
    arms = pd.DataFrame({"arm": names, kind: described[kind]})
    text = ["query", *["title"] * (kind == "title")]
    logged.fit(frame, **ROLES, arms=arms, text=text, model="model")
    server = Server("model")
    server.add_arm("new", {"title": "A kettle", "vector": centres[1]})
    rewards = [server.scores({"query": word})["new"][0] for word in WORDS]
    assert rewards[1] > 0.6 and max(rewards[::2]) < 0.4
    if kind == "title":
        assert verdict(frame, arms=arms, text=text)["value"] > 0.85
        lamps = pd.DataFrame({"arm": list("pqrs"), "title": "fine lamp"})
        later = frame.assign(arm=np.resize([*"pqr", *names[:3]], 1500), query="light")
        later["reward"] = 1 * later.arm.isin(lamps.arm)
        logged.update(later, **ROLES, arms=lamps, model="model")
        scores = Server("model").scores({"query": "light"})
        assert scores["s"][0] > 0.7 and scores["sku7"][0] < 0.3


def timed(spell, count=1500):
    """`b` is best from 12:00 to 24:00 UTC."""
    seconds = np.sort(MONDAY + np.random.default_rng(0).integers(5 * 86_400, size=count))
    times = spell(pd.to_datetime(seconds, unit="s", utc=True))
    return log_of(seconds % 86_400 // 43_200, timestamp=times)


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times.tz_convert("Asia/Tokyo").astype(str),
        lambda times: times.as_unit("ms").astype("int64"),
        lambda times: times.as_unit("s").astype("int64") / 86_400 + 25_569,
        lambda times: times.strftime("%d %b %Y %H:%M"),
    ],
)
def test_a_server_knows_the_hour_and_logs_it(spell, capsys, recwarn):
    timed(spell).to_csv("log.csv", index=False)
    logged.fit("log.csv", **ROLES, model="model")
    said = capsys.readouterr()
    assert "timestamp (hour)" in said.out
    assert any("name no zone" in str(each.message) for each in recwarn) == (
        "Jan" in Path("log.csv").read_text()
    )
    now = MONDAY + 9 * 86_400 + 6 * 3_600
    log = DecisionLog("decisions.sqlite", window=1, clock=lambda: now)
    server = Server("model", log=log)
    assert favourite({}, server) == "a"
    server.decide({})
    now += 12 * 3_600
    assert favourite({}, server) == "b"
    assert favourite({"timestamp": "2026-03-01T15:00:00+09:00"}, server) == "a"
    assert favourite({"timestamp": datetime(2026, 3, 1, 18, tzinfo=UTC)}, server) == "b"
    log.export("served.jsonl")
    assert logged.update("served.jsonl", **ROLES, model="model")["added"] == 1
    assert logged.update(log_of(np.zeros(5)), **ROLES, model="model")["added"] == 5
    logged.fit(["log.csv", "served.jsonl"], **ROLES, model="again")
    assert Model.read(Path("again")).encoder.columns == Model.read(Path("model")).encoder.columns


def test_dates_that_could_be_read_in_two_ways_give_no_hour_and_say_so():
    with pytest.warns(match=r"Rewards depend on the time.+its day or its month first"):
        logged.fit(timed(lambda times: times.strftime("%d/%m/%Y %H:%M")), **ROLES, model="model")


def test_the_weekday_is_the_logs_own_and_a_change_is_no_rhythm():
    seconds = np.sort(MONDAY + np.random.default_rng(0).integers(21 * 86_400, size=3000))
    times = pd.to_datetime(seconds, unit="s", utc=True).tz_convert("Asia/Tokyo")
    frame = log_of((times.day_of_week >= 5) * 1, time=times.astype(str))
    logged.fit(frame, **ROLES, model="model")
    asked = ("2026-03-06T14:00Z", "2026-03-06T16:00Z")  # Saturday has begun in Tokyo.
    assert [favourite({"time": time}) for time in asked] == ["a", "b"]
    logged.fit(log_of(np.arange(3000) // 2000, time=times), **ROLES, model="changed")
    logged.fit(frame, **ROLES, ignore="time", model="ignored")
    assert not any(Model.read(Path(name)).encoder.columns for name in ("changed", "ignored"))
