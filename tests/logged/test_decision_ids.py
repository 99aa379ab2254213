import shutil
from pathlib import Path

import numpy as np
import pytest

from rl_train.bandit_model.model import Model

CHANGES = [{"reward": 7}, {"arm": "stay"}, {"x": 0.5}, {"x": ""}, {"plan": "basic"}]
KNOWN = {"arm": "left", "plan": "pro"}


@pytest.mark.parametrize(
    ("command", "change"),
    [("evaluate", CHANGES[0]), *(("fit", each) for each in [*CHANGES, {"propensity": 0.5}])],
)
def test_rows_of_one_log_that_disagree_are_refused_with_both_lines(run, decisions, command, change):
    rows = decisions(40)
    rows[3] |= KNOWN
    status, said = run(command, [*rows, rows[2], rows[3] | change])
    assert status == 2 and not Path("model/model.npz").exists()
    assert all(each in said for each in ("'0-3'", "line 5,", "line 43,", repr(*change)))


@pytest.mark.parametrize("change", CHANGES)
def test_a_row_that_disagrees_with_one_counted_earlier_is_refused(run, decisions, change):
    rows = decisions(40)
    rows[3] |= KNOWN
    run("fit", rows[:30])
    status, said = run("update", [*rows[30:], rows[3] | change])
    assert status == 2 and "line 12, column 'decision_id': '0-3' was counted earlier" in said
    assert "Added 10 rows, and skipped 30" in run("update", rows[::-1])[1]


def test_another_spelling_or_an_unused_column_is_no_disagreement(run, decisions):
    rows = [row | {"note": "first"} for row in decisions(40)]
    again = [
        row | {"x": float(np.float32(row["x"])), "reward": float(row["reward"]), "note": "again"}
        for row in rows
    ]
    assert run("fit", rows[:30] + again[:9], "--ignore=note")[0] == 0
    assert "Added 10 rows, and skipped 35" in run("update", again + rows[-5:])[1]


def test_release_2s_seen_ids_go_on_and_then_know_a_disagreement(run):
    shutil.copytree(Path(__file__).parents[1] / "stored/2/model", "model")
    row = {"decision_id": "d", "arm": "a", "reward": 1, "x": 1}
    assert run("update", [row])[0] == 0
    assert "with the reward 1, and now has 0" in run("update", [row | {"reward": 0}])[1]
    assert Model.read(Path("model")).sums.counts.sum() == 301
