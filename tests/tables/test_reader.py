from collections import Counter

import numpy as np
import pytest

from rl_train.errors import UserError


@pytest.fixture
def column_of(table_of):
    """A table whose column x has these values, from line 2 on."""
    return lambda *values, delimiter=",": table_of(
        f"x{delimiter}other\n" + "".join(f'"{value}"{delimiter}k\n' for value in values)
    )


def test_find_ignores_case_and_suggests_the_nearest(table_of):
    table = table_of(" Reward ,arm\n1,a\n")
    assert table.find("reward ") == "Reward"
    with pytest.raises(UserError, match=r"no column 'rewrd'. Did you mean 'Reward'"):
        table.find("rewrd")
    with pytest.raises(UserError, match="header on line 1 has 'Reward', 'arm'"):
        table.find("zzz")


def test_labels_have_one_spelling(column_of):
    table = column_of("1", "1.0", " 1 ", "1.000e+00", "01", "1.5", "TRUE", "e\u0301")
    assert table.labels("x").tolist() == ["1", "1", "1", "1", "01", "1.5", "true", "é"]


@pytest.mark.parametrize("values", [("a", ""), ("a", "?"), ("1", "NaN")])
def test_missing_label_is_refused(column_of, values):
    with pytest.raises(UserError, match=r"data\.csv, line 3, column 'x': the value is missing"):
        column_of(*values).labels("x")


@pytest.mark.parametrize(
    "values", [("n", "y"), ("f", "t"), ("NA", "no", "none"), ("A", "a"), ("0", "hi", "lo")]
)
def test_words_stay_what_they_are(column_of, values):
    table = column_of(*values)
    assert table.labels("x").tolist() == list(values)
    assert table.fit_encoder(["x"]).feature_names == [f"x={value}" for value in values]


@pytest.mark.parametrize("other", ["oslo", "Oslo."])
def test_two_spellings_are_refused_unless_declared(column_of, other):
    table = column_of("Oslo", "Bern", other)
    for read in (lambda: table.check_spellings("x"), lambda: table.fit_encoder(["x"])):
        with pytest.raises(UserError, match=r"line 4, column 'x'.*spelling of the earlier 'Oslo'"):
            read()
    assert table.fit_encoder(["x"], categorical=["x"]).width == 3


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (("1,200.5", "3", "1,500"), [1200.5, 3, 1500]),
        (("0,25", "1.200,5", "1,500"), [0.25, 1200.5, 1.5]),
        (("1 200", "−2", "1e-3"), [1200, -2, 0.001]),
        (("0.125", "1.200", ".5"), [0.125, 1.2, 0.5]),
    ],
)
def test_numbers_follow_the_decimal_mark_of_their_column(column_of, values, expected, delimiter):
    table = column_of(*values, delimiter=delimiter)
    assert table.numbers("x").tolist() == expected
    assert table.fit_encoder(["x"]).columns[0].mean == pytest.approx(np.mean(expected))


@pytest.mark.parametrize(
    ("values", "line", "cause"),
    [
        (("3", "1,200"), 3, "decimals or for thousands"),
        (("0.5", "0,25"), 3, "different decimal marks"),
        (("kg", "1", "2"), 2, "'kg' is not a plain number"),
        (("1", "2", *["unknown"] * 9), 4, "'unknown' is not a plain number"),
        (("5%", "7%"), 2, "not a plain number"),
        (("$5", "$1,200"), 2, "not a plain number"),
        (("5 kg", "7 kg"), 2, "not a plain number"),
        (("1", "-inf"), 3, "not finite"),
        (("1", "1e999"), 3, "not finite"),
        (("1", "1e200"), 3, "too large"),
    ],
)
def test_doubtful_number_is_refused(column_of, values, line, cause):
    with pytest.raises(UserError, match=rf"data\.csv, line {line}, column 'x': .*{cause}"):
        column_of(*values).fit_encoder(["x"])


def test_a_point_among_semicolons_may_mark_thousands(column_of):
    assert column_of("950", "1.200").numbers("x").tolist() == [950, 1.2]
    with pytest.raises(UserError, match=r"line 3.*decimals or for thousands"):
        column_of("950", "1.200", delimiter=";").numbers("x")


def test_a_message_counts_lines_as_an_editor_does(table_of):
    table = table_of('Title\n\nnote,x,y\n"two\nlines",1,1\n\n,,\nb,oops,1\nc,2,1\n')
    with pytest.raises(UserError, match="line 8, column 'x'"):
        table.fit_encoder(["x"])


@pytest.mark.parametrize("gap", ["", "?", "n/a", "NA", "NaN"])
def test_a_gap_is_marked_in_a_feature_and_refused_in_a_reward(column_of, gap):
    table = column_of("2", gap, "6")
    assert table.encode(table.fit_encoder(["x"])).tolist() == [[-1, 0], [0, 1], [1, 0]]
    with pytest.raises(UserError, match="line 3, column 'x': the value is missing"):
        table.numbers("x", slice(1, 3))


def test_constant_column_is_zero(column_of):
    table = column_of(*["0.1"] * 7)
    assert table.encode(table.fit_encoder(["x"])).tolist() == [[0]] * 7


def test_numbers_can_be_declared_categories(column_of):
    encoder = column_of("2", "1.0", "1", "?", "").fit_encoder(["x"], categorical=["X"])
    assert encoder.feature_names == ["x is missing", "x=1", "x=2"]


def test_an_encoder_reads_another_file(table_of):
    encoder = table_of("c,x\na,0\nb,2\n").fit_encoder(["c", "x"])
    unseen = Counter()
    features = table_of("X,C\n5,new\n,b\n").encode(encoder, unseen=unseen)
    assert features.tolist() == [[0, 0, 4], [0, 1, 0]]
    assert unseen == {"c": 1}


def test_batches_add_up_to_the_whole(table_of, monkeypatch):
    table = table_of("x,c\n" + "".join(f"{i},{'abc'[i % 3]}\n" for i in range(10)))
    encoder = table.fit_encoder(table.columns)
    whole = table.encode(encoder)
    monkeypatch.setattr("rl_train.tables.reader._BATCH_CELLS", 3 * encoder.width)
    parts = [table.encode(encoder, rows) for rows in table.batches(4)]
    assert [len(part) for part in parts] == [4, 4, 2]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    assert table.labels("c", slice(4, 6)).tolist() == ["b", "c"]


def test_an_id_is_refused(column_of):
    with pytest.raises(UserError, match="column 'x': 95 different values in 100 rows"):
        column_of(*(f"user{i % 95}" for i in range(100))).fit_encoder(["x"])


def test_too_many_categories_are_refused(column_of):
    with pytest.raises(UserError, match="column 'x': 1,001 categories"):
        column_of(*(f"town{i % 1001}" for i in range(3000))).fit_encoder(["x"])


def test_a_matrix_larger_than_memory_is_refused(column_of, monkeypatch):
    table = column_of("a", "b", "c")
    encoder = table.fit_encoder(["x"])
    monkeypatch.setattr("rl_train.runtime.memory.available", lambda: 71)
    with pytest.raises(UserError, match="3 rows of 3 features need"):
        table.encode(encoder)
    assert table.encode(encoder, slice(2)).shape == (2, 3)


def test_a_wide_table_is_read_in_little_memory(table_of, monkeypatch):
    monkeypatch.setattr("rl_train.tables.database._MEMORY_MB", 100)
    table = table_of("\n".join(",".join(f"{row}{i}" for i in range(100)) for row in "p13"))
    np.testing.assert_allclose(table.encode(table.fit_encoder(table.columns)).T, [[-1, 1]] * 100)
