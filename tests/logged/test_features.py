"""Which of a log's columns become which features, and how those grow."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import UserError, logged
from rl_train.bandit_model.model import Model
from rl_train.logged.log import Columns, Log
from rl_train.serving import Server
from rl_train.tables.encoder import Encoder

START, DAY = 1_767_225_600, 86_400
RISING = START + DAY // 4 * np.arange(60)
MIXED = np.random.default_rng(0).permutation(RISING)


def log_of(columns, **flags):
    pd.DataFrame(columns).assign(arm="a", reward=1).to_csv("log.csv", index=False)
    return Log(Path("log.csv"), Columns("arm", "reward", **flags))


def dates(seconds, pattern="%Y-%m-%d %H:%M"):
    return pd.to_datetime(seconds, unit="s").strftime(pattern)


@pytest.mark.parametrize(
    ("times", "column"),
    [
        ({"timestamp": RISING}, "timestamp"),
        ({"createdAt": 1000 * RISING[::-1]}, "createdAt"),
        ({"date": dates(MIXED, "%Y-%m-%d"), "ts": MIXED}, "ts"),
        ({"week": np.arange(60) // 30}, "week"),
        ({"timestamp": [None, *RISING[1:]]}, None),
    ],
)
def test_the_time_of_the_decision_is_no_feature(times, column):
    log = log_of(times | {"age": np.arange(60) % 7})
    assert log.time_column == column and log.fit_encoder().feature_names == ["age"]


def test_the_time_is_no_feature_though_the_order_is_kept_and_is_one_if_named():
    log = log_of({"ts": MIXED, "age": 3}, time="")
    assert log.time_column is None and log.default_features() == ["age"]
    assert log_of({"ts": MIXED}, feature=("ts",)).fit_encoder().feature_names == ["ts"]


@pytest.mark.parametrize(
    "values", [MIXED, 1000 * MIXED, dates(MIXED), dates(MIXED, "%d.%m.%Y %H:%M")]
)
def test_another_date_is_one_number_that_stops_at_the_last_one_fitted(values):
    encoder = Encoder.from_json(log_of({"signup": values}).fit_encoder().to_json())
    asked = [pd.Timestamp(each, unit="s") for each in (START, RISING[-1], START + 900 * DAY)]
    edge = (RISING[-1] - RISING.mean()) / RISING.std()
    np.testing.assert_allclose(encoder.encode({"signup": asked}).T, [[-edge, edge, edge]])
    assert encoder.encode_row({"signup": asked[-1]}) == pytest.approx([edge])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["unknown", *dates(MIXED, "%d %b %Y")], "line 2.*'unknown' is not a time"),
        ([*dates(MIXED), "0000-00-00"], "line 62.*'0000-00-00' is not a time"),
        ([f"{n % 9 + 1}/{n % 4 + 1}/2026" for n in range(60)], "its day or its month first"),
    ],
)
def test_doubtful_dates_do_not_become_categories(values, words):
    with pytest.raises(UserError, match=words):
        log_of({"signup": values}).fit_encoder()


def test_a_new_arm_is_known_by_its_tags_and_brings_new_ones():
    arms = pd.DataFrame({"arm": list("abc"), "genres": ["comedy|kids", "drama|kids", "drama"]})
    log = pd.DataFrame({"arm": list("abc") * 20, "reward": [1, 0, 0] * 20})
    logged.fit(log, action="arm", reward="reward", arms=arms, model="model")
    server = Server("model")
    server.add_arm("funny", {"genres": "comedy|noir"})
    server.add_arm("grim", {"genres": "drama|noir"})
    assert server.scores({})["funny"][0] > server.scores({})["grim"][0] + 0.5
    (column,) = Model.read(Path("model")).catalogue.encoder.columns
    assert column.categories == ("comedy", "drama", "kids", "noir")


def test_a_bare_number_is_no_duration_and_a_duration_no_bare_number():
    encoder = log_of({"away": ["1 days", "3 days"], "age": [1, 2]}).fit_encoder()
    assert encoder.encode_row({"away": np.timedelta64(48, "h"), "age": 2}).tolist() == [0, 1]
    with pytest.raises(UserError, match="'away': '2' is not a duration"):
        encoder.encode_row({"away": 2, "age": 2})
    with pytest.raises(UserError, match=r"'age'.*is not a finite number"):
        encoder.encode_row({"away": None, "age": np.timedelta64(2, "ns")})


def test_versions_and_a_few_times_of_day_stay_categories():
    log = log_of({"app": ["1.2.10", "1.2.11"], "slot": ["09:00:00", "18:00:00"]})
    assert log.fit_encoder().width == 4


def test_each_tag_is_a_feature_unless_the_column_is_declared():
    columns = {"genres": ["comedy|drama", "drama", "kids | comedy", None]}
    encoder = log_of(columns).fit_encoder()
    assert encoder.columns[0].categories == ("", "comedy", "drama", "kids")
    for value in ("kids|drama|new", ["drama", "kids"]):
        assert encoder.encode_row({"genres": value}).tolist() == [0, 0, 1, 1]
    whole = log_of(columns, categorical=("genres",)).fit_encoder()
    assert whole.encode({"genres": ["comedy|drama", "drama|kids"]}).sum(axis=1).tolist() == [1, 0]


def test_titles_with_a_bar_are_no_tags():
    with pytest.raises(UserError, match=r"it holds free text.*--text=title"):
        log_of({"title": [f"Film {n} | HD" for n in range(60)]}).fit_encoder()


def test_an_encoder_grows_by_what_is_common_and_keeps_its_old_features():
    old = log_of({"x": [1, 2], "via": ["web", "phone"], "y": [1, 2]}).fit_encoder()
    via = ["app"] * 9 + ["web|tv"] * 6 + ["junk", "web"]
    log = log_of({"x": [None] * 7 + [1] * 10, "via": via, "y": 2})
    new, places = log.grow(old, room=9)
    assert new.feature_names == [
        "x",
        "x is missing",
        "via=phone",
        "via=web",
        "via=app",
        "via=tv",
        "y",
    ]
    np.testing.assert_array_equal(log.table.encode(new)[:, places], log.table.encode(old))
    assert log.grow(old, room=1)[0].feature_names == ["x", "via=phone", "via=web", "via=app", "y"]


def test_a_flood_of_ids_adds_no_feature():
    old = log_of({"via": ["web", "phone"]}).fit_encoder()
    log = log_of({"via": [f"session {n // 6}" for n in range(1_200)] + ["app"] * 50})
    assert log.grow(old, room=999)[0].columns[0].categories == ("phone", "web", "app")
