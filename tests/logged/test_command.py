import csv
import os
import re
import shlex
from pathlib import Path

import pytest

from rl_train import logged

DOCS = Path(__file__).parents[2] / "docs"


def results(name="out/evaluation.csv"):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def follow(page):
    """Runs a page's blocks in order, and returns the lines that it gives as their output."""
    text, names, shown = (DOCS / page).read_text("utf-8"), {}, []
    for kind, code in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if kind == "python":
            exec(code, names)
        elif kind == "sh":
            assert logged.main(shlex.split(code.replace("\\\n", ""))[3:]) == 0
        elif kind == "text":
            shown += [line for line in code.splitlines() if line != "..."]
    return shown


def test_the_cycle_in_the_manual_prints_what_it_shows(capsys, monkeypatch):
    for module in ("outputs", "monitoring.outputs"):  # The plots are slow.
        monkeypatch.setattr(f"rl_train.logged.{module}.write", lambda *_: "")
    shown = follow("logged.md")
    printed = {line.rstrip() for line in capsys.readouterr().out.splitlines()}
    assert len(shown) > 25 and [line for line in shown if line not in printed] == []


def test_the_reference_names_the_columns_of_each_file(run, decisions):
    assert (
        run("evaluate", decisions(), "--agents=Uniform,LinUCB", "--sweep=LinUCB.alpha=[0.1,1]")[0]
        == 0
    )
    assert len(results()) == 3 * 4
    for name in ("evaluation", "changes", "replay"):
        columns = ", ".join(results(f"out/{name}.csv")[0])
        assert f"`{columns}`" in (DOCS / "logged_reference.md").read_text("utf-8")


@pytest.mark.skipif("RL_TRAIN_DATA" not in os.environ, reason="RL_TRAIN_DATA is not set")
def test_the_open_bandit_sample():
    log = Path(os.environ["RL_TRAIN_DATA"], "obd", "bts_men.csv")
    columns = "--action=item_id --reward=click --propensity=propensity_score --ignore=timestamp"
    assert logged.main(["evaluate", f"--log={log}", *columns.split(), "--root_dir=out"]) == 0
    ips, snips, *_ = results()
    assert float(ips["value"]) == pytest.approx(0.0030086, abs=5e-8)
    assert float(snips["value"]) == pytest.approx(0.0031894, abs=5e-8)
    assert float(ips["effective_sample_size"]) == pytest.approx(655.7, abs=0.05)
    assert {row["verdict"] for row in results()} == {"this log cannot tell"}


def test_estimated_propensities_label_every_result(run, decisions):
    rows = decisions(600)
    status, said = run("evaluate", rows + rows[:9], "--ignore=propensity", "--agents=LinUCB")
    assert status == 0 and "600 decisions" in said and "9 more row(s) repeat" in said
    assert said.splitlines()[-1].startswith("Verdict (estimated propensities): LinUCB is better")
    assert {row["propensities"] for row in results() + results("out/replay.csv")} == {"estimated"}
    page = Path("out/report.html").read_text()
    assert page.count("<table") == page.count(" (estimated propensities)</th>") == 6


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--reward=rewrd", "has no column 'rewrd'. Did you mean 'reward'?"),
        ("--feature=reward", "cannot be both reward and feature"),
        ("--text=arm", "--text names 'arm', which has another role"),
        ("--allowed=plan", "line 2, column 'plan'"),
        ("--agents=DQN", "'DQN' is neither a gin file nor an agent that can work from a log"),
        ("--agents=linucb", "Did you mean 'LinUCB'?"),
        ("--agents=LinTS --sweep=LinUCB.alpha=[1,2]", "no effect"),
        ("--sweep=LinUCB.alpah=[1]", "Did you mean 'alpha'?"),
        ("--gin_bindings=LinTS.prior_weight=0", "LinTS.prior_weight must be a number above 0"),
        ("--floor=2", "--floor must be"),
        ("--log=out/replay.csv", "would overwrite the log"),
        ("--root_dir=log.csv", "is a file"),
    ],
)
def test_bad_flags_are_refused(run, decisions, flags, words):
    rows = decisions(60)
    rows[0]["plan"] = "pro"
    status, said = run("evaluate", rows, *flags.split())
    assert status == 2 and words in said and not Path("out").exists()
