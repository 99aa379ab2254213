"""What pandas and servers leave in a table, and tables without a header."""

import numpy as np
import pandas as pd
import pytest

from rl_train.errors import UserError
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn

FRAME = pd.DataFrame({"x": [0.5, 1.5] * 30, "y": ["a", "b", "c"] * 20})


@pytest.mark.parametrize(
    "text",
    [
        pd.concat([FRAME, FRAME]).to_csv(),
        FRAME.reset_index(names="Unnamed: 0").to_csv(),
        FRAME.reset_index().to_csv(index=False),
        FRAME.set_axis([f"u{n}" for n in range(60)]).to_csv(),
        FRAME.assign(__index_level_0__=7).to_csv(index=False),
    ],
    ids=["joined", "saved twice", "reset", "labels", "as in Parquet"],
)
def test_an_index_is_no_column(table_of, text):
    assert table_of(text).columns == ["x", "y"]


def test_an_index_is_there_for_a_model_that_was_fitted_on_it(table_of):
    table = table_of("Unnamed: 0,x\n3,1\n5,1\n")
    encoder = Encoder([NumberColumn("Unnamed: 0", 4.0, 1.0, False)])
    assert table.encode(encoder).tolist() == [[-1], [1]]


@pytest.mark.parametrize("gap", [pd.NA, pd.NaT, np.datetime64("NaT", "s"), "<NA>", "NaT"], ids=repr)
def test_the_gaps_of_pandas_are_missing_values(gap):
    encoder = Encoder([NumberColumn("x", 1.0, 1.0, True), CategoryColumn("c", ("", "a"))])
    assert encoder.encode_row({"x": gap, "c": gap}).tolist() == [0, 1, 1, 0]
    assert encoder.plain_row({"x": gap, "c": gap}) == {"x": None, "c": ""}


def test_a_gap_that_was_fitted_as_a_category_stays_that_category():
    encoder = Encoder([CategoryColumn("c", ("", "<NA>"))])
    assert encoder.encode_row(encoder.plain_row({"c": pd.NA})).tolist() == [0, 1]


def test_yes_and_no_are_one_and_zero(table_of):
    table = table_of("r,odd\nYes,no\nn,yes\nY,maybe\nf,no\n1,no\nNO,no\n")
    assert table.numbers("r").tolist() == [1, 0, 1, 0, 1, 0]
    with pytest.raises(UserError, match="line 4, column 'odd': 'maybe' is neither yes nor no"):
        table.numbers("odd")


@pytest.mark.parametrize(
    "text", ["31,pro,0,0\n45,basic,0,1\n", "5.1,3.5,iris\n4.9,3,rose\n", "p,x,s\ne,x,y\np,b,s\n"]
)
def test_a_table_without_a_header_is_told_so(table_of, text):
    with pytest.raises(UserError, match=r"line 1: .*seems to have no header"):
        table_of(text).find("label")


def test_any_json_string_is_text(table_of):
    lines = [r'{"c": "[]"}', r'{"c": "a\ud83d"}', r'{"c": "\ud83d\ude00"}', r'{"c": "\\ud83d"}']
    table = table_of("\n".join(lines), "t.jsonl")
    assert table.texts("c") == ["[]", "a\ufffd", "\U0001f600", r"\ud83d"]
