import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from rl_train import logged
from rl_train.bandit_model.model import Model
from rl_train.logged import learning, log
from rl_train.serving import Server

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


def test_a_model_is_not_overwritten_nor_updated_without_its_seen_ids(run, decisions):
    run("fit", decisions(40))
    assert "already holds a model" in run("fit", decisions(50))[1]
    (MODEL / "seen.sqlite").unlink()
    assert "counted twice" in run("update", decisions(50))[1]
    assert counted() == 40


def test_arms_are_added_and_retired(run, decisions):
    run("fit", decisions(40))
    rows = [row | {"arm": "jump", "plan": "gold"} for row in decisions(4, seed=1)]
    status, said = run("update", rows, "--add_arm=jump")
    assert status == 0 and "'plan': 4 new value(s)" in said
    assert logged.main(["update", "--model=model", "--retire_arm=stay"]) == 0
    assert Server(MODEL).arms == ["left", "right", "jump"] and counted() == 44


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


@pytest.mark.parametrize("shape", [list, without_ids])
def test_after_any_undo_and_redo_each_row_counts_once(run, decisions, shape):
    days = {day: shape(decisions(2**day, seed=day)) for day in (1, 2)}
    run("fit", shape(decisions(32)))
    file = MODEL / "model.npz"
    versions = [(file.read_bytes(), set())]
    for version, day in [(0, 1), (0, 2), (1, 2), (3, 1), (2, 1)]:
        saved, learnt = versions[version]
        file.write_bytes(saved)
        assert run("update", days[day])[0] == 0
        assert counted() == 32 + sum(2**each for each in learnt | {day})
        versions.append((file.read_bytes(), learnt | {day}))


def test_a_model_is_not_updated_beside_the_seen_ids_of_a_copy_that_went_its_own_way(run, decisions):
    run("fit", decisions(40))
    shutil.copytree(MODEL, "copy")
    run("update", decisions(10, seed=1), "--model=copy")
    run("update", decisions(10, seed=2))
    shutil.copy("copy/model.npz", MODEL)
    status, said = run("update", decisions(10, seed=1))
    assert status == 2 and "belongs to another" in said and counted() == 50


def test_seen_ids_of_format_1_are_kept_and_allow_undo_and_redo(run):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "1" / "model", MODEL)
    rows = [{"decision_id": n, "arm": "a", "reward": 1, "x": n, "plan": "pro"} for n in range(5, 9)]
    first = (file := MODEL / "model.npz").read_bytes()
    assert "Added 2 rows, and skipped 2" in run("update", rows)[1]
    second = file.read_bytes()
    file.write_bytes(first)
    assert "Added 1 row, and skipped 2" in run("update", rows[:3])[1]
    file.write_bytes(second)
    assert "Added 0 rows" in run("update", rows[::-1])[1]


def test_of_a_folder_only_new_files_and_new_ends_of_files_count(decisions):
    rows, flags = without_ids(decisions(40)), ["--action=arm", "--reward=reward", "--model=model"]
    days = [Path(f"days/day={day}/part.jsonl") for day in range(3)]

    def write(path, rows):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))

    write(days[1], rows[:20])
    assert logged.main(["fit", f"--log={days[1]}", *flags]) == 0
    write(days[0], rows[25:])
    write(days[1], rows[:25])
    assert (logged.main(["update", "--log=days", *flags]), counted()) == (0, 40)
    write(days[2], rows[25:])
    assert (logged.main(["update", "--log=days", *flags]), counted()) == (0, 55)
    rewards = sum(row["reward"] for row in rows + rows[25:])
    assert Model.read(MODEL).sums.moment[:, -1].sum() == rewards


def test_only_arms_in_use_count_toward_the_limit(run, decisions, monkeypatch):
    def change(*flags):
        return logged.main(["update", "--model=model", *flags])

    monkeypatch.setattr("rl_train.bandit_model.model.MAX_ARMS", 3)
    run("fit", decisions(40))
    assert change("--add_arm=jump") == 2
    assert change("--add_arm=jump", "--retire_arm=stay") == 0
    assert change("--add_arm=stay") == 2
    assert "Added 30 rows" in run("update", decisions(30, seed=1))[1]
    assert Server(MODEL).arms == ["left", "right", "jump"]


def test_a_huge_offset_changes_no_chance_and_no_verdict(decisions):
    rows, found = pd.DataFrame(decisions(600)), []
    flags = {"action": "arm", "reward": "reward"}
    for offset in (0, -1e9):
        moved = rows.assign(reward=rows.reward + offset)
        logged.fit(moved[:300], model=str(offset), **flags)
        logged.update(moved[300:], model=str(offset), **flags)
        server, request = Server(str(offset)), {"x": 0.2, "plan": "pro"}
        *_, judged = logged.evaluate(moved, agents="LinUCB", replay_steps=0, **flags)
        expected = server.scores(request)["right"][0] - offset
        found.append([*server.probabilities(request).values(), expected, judged["difference"]])
    assert found[1] == pytest.approx(found[0], abs=1e-4)
