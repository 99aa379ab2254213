"""A file as people save it reads like the clean one, or is refused with the cause."""

import os
import signal
import threading

import duckdb
import numpy as np
import pandas as pd
import pytest

from rl_train.errors import UserError
from rl_train.tables.database import MAX_COLUMNS, Database
from rl_train.tables.reader import Table

CLEAN = "colour,size,label\nred,1,a\nblue,3,b\nred,,a\n"
JSON_LINES = (
    '{"colour": "red", "size": 1, "label": "a"}\n\n'
    '{"label": "b", "size": "3", "colour": " blue"}\n'
    '{"colour": "red", "label": "a"}\n'
)


def assert_reads_like_clean(table):
    assert [name.lower() for name in table.columns] == ["colour", "size", "label"]
    assert table.labels("label").tolist() == ["a", "b", "a"]
    features = table.encode(table.fit_encoder(["colour", "size"]))
    np.testing.assert_array_equal(features, [[0, 1, -1, 0], [1, 0, 1, 0], [0, 1, 0, 1]])


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line endings": CLEAN.replace("\n", "\r\n", 2),
    "title": "My survey\n" + CLEAN,
    "bom, title and crlf": ("\ufeffMy survey\n" + CLEAN).replace("\n", "\r\n"),
    "empty line and mixed endings": "\r\n" + CLEAN,
    "padded title": "My survey,,\n,,\n" + CLEAN,
    "title with a comma": "\r\nSurvey, May\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "header case": CLEAN.replace("colour,size,label", "Colour,SIZE,Label"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "quotes": CLEAN.replace("red", '"red"').replace(",,", ',"",').replace(",b\n", ', "b"\n'),
    "row index": ",colour,size,label\n0,red,1,a\n1,blue,3,b\n2,red,,a",
}


@pytest.mark.parametrize("form", SAME)
def test_form_does_not_change_the_result(table_of, form):
    assert_reads_like_clean(table_of(SAME[form]))


def test_json_lines_read_like_csv(table_of):
    assert_reads_like_clean(table_of(JSON_LINES, "data.jsonl"))


def test_parquet_reads_like_csv(tmp_path):
    path = tmp_path / "data.parquet"
    rows = "('red', 1.0, 'a'), ('blue', 3.0, 'b'), ('red', NULL, 'a')"
    duckdb.sql(f"FROM (VALUES {rows}) t(colour, size, label)").write_parquet(str(path))
    assert_reads_like_clean(Table(path))


@pytest.mark.parametrize("name", ["d[1].csv", "d*.csv", "d?.csv", "l'été 2.csv", "size=9/d.csv"])
def test_a_name_is_one_literal_file(table_of, tmp_path, name):
    (tmp_path / "size=9").mkdir()
    (tmp_path / "d1.csv").write_text("colour,size,label\ngreen,7,decoy\n")
    assert_reads_like_clean(table_of(CLEAN, name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n ,\n", "is empty"),
        ("a,b\n", "no rows"),
        ("1.5,2\n3,4\n", "line 1: expected column names"),
        ("a,b, A\n1,2,3\n", "line 1: columns 1 and 3 are both named"),
        ("a,,c\n1,2,3\n", "line 1: column 2 has values but no name"),
        ('a,b,c\n"x\ny",2,3\n\n4,5\n', r"line 5: 2 value\(s\), but the header on line 1 has 3"),
        ("a,b\n1,2\n1,200.5,3\n", "line 3: 3 value.*Put quotes"),
        ("a,b\r\n1,2\n3,4,5\n", "line 3: 3 value"),
        ('a,b\n1,"x\n2,y\n', "line 2: .*unclosed quote"),
        ('a,b\n1,"x\n2,"y"\n3,z\n', "line 2: .*stray or unclosed quote"),
        ("a,b\n1,2\n3," + "x" * 2_000_000, "line 3: .*more than 2,000,000 characters"),
        ("a,b\n1,2\n\ufeffa,b\n3,4\n", "line 3: the header is repeated"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4, column 'a': 'Total' looks like a row of totals"),
        ("a,b\n1,x\n2,y\n3,Sum\n", "line 4, column 'b'"),
        ("a,b\né,1\n".encode("cp1252"), "not UTF-8"),
        (b"a,b\n" + b"x,1\n" * 5000 + b"\xe9,1\n", "not UTF-8"),
        ("a,b\nx,1\n".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_broken_csv_is_refused(table_of, content, message):
    with pytest.raises(UserError, match=rf"data\.csv.*{message}"):
        table_of(content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data.jsonl", '{"a": 1}\n\n[1]\n', "line 3: expected one JSON object"),
        ("data.jsonl", '{"a": 1, "a": 2}\n', "line 1: .*distinct keys"),
        ("data.jsonl", '{"a": 1}\n\n{"a": \n{"a": 2}\n', "line 3: .*one whole object"),
        ("data.parquet", CLEAN, "cannot be read"),
        ("data.pkl", CLEAN, "not read"),
    ],
)
def test_broken_file_of_another_format_is_refused(table_of, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        table_of(content, name)


def test_only_a_local_file_is_opened(tmp_path):
    with pytest.raises(UserError, match="is a URL"):
        Table((tmp_path / "data.csv").as_uri())
    with pytest.raises(UserError, match="does not exist"):
        Table(tmp_path / "data.csv")
    with pytest.raises(UserError, match="holds no CSV"):
        Table(tmp_path)


def test_total_is_a_category_where_it_recurs(table_of):
    assert table_of("loss,b\ntotal,1\npartial,2\ntotal,3\n").num_rows == 3


def test_nested_values_are_refused_only_when_used(table_of):
    table = table_of('{"a/b": 1, "c": [1, 2]}\n', "data.jsonl")
    assert table.numbers("a/b").tolist() == [1]
    with pytest.raises(UserError, match="column 'c': it holds lists"):
        table.fit_encoder(["c"])


def test_a_frugal_table_takes_more_memory_where_it_must(tmp_path, monkeypatch):
    monkeypatch.setattr("rl_train.tables.database._FRUGAL_MB", 1)
    (path := tmp_path / "data.csv").write_text(
        "id,x\n" + "".join(f"r{n},{n}\n" for n in range(999))
    )
    table = Table(path, frugal=True)
    assert table.numbers("x").sum() == 999 * 998 / 2 and table.count_distinct("id") == 999


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_any_value_comes_back_however_it_is_quoted_and_padded(table_of, delimiter):
    random = np.random.default_rng(0)
    pieces = np.array([*'ab"\n,;|\t é\\', "\r\n", '""'])
    pads = ["", "", " ", "   ", "\u00a0", "\t" * (delimiter != "\t")]

    def spelt(value):
        if set(value) & {delimiter, "\n"} or value.startswith('"') or random.random() < 0.3:
            value = '"' + value.replace('"', '""') + '"'
        return random.choice(pads) + value + random.choice(pads)

    rows = [
        [f"r{n}", *("".join(random.choice(pieces, 3)).strip() for _ in "xy")] for n in range(300)
    ]
    lines = (delimiter.join(map(spelt, row)) + random.choice(["\n", "\r\n"]) for row in rows)
    table = table_of(delimiter.join("nxy") + "\n" + "".join(lines))
    assert list(map(list, zip(*map(table.texts, "nxy"), strict=True))) == rows


def test_parquet_keeps_its_text_and_its_names(tmp_path):
    frame = pd.DataFrame({"list": [[1], [2]], "arm": ["kid's café".encode(), b"\xff'"]})
    frame.to_parquet(path := tmp_path / "data.parquet")
    for source in (path, frame):
        assert Table(source).texts("arm") == ["kid's café", r"\xFF\x27"]
    frame.assign(Arm=1).to_parquet(path)
    with pytest.raises(UserError, match="columns 2 and 3 are both named 'Arm'"):
        Table(path)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "frame"])
def test_too_many_columns_are_refused_before_anything_is_loaded(tmp_path, monkeypatch, suffix):
    monkeypatch.delattr(Database, "make_room")
    frame = pd.DataFrame(np.ones((1, MAX_COLUMNS + 1))).add_prefix("x")
    path = tmp_path / f"data.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif suffix != "frame":
        getattr(frame, f"to_{suffix}")(path, index=False)
    with pytest.raises(UserError, match="more than 2,000 columns"):
        Table(frame if suffix == "frame" else path)


def test_ctrl_c_in_a_query_is_a_keyboard_interrupt():
    database, before = Database(False), signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            database.one("SELECT sum(hash(range)) FROM range(100_000_000_000)")
    finally:
        signal.signal(signal.SIGINT, before)
