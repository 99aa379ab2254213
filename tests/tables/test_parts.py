"""A table that is compressed, or lies in several files, reads like the one plain file."""

import bz2
import gc
import gzip
import io
import lzma
import sys
import tarfile
import tempfile
import zipfile
from types import SimpleNamespace

import duckdb
import pytest

from rl_train.errors import RunWarning, UserError
from rl_train.tables.reader import Table

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CSV = b"x,y\n1,a\n2,b\n"


def zipped(content, name="t.csv"):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
        archive.writestr(f"__MACOSX/._{name}", b"\0\5")
    return buffer.getvalue()


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


@pytest.fixture
def folder_of(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Table(tmp_path)

    return write


def test_every_format_is_read_in_every_compression(folder_of, tmp_path):
    files, expected = {}, []
    for packing in (*PACKERS, "zip"):
        for suffix in ("csv", "jsonl", "parquet"):
            name = f"{len(expected)}.{suffix}"
            expected.append(f"{suffix} in {packing}")
            duckdb.sql(f"COPY (SELECT '{expected[-1]}' AS x) TO '{tmp_path / '.t'}.{suffix}'")
            plain = (tmp_path / f".t.{suffix}").read_bytes()
            packed = zipped(plain, name) if packing == "zip" else PACKERS[packing](plain)
            files[f"{name}.{packing}"] = packed
    assert folder_of(files).texts("x") == expected


def test_the_name_decides_whether_a_file_is_compressed_and_a_wrong_one_is_refused(table_of):
    assert table_of(gzip.compress(CSV), "LOG[1].CSV.2.GZ").texts("y") == ["a", "b"]
    with pytest.raises(UserError, match="wrongly named: Not a gzipped file"):
        table_of(CSV, "plain.csv.gz")
    for pack in (*PACKERS.values(), zipped):
        with pytest.raises(UserError, match="if it is compressed, end its name in"):
            table_of(pack(CSV), "packed.csv")


def test_an_archive_is_a_folder_and_leaves_nothing_behind(table_of, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name in ("./day=2/t.csv", "../day=1/t.csv"):
            (entry := tarfile.TarInfo(name)).size = len(CSV)
            archive.addfile(entry, io.BytesIO(CSV))
    for name in ("t.tar.gz", "t.tgz"):
        assert sorted(table_of(buffer.getvalue(), name).texts("day")) == ["1", "1", "2", "2"]
    gc.collect()
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["scratch", "t.tar.gz", "t.tgz"]


@pytest.mark.parametrize(("suffix", "pack"), [*PACKERS.items(), ("zip", zipped)])
def test_a_file_cut_short_is_refused(table_of, suffix, pack):
    with pytest.raises(UserError, match=f"{suffix} is damaged, cut short"):
        table_of(pack(CSV * 50)[:-9], f"data.csv.{suffix}")


def test_unpacking_stops_before_the_disk_is_full(table_of, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(UserError, match="half of the free space"):
        table_of(gzip.compress(CSV * 50), "data.csv.gz")


def test_parts_join_by_column_name_in_natural_order(folder_of):
    table = folder_of(
        {
            "part-10.csv": "Y;x\nc;3\n",
            "part-2.csv.gz": gzip.compress(CSV),
            "part-3.csv": "x,y\n",
            "part-4.csv": "",
            "part-11.jsonl": '{"x": 4}\n',
            "z.csv": "x,y\n6,f\n",
            "z.csv.1": "x,y\n5,e\n",
            "_SUCCESS": "",
            ".part-10.csv.crc": "crc",
            "_temporary/0/part-0.csv": CSV,
        }
    )
    assert table.numbers("x").tolist() == [1, 2, 3, 4, 5, 6]
    assert table.texts("y") == ["a", "b", "c", "", "e", "f"]
    assert table.place(1, "y").endswith("part-2.csv.gz, line 3, column 'y'")
    assert table.place(2, "y").endswith("part-10.csv, line 2, column 'y'")


def test_the_names_of_folders_are_columns(folder_of):
    names = ("town=S%C3%A3o%20Paulo/p.csv", "town=__HIVE_DEFAULT_PARTITION__/p.csv")
    assert folder_of(dict.fromkeys(names, CSV)).texts("town") == ["", "", *["São Paulo"] * 2]


def test_a_column_that_one_part_lacks_is_refused_only_when_used(folder_of):
    table = folder_of({"a.csv": CSV, "b.csv": "x\n3\n"})
    assert table.numbers("x").tolist() == [1, 2, 3]
    with pytest.raises(UserError, match=r"b\.csv has no column 'y'"):
        table.texts("y")


def test_copies_and_other_files_are_left_out_with_a_warning(folder_of):
    monday = "x\n" + "".join(f"{n}\n" for n in range(30))
    files = {"mon.csv": monday, "tue.csv": monday + "30\n", "README.md": "Exports"}
    with pytest.warns(RunWarning) as told:
        table = folder_of(files | {"tue.csv.gz": gzip.compress(files["tue.csv"].encode())})
    assert table.numbers("x").tolist() == list(range(31))
    assert len(told) == 3 and "README.md" in str(told[0].message)


def test_a_folder_whose_files_keep_deleted_rows_is_refused(folder_of):
    with pytest.raises(UserError, match="Delta Lake"):
        folder_of({"a.csv": CSV, "_delta_log/0.json": "{}"})
