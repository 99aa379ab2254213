"""A row is encoded alike by `fit`, by the server, and after the decision log has exported it."""

import contextlib
import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from rl_train import UserError, logged
from rl_train.bandit_model.model import Model
from rl_train.logged.log import Columns, Log
from rl_train.serving import DecisionLog, Server

ROWS = 30
CODES = ("price", "single", "cohort")


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    away = pd.to_timedelta(random.integers(-(10**11), 10**12, ROWS), "us")
    columns = {
        "number": random.normal(size=ROWS).round(4),
        "count": pd.array(random.integers(9, size=ROWS), "Int64"),
        "word": random.choice(["café", "kid's", "a, b"], ROWS),
        "flag": pd.array(random.random(ROWS) < 0.5, "boolean"),
        "amount": [Decimal(int(n)) / 4 for n in random.integers(99, size=ROWS)],
        "price": random.choice([Decimal("1.50"), Decimal("2.00"), Decimal("0.25")], ROWS),
        "single": random.choice(np.float32([0.1, 0.7]), ROWS),
        "away": away,
        "days": pd.to_timedelta(random.integers(9, size=ROWS), "D"),
        "signup": pd.Timestamp("2025-01-01") + away,
        "seen": (pd.Timestamp("2025-03-29", tz="UTC") + away).tz_convert("Europe/Oslo"),
        "born": [datetime.date(int(year), 2, 3) for year in random.integers(1950, 2010, ROWS)],
        "cohort": pd.to_datetime(random.choice(["2025-01-01", "2025-02-01"], ROWS)),
        "tags": random.choice(["a|b", "b", "c|a"], ROWS),
        "bytes": random.choice(np.array(["é".encode(), b"it's"], object), ROWS),
    }
    frame = pd.DataFrame(columns).mask(random.random((ROWS, len(columns))) < 0.15)
    frame[["amount", "price", "born", "bytes"]] = frame[
        ["amount", "price", "born", "bytes"]
    ].replace(np.nan, None)
    return frame.assign(arm=random.choice(["x", "y"], ROWS), reward=random.random(ROWS))


def saved(frame, form):
    as_text = frame.assign(bytes=frame["bytes"].str.decode("utf-8"))
    path = Path(f"log.{form.split()[0]}")
    if form.startswith("csv"):
        as_text.to_csv(path, index=False, na_rep=form[4:])
    elif form == "jsonl":
        as_text.to_json(path, orient="records", lines=True, date_format="iso", date_unit="us")
    elif form == "jsonl by polars":
        pl.from_pandas(as_text).write_ndjson(path)
    elif form == "parquet":
        frame.to_parquet(path)
    else:
        return {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.table}[form](frame)
    return path


def requests(frame):
    table = pa.table(frame)
    yield frame.to_dict("records")
    yield [{name: frame[name].to_numpy()[row] for name in frame} for row in range(ROWS)]
    yield pl.from_pandas(frame).to_dicts()
    yield [{name: table[name][row] for name in frame} for row in range(ROWS)]


@pytest.mark.parametrize(
    "form", ["pandas", "polars", "arrow", "csv", "csv NA", "parquet", "jsonl", "jsonl by polars"]
)
def test_a_row_is_the_same_when_fitted_served_and_exported(frame, form):
    source = saved(frame, form)
    logged.fit(source, action="arm", reward="reward", categorical=CODES, model="model")
    encoder = Model.read(Path("model")).encoder
    fitted = Log(source, Columns("arm", "reward")).table.encode(encoder)
    assert encoder.width == 8 * 2 + 4 * 3 + 3 * 4  # eight numbers and seven sets of categories
    with contextlib.closing(DecisionLog("decisions.sqlite", window=0)) as decisions:
        server = Server("model", log=decisions)
        for rows in requests(frame):
            np.testing.assert_array_equal(list(map(encoder.encode_row, rows)), fitted)
            list(map(server.decide, rows))
        decisions.export("served.jsonl")
    exported = Log(Path("served.jsonl"), Columns("arm", "reward")).table.encode(encoder)
    np.testing.assert_array_equal(exported, np.tile(fitted, (4, 1)))
    both = Log([source, Path("served.jsonl")], Columns("arm", "reward", categorical=CODES))
    assert both.fit_encoder().feature_names == encoder.feature_names and not server.unseen


def test_a_new_version_is_not_taken_for_the_number_that_it_equals():
    log = pd.DataFrame({"app": ["1.1", "1.9"], "land": ["NA", ""], "arm": "a", "reward": 1})
    app, land = Log(log, Columns("arm", "reward", categorical=("app",))).fit_encoder().columns
    assert (app.spelling("1.10"), app.spelling(Decimal("1.10"))) == ("1.10", "1.1")
    assert (land.spelling("NA"), land.spelling(np.nan)) == ("NA", "")


@pytest.fixture
def first_and_served():
    """A first log under its own names and newest first, and a server's export."""
    lines = [
        f"{'ab'[n % 2]};{['no', 'yes'][n % 2]};50%;{n},5;u{n};{n % 2};{1_800_000_000 - n}"
        for n in range(12)
    ]
    Path("first.csv").write_text("\n".join(["offer;clicked;p;x;user;slot;ts", *lines]))
    logged.fit("first.csv", action="offer", reward="clicked", feature="x", model="model")
    with contextlib.closing(DecisionLog("decisions.sqlite", window=0, default_reward=2.5)) as log:
        server = Server("model", log=log, floor=1)
        server.decide({"x": 1.125})
        server.rank({"x": 20}, 2)
        log.export("served.jsonl")
    return [Path("served.jsonl"), Path("first.csv")]


def test_a_first_log_and_an_export_are_one_log(first_and_served):
    log = Log(first_and_served, Columns("offer", "clicked", propensity="p", position="slot"))
    encoder = log.fit_encoder()
    rows = log.read_all(encoder, log.find_arms())
    assert encoder.feature_names == ["x"] and log.time_column == "ts"
    assert log.table.values(encoder)["x"].tolist() == [*np.arange(12)[::-1] + 0.5, 1.125, 20, 20]
    assert rows.rewards.tolist() == [1, 0] * 6 + [2.5] * 3 and set(rows.propensities) == {0.5}
    assert rows.positions.tolist() == [1, 0] * 6 + [0, 0, 1]


def test_rows_without_ids_or_propensities_each_count_once(first_and_served):
    flags = {"action": "offer", "reward": "clicked", "model": "again"}
    assert logged.fit(first_and_served, **flags) == {"added": 15, "skipped": 0}
    flags |= {"action": "arm", "reward": "reward"}
    assert logged.update(first_and_served[0], **flags) == {"added": 0, "skipped": 3}
    log = Log(first_and_served, Columns("offer", "clicked", time="ts"))
    rows = log.read_all(log.fit_encoder(), log.find_arms())
    assert np.isnan(rows.propensities).tolist() == [True] * 12 + [False] * 3
    assert log.table.ids("decision_id").count("") == 12


def test_a_part_that_has_a_column_must_fill_it(first_and_served):
    Path("more.csv").write_text("offer,clicked,x,Decision ID,propensity\na,1,2,,\n")
    log = Log([*first_and_served, Path("more.csv")], Columns("offer", "clicked"))
    for read, column in ((log.table.ids, "decision_id"), (log.table.chances, "propensity")):
        with pytest.raises(UserError, match=r"more\.csv, line 2.*the value is missing"):
            read(column)


@pytest.mark.parametrize(
    ("logs", "flags", "message"),
    [
        (1, {"reward": "profit"}, "no column 'profit'. A server's export calls it 'reward'"),
        (1, {"propensity": "p"}, "no column 'p'"),
        (2, {"action": "ofer", "reward": "clicked"}, "no column 'ofer'. Did you mean 'offer'"),
    ],
)
def test_an_export_takes_no_name_that_no_other_log_has(first_and_served, logs, flags, message):
    with pytest.raises(UserError, match=message):
        Log(first_and_served[:logs], Columns(**{"action": "arm", "reward": "reward"} | flags))
