"""The commands as functions, on paths and data frames, and what they do when told nothing."""

import csv
import inspect
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import surface

from rl_train import UserError, logged
from rl_train.bandit_model.model import Model
from rl_train.bandit_model.ridge import Settings
from rl_train.logged.candidates import candidates

COLUMNS = {"action": "arm", "reward": "reward"}
FRAMES = [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.Table.from_pylist]


def model(name="model"):
    return Model.read(Path(name))


def test_every_flag_is_a_keyword():
    flags = surface.flags()
    for name in ("evaluate", "fit", "update"):
        keywords = inspect.signature(getattr(logged, name)).parameters
        assert {f"--{each}" for each in keywords} == flags[f"logged {name}"].keys() - {
            "-h",
            "--help",
            "--version",
        }


def test_a_frame_gives_the_rows_that_its_file_writes(run, decisions):
    rows = decisions(200)
    rows[3] |= {"x": None, "plan": None}
    run("evaluate", rows, "--agents=LinUCB", "--replay_steps=0")
    written = list(csv.DictReader(Path("out/evaluation.csv").read_text().splitlines()))
    for log in ["log.csv", *(make(rows) for make in FRAMES)]:
        found = logged.evaluate(log, **COLUMNS, agents=["LinUCB"], replay_steps=0)
        assert [{n: "" if v is None else str(v) for n, v in r.items()} for r in found] == written


def test_a_pandas_frame_with_an_index_and_odd_types_gives_the_model_of_its_file(decisions):
    frame = pd.DataFrame(decisions(40)).set_index("decision_id").iloc[::-1]
    frame = frame.assign(band=pd.cut(frame.x, [-9, 0, 9]), mixed=[1, 2.5, None, "4"] * 10)
    frame[7] = pd.arrays.SparseArray(np.arange(40) % 2)
    frame["flag"] = pd.array([True, None, False, True] * 10)
    frame.to_csv("log.csv")
    logged.fit("log.csv", **COLUMNS, model="file")
    logged.fit(frame, **COLUMNS, model="model")
    assert model().digest() == model("file").digest()
    assert model().encoder.to_json() == model("file").encoder.to_json()
    assert logged.update(frame.sample(frac=1), **COLUMNS, model="model")["added"] == 0


@pytest.mark.parametrize("make", FRAMES)
def test_a_frame_without_ids_counts_once_even_when_it_has_grown(decisions, make):
    rows = [{n: row[n] for n in ("arm", "reward", "x")} for row in decisions(60)]
    logged.fit(make(rows[:20]), **COLUMNS, model="model")
    frames = [make(rows[20:40]), make(rows[20:40]), make(rows[20:]), pd.DataFrame(rows)[:0]]
    counts = [tuple(logged.update(each, **COLUMNS, model="model").values()) for each in frames]
    assert counts == [(20, 0), (0, 20), (20, 20), (0, 0)] and model().sums.counts.sum() == 60


@pytest.mark.parametrize(
    ("log", "keywords", "words"),
    [
        ("log.csv", {"rewards": "r"}, "no keyword 'rewards'. Did you mean 'reward'"),
        ("log.csv", {"action": None}, "action is required"),
        ("log.csv", {"seed": "1"}, "seed must be a whole number"),
        ({"arm": [1]}, {}, "must be a path, or a pandas, Polars or Arrow table"),
        (pd.Series([1]), {}, "must be a path, or a pandas, Polars or Arrow table"),
        (pd.DataFrame(), {}, "the data frame is empty"),
        (pd.DataFrame([[1, 2]], columns=["x", "X"]), {}, "two columns named 'X'"),
        (pl.DataFrame({"arm": [1], "reward": [np.nan]}), {}, "frame, row 1, column 'reward'"),
    ],
)
def test_bad_arguments_are_refused(log, keywords, words):
    with pytest.raises(UserError, match=words):
        logged.evaluate(log, **COLUMNS | keywords)


@pytest.mark.parametrize(
    "cell", [["new"], np.ones((2, 2)), {"new": 1}], ids=["list", "array", "dict"]
)
def test_a_pandas_column_of_lists_is_refused_as_its_file_is_unless_ignored(decisions, cell):
    log = pd.DataFrame(decisions(30)).assign(tags=[None, *[cell] * 29])
    with pytest.raises(UserError, match="'tags': it holds lists or objects"):
        logged.fit(log, **COLUMNS, model="model")
    assert logged.fit(log, **COLUMNS, model="model", ignore="tags")["added"] == 30


def test_the_functions_need_neither_tensorflow_nor_arrow(decisions):
    pd.DataFrame(decisions(30)).to_csv("log.csv", index=False)
    code = f"""
import sys
class Absent:
    def find_spec(name, *_):
        if name in ("tensorflow", "pyarrow"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent)
import pandas, polars, rl_train.logged as logged
logged.evaluate(pandas.read_csv("log.csv"), **{COLUMNS})
logged.fit(polars.read_csv("log.csv"), **{COLUMNS}, model="model")
logged.update(model="model", add_arm=4)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert model().arms == ["left", "right", "stay", "4"]


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("", Settings("auto", "auto")),
        ("--agent=LinTS", Settings("auto", "auto")),
        ("--gin_bindings=LinUCB.half_life=9", Settings("auto", "auto", half_life=9)),
        ("--gin_bindings=LinUCB.alpha=2", Settings(2, "auto")),
        ("--agent=lints_linear --gin_bindings=LinTS.alpha=auto", Settings("auto", 1)),
    ],
)
def test_a_fit_is_on_auto_for_what_is_not_bound_and_an_update_keeps_the_settings(
    run, decisions, flags, settings
):
    assert run("fit", decisions(30), *flags.split())[0] == 0
    assert run("update", decisions(30, seed=1))[0] == 0 and model().settings == settings


def test_auto_may_be_spelt_out_with_quotes_or_without():
    assert candidates(["LinTS auto"])[0].settings == Settings("auto", "auto")
    swept = candidates(["LinUCB"], swept=["LinUCB.alpha=[auto,'auto',1]"])
    assert [each.name for each in swept] == ["LinUCB alpha=auto", "LinUCB alpha=1"]


def test_the_winners_fit_command_runs_in_a_shell_whatever_the_names(decisions, capsys):
    odd = {"arm": "it's $arm", "reward": '-r "1"!', "plan": "two\nlines' `é`"}
    frame = pd.DataFrame(decisions()).rename(columns=odd).assign(mine="stay", user=range(300))
    frame.to_csv("my log;.csv", index=False)
    Path("out/model").mkdir(parents=True)
    columns = {"action": odd["arm"], "reward": odd["reward"], "categorical": odd["plan"]}
    others = {"policy": "mine", "cluster": "user", "agents": "LinUCB", "replay_steps": 0}
    logged.evaluate("my log;.csv", **columns, **others, time="", root_dir="out")
    *_, words, command, verdict = capsys.readouterr().out.splitlines()
    assert words == "To serve the winner, fit it with:" and "LinUCB is better" in verdict
    subprocess.run(["bash", "-c", f"cd {shlex.quote(sys.prefix)}; {command}"], check=True)
    fitted = model("out/model-2")
    assert [column.name for column in fitted.encoder.columns] == ["x", odd["plan"]]
    assert fitted.settings == Settings("auto", "auto")


def test_for_a_frame_the_winner_comes_with_a_call_of_fit(decisions, capsys):
    log = pd.DataFrame(decisions())
    logged.evaluate(log, **COLUMNS, agents="LinTS", sweep="LinTS.alpha=[0.1]", replay_steps=0)
    exec(
        capsys.readouterr().out.splitlines()[-2].strip(),
        {"rl_train": sys.modules["rl_train"], "log": log},
    )
    assert (model().agent, model().settings) == ("LinTS", Settings(0.1))


def test_fit_and_update_do_not_wait_for_the_libraries_of_evaluate():
    Path("log.csv").write_text("arm,reward,x\na,1,2\nb,0,3\n")
    code = f"""
import sys, rl_train.logged as logged
for function in (logged.fit, logged.update):
    function("log.csv", model="model", **{COLUMNS})
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "duckdb" in loaded and not loaded & {"scipy.stats", "sklearn", "matplotlib"}
