import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pytest

from rl_train import logged
from rl_train.offline import learning, log
from rl_train.serving import Server
from rl_train.serving.model import Model

MODEL = Path("model")


def counted():
    return Model.read(MODEL).sums.counts.sum()


def without_ids(rows):
    return [{name: value for name, value in row.items() if name != "decision_id"} for row in rows]


@pytest.mark.parametrize("half_life", [None, 50])
def test_fitting_in_parts_gives_the_sums_of_all_rows(run, decisions, half_life, monkeypatch):
    monkeypatch.setattr(log, "_BATCH_ROWS", 64)
    rows = decisions()
    run("fit", rows[:100], f"--gin_bindings=LinUCB.half_life={half_life}")
    run("update", rows[90:230])
    run("update", rows[200:] + rows[-5:])
    model = Model.read(MODEL)
    x = np.array([[*model.encoder.encode_row(row), 1] for row in rows])
    weights = 0.5 ** (np.arange(300)[::-1] / (half_life or np.inf))
    pulls = np.array([[row["arm"] == arm for arm in model.arms] for row in rows]) * weights[:, None]
    rewards = [row["reward"] for row in rows]
    assert model.sums.gram == pytest.approx(np.einsum("na,ni,nj->aij", pulls, x, x), abs=1e-10)
    assert model.sums.moment == pytest.approx(np.einsum("na,n,ni->ai", pulls, rewards, x))
    assert counted() == 300


def test_without_ids_a_file_counts_once_even_renamed_or_grown(run, decisions):
    rows = without_ids(decisions())
    run("fit", rows[:100])
    assert "Added 0 rows, and skipped 100" in run("update", rows[:100], name="copy.csv")[1]
    assert "Added 200 rows, and skipped 100" in run("update", rows)[1]
    assert counted() == 300


@pytest.mark.parametrize(("rest", "status", "rows"), [("2.5\nb,3\n", 2, 2), ("\nb,3\n", 0, 3)])
def test_a_row_that_was_half_written_is_noticed_once_it_is_whole(rest, status, rows):
    flags = ["--log=log.csv", "--action=arm", "--reward=reward", "--model=model"]
    Path("log.csv").write_text("arm,reward\nb,0\na,1")
    assert logged.main(["fit", *flags]) == 0
    Path("log.csv").write_text("arm,reward\nb,0\na,1" + rest)
    assert (logged.main(["update", *flags]), counted()) == (status, rows)


def test_an_export_with_no_decisions_adds_nothing(run, decisions):
    run("fit", decisions())
    Path("quiet.jsonl").touch()
    flags = ["--log=quiet.jsonl", "--action=arm", "--reward=reward", "--model=model"]
    assert (logged.main(["update", *flags]), counted()) == (0, 300)


def test_the_id_column_is_remembered(run, decisions):
    rows = [row | {"request": f"r{n}"} for n, row in enumerate(without_ids(decisions()))]
    run("fit", rows[:200], "--decision_id=request")
    run("update", rows[100:])
    assert counted() == 300


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("propensity", 0, "'0' is outside (0, 1]"),
        ("propensity", 1.5, "'1.5' is outside (0, 1]"),
        ("reward", "NaN", "the value is missing"),
        ("reward", 1e200, "too large"),
        ("x", 1e120, "too large"),
        ("x", "12 kg", "not a plain number"),
        ("x", "0,25", "different decimal marks"),
        ("arm", "lefft", "Did you mean 'left'?"),
        ("arm", "", "the value is missing"),
        ("decision_id", "", "the value is missing"),
    ],
)
def test_a_bad_cell_is_named_and_changes_nothing(run, decisions, column, value, words, monkeypatch):
    monkeypatch.setattr(log, "_BATCH_ROWS", 16)
    run("fit", decisions(40))
    before, rows = (MODEL / "model.npz").read_bytes(), decisions(40, seed=1)
    status, said = run("update", [*rows[:35], rows[35] | {column: value}, *rows[36:]])
    assert status == 2 and f"log.csv, line 37, column {column!r}" in said and words in said
    assert (MODEL / "model.npz").read_bytes() == before
    assert "Added 40 rows." in run("update", rows)[1]


def test_an_update_stopped_between_its_two_files_is_redone(run, decisions, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    run("fit", decisions(40))
    with monkeypatch.context() as patch:
        patch.setattr(Model, "write", stop)
        assert run("update", decisions(50, seed=1))[0] == 1
    assert counted() == 40
    run("update", decisions(50, seed=1))
    assert counted() == 90


def test_updates_at_once_take_turns(run, decisions):
    run("fit", decisions(40))
    paths = [Path(f"{seed}.jsonl") for seed in (1, 2, 1, 3)]
    for path in paths:
        path.write_text("\n".join(map(json.dumps, decisions(20, int(path.stem)))))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda p: learning.update(p, log.Columns("arm", "reward"), MODEL), paths))
    assert counted() == 100


def test_a_model_is_not_overwritten_nor_updated_without_its_ledger(run, decisions):
    run("fit", decisions(40))
    assert "already holds a model" in run("fit", decisions(50))[1]
    (MODEL / "seen.sqlite").unlink()
    assert "counted twice" in run("update", decisions(50))[1]
    assert counted() == 40


def test_arms_are_added_and_retired(run, decisions):
    run("fit", decisions(40))
    rows = [row | {"arm": "jump", "plan": "gold"} for row in decisions(5, seed=1)]
    status, said = run("update", rows, "--add_arm=jump")
    assert status == 0 and "'plan': 5 value(s)" in said
    assert logged.main(["update", "--model=model", "--retire_arm=stay"]) == 0
    assert Server(MODEL).arms == ["left", "right", "jump"] and counted() == 45


@pytest.mark.parametrize("target", ["'l.parquet'", "'l.jsonl'", "'l.tsv' (DELIMITER '\t')"])
def test_formats_agree_and_true_is_a_reward_of_one(run, decisions, target):
    run("fit", decisions(60))
    duckdb.execute(f"COPY (SELECT * REPLACE (reward = 1 AS reward) FROM 'log.csv') TO {target}")
    name = target.split("'")[1]
    logged.main(["fit", f"--log={name}", "--action=arm", "--reward=reward", "--model=other"])
    row = {"x": 0.3, "plan": "pro"}
    assert Server("other").scores(row) == Server(MODEL).scores(row)


def test_none_is_an_arm_beside_numbers_and_usual_names_are_found_however_spelt(run):
    rows = [{"Decision ID": n % 9, "arm": ["none", 5, 10][n % 3], "reward": 1} for n in range(12)]
    run("fit", rows)
    assert Server(MODEL).arms == ["10", "5", "none"] and counted() == 9
