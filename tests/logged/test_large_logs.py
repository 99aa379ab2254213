"""A large log takes a quicker way in, which must change no model and no message."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import UserError, logged
from rl_train.bandit_model.model import Model
from rl_train.tables import number_columns, source
from rl_train.tables.reader import Table

ROWS = 60


def take_the_quick_way(monkeypatch):
    monkeypatch.setattr(number_columns, "MIN_BYTES", 0)
    monkeypatch.setattr(number_columns, "_SAMPLE_ROWS", 10)
    monkeypatch.setattr(source, "_SPILLING_BYTES", 0)


def write_log(suffix, late_cell):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "decision_id": [f"id{row % 50}" for row in range(ROWS)],
            "arm": random.integers(3, size=ROWS),
            "x": random.normal(size=ROWS).round(3).astype(object if late_cell else float),
            "y": np.where(np.arange(ROWS) % 7, random.normal(size=ROWS), np.nan),
            "reward": random.integers(2, size=ROWS),
        }
    )
    frame.iloc[50:] = frame.iloc[: ROWS - 50].to_numpy()
    if late_cell:
        frame.loc[40, "x"] = late_cell
    path = Path(f"log.{suffix}")
    if suffix == "csv":
        frame.to_csv(path, index=False)
    elif suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_parquet(path)
    return path


def outcome(path, model):
    try:
        logged.fit(path, action="arm", reward="reward", model=model)
    except UserError as error:
        return str(error)
    sums = Model.read(Path(model)).sums
    return [sums.gram.tolist(), sums.moment.tolist(), sums.counts.tolist()]


@pytest.mark.filterwarnings("ignore::rl_train.errors.RunWarning")
@pytest.mark.parametrize(
    ("suffix", "late_cell"),
    [
        ("parquet", None),
        ("jsonl", "many"),
        *(("csv", cell) for cell in (None, " 2.5 ", "n/a", "1_2", "inf", "1,5", "$3")),
    ],
)
def test_numbers_that_are_parsed_on_loading_give_the_same_result(monkeypatch, suffix, late_cell):
    path = write_log(suffix, late_cell)
    as_text = outcome(path, "as_text")
    assert isinstance(as_text, list) or "'x'" in as_text
    take_the_quick_way(monkeypatch)
    assert outcome(path, "as_numbers") == as_text


def test_the_text_of_a_number_column_can_still_be_asked_for(monkeypatch):
    take_the_quick_way(monkeypatch)
    Path("codes.csv").write_text("code,x\n007,1\n1.50,2\n")
    table = Table("codes.csv", frugal=True, wants_text=lambda name: False)
    assert table._source.numbers == {0, 1}
    assert table.texts("code") == ["007", "1.50"]
