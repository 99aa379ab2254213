import csv
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rl_train.report import main
from rl_train.report.build import write_report


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def figures_in(folder):
    return {path.name for path in (folder / "figures").iterdir()}


def test_a_studys_files_and_their_replacement(study):
    study.add("A", [10, 11], values={"A.a": "-1"}, fresh=[12, "running"])
    study.add("A", [20, "failed"], values={"A.a": "1e-3"}).add("B", [30, 31])
    page = Page(write_report([study.path]).html_path)
    assert not page.tags & {"script", "link"}
    assert [address[:19] for address in page.addresses] == ["data:image/svg+xml;"] * 3
    stems = ("overview", "wheel-steps", "wheel-time", "wheel-sweep-a")
    assert figures_in(study.path) == {f"{stem}.{kind}" for stem in stems for kind in ("png", "svg")}
    results = rows_of(study.path / "results.csv")
    assert [[*row.values()][:3] for row in results] == [
        ["a_wheel", "0", "-1"],
        ["a_wheel", "1", "-1"],
        ["a_wheel", "0", "1e-3"],
        ["b_wheel", "0", ""],
        ["b_wheel", "1", ""],
    ]
    assert [*results[0]][:3] == ["experiment", "seed", "A.a"]
    assert float(results[2]["cumulative_regret"]) == 20
    assert len(results[0]["parameters_sha256"]) == 64
    assert [row["seed"] for row in rows_of(study.path / "confirmation.csv")] == ["100"]

    (study.path / "figures" / "mine.png").touch()
    study.variants.clear()
    study.add("C", ["waiting"], env="Line").variants[0].folder = "new"
    study.folder.write(study.variants)
    assert "1 run: 1 not started." in write_report([study.path]).text()
    assert figures_in(study.path) == {"overview.png", "overview.svg", "mine.png"}
    assert not (study.path / "confirmation.csv").exists()


def test_odd_names_come_out_as_text(study):
    odd = r"_<b>$\x$|é"
    study.add("A", [1, 2], experiment=odd, env="<i>$x_$\x1b")
    for value, finals in (("'=1+1'", [3, 5]), ("'$^$'", [7, 8])):
        study.add("A", finals, experiment="=cmd", env="<i>$x_$\x1b", values={"A.a": value})
    report = write_report([study.path])
    page = Page(report.html_path)
    assert not page.tags & {"b", "i"}
    assert {odd, r"<i>$x_$\x1b", "a==1+1"} <= set(page.texts)
    assert odd in report.text() and "\x1b" not in report.text()
    cells = [(row["experiment"], row["A.a"]) for row in rows_of(study.path / "results.csv")]
    assert cells[::2] == [(odd, ""), ("'=cmd", "'=1+1"), ("'=cmd", "$^$")]
    # Matplotlib notes each text that it draws in a comment, and its glyphs as it meets them.
    drawing = study.path / "figures" / "overview.svg"
    assert r"_&lt;b&gt;$\x$|é" in drawing.read_text(encoding="utf-8")
    glyphs = {element.get("id") for element in ElementTree.parse(drawing).iter()}
    assert not any("Oblique" in name for name in glyphs if name)


def test_two_commands_at_once_leave_a_whole_report_and_need_no_tensorflow(tmp_path, loose_run):
    loose_run(tmp_path / "run", 4, -120, key="eval_return")
    code = "import sys, rl_train.report as r; sys.exit(r.main() or 'tensorflow' in sys.modules)"
    command = [sys.executable, "-c", code, "run", "--output=out"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert outputs[0] == outputs[1] and str(tmp_path / "out" / "report.html") in outputs[0]
    assert len(figures_in(tmp_path / "out")) == 6
    assert rows_of(tmp_path / "out" / "results.csv")[0]["eval_return"] == "-120.0"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing"], "is not a folder"),
        (["empty"], "holds no study and no run"),
        (["file:///no/such/study"], "There is no mirror at"),
        (["study", "--output=s3://bucket/report"], "is a URL"),
        (["study", "--output=study/study.json"], "cannot hold a report"),
        (["damaged"], "is damaged"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(study, tmp_path, capsys, arguments, words):
    study.add("A", [1])
    for name in ("empty", "damaged"):
        (tmp_path / name).mkdir()
    (tmp_path / "damaged" / "study.json").write_text("{")
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not (tmp_path / "missing").exists() and not any((tmp_path / "empty").iterdir())


def test_a_report_writes_over_no_file_of_the_users():
    shutil.copytree(Path(__file__).parents[1] / "stored/2/study", "study")
    Path("study/results.csv").write_text("customer,spend\n")
    assert main(["study"]) == 2
    assert Path("study/results.csv").read_text() == "customer,spend\n"
