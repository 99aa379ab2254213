import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from rl_train.errors import UserError
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn

ENCODER = Encoder([NumberColumn("age", 30.0, 10.0, True), CategoryColumn("plan", ("", "1", "pro"))])
SAVED = (
    '{"format_version": 1, "columns": ['
    '{"kind": "number", "name": "age", "mean": 30.0, "deviation": 10.0, "has_gaps": true}, '
    '{"kind": "category", "name": "plan", "categories": ["", "1", "pro"]}]}'
)
RAW = {"age": [50, " 25 ", None, "n/a", np.nan], "plan": [" pro", 1.0, "?", "new", np.nan]}
FEATURES = [[2, 0, 0, 0, 1], [-0.5, 0, 0, 1, 0], [0, 1, 1, 0, 0], [0, 1, 0, 0, 0], [0, 1, 1, 0, 0]]


def test_columns_encode_to_known_features():
    unseen = Counter()
    assert ENCODER.encode(RAW, unseen).tolist() == FEATURES
    assert unseen == {"plan": 1}


def test_rows_encode_to_the_same_features():
    unseen = Counter()
    rows = [{"Age": age, "plan": plan} for age, plan in zip(*RAW.values(), strict=True)]
    assert [ENCODER.encode_row(row, unseen).tolist() for row in rows] == FEATURES
    assert unseen == {"plan": 1}


def test_saved_format_is_stable():
    today = SAVED.replace(": 1,", ": 2,").replace("true", 'true, "unit": "", "bounds": null')
    assert ENCODER.to_json() == today
    for text in (SAVED, today):
        assert Encoder.from_json(text).encode(RAW).tolist() == FEATURES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SAVED.replace(": 1,", ": 3,"), "saved in format 3"),
        (SAVED[:-5], "damaged"),
        (SAVED.replace("30.0", "NaN"), "damaged"),
        ("[]", "not a saved encoder"),
    ],
)
def test_unusable_json_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        Encoder.from_json(text)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"age": [1, "0,25"], "plan": "ab"}, "use encode_row"),
        ({"age": [1, "0,25"], "plan": [1, 1]}, "Row 2, column 'age': '0,25'"),
        ({"age": np.array([1, np.inf]), "plan": [1, 1]}, "Row 2, column 'age': 'inf'"),
        ({"age": [1], "plan": [1, 1]}, "differ in length"),
        ({"age": [1], "plans": [1]}, "'plan'. Did you mean 'plans'"),
    ],
)
def test_bad_values_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        ENCODER.encode(values)


def test_a_matrix_is_standardised():
    matrix = np.array([[1, 0.1, 2], [3, 0.1, np.nan], [2, 0.1, 6]])
    encoder = Encoder.for_numbers(["a", "b", "c"], matrix)
    assert encoder.feature_names == ["a", "b", "c", "c is missing"]
    expected = [[-(1.5**0.5), 0, -1, 0], [1.5**0.5, 0, 0, 1], [0, 0, 1, 0]]
    np.testing.assert_allclose(encoder.encode_matrix(matrix), expected)


def test_a_bad_matrix_is_refused():
    with pytest.raises(UserError, match="Row 2, column 'b'"):
        Encoder.for_numbers(["a", "b"], np.array([[1, 2], [3, np.inf]]))
    with pytest.raises(UserError, match=r"shape is \(2, 3\)"):
        Encoder.for_numbers(["a", "b"], np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("encoder", {"duckdb", "psutil", "tensorflow"}), ("reader", {"tensorflow"})],
)
def test_import_is_light(module, unwanted):
    code = f"import sys, rl_train.tables.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not unwanted & set(loaded)
