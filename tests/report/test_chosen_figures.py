"""Ranking by a figure from `info`, and by the regret of runs that stopped early."""

import json

from rl_train.report import build, findings, reading

COST = "=<b>$co|st$"


def amend(path, **more):
    path.write_text(json.dumps(json.loads(path.read_text()) | more))


def examined(study):
    study.folder.write(study.variants)
    (problem,) = reading.read_problems([study.folder])
    return findings.examine(problem)


def sweep_with_costs(study):
    for value, final, cost in (("1", 9, 70.0), ("2", 5, 30.0)):
        study.add("A", [final], values={"A.a": value}, key="eval_return")
        amend(study.folder.run_folder(study.variants[-1], 0).summary_path, **{COST: cost})


def test_a_figure_is_shown_as_text_and_ranks_only_when_it_is_chosen(study):
    sweep_with_costs(study)
    found = examined(study)
    assert (found.table.header[-1], found.table.rows[0][0]) == (COST, "A a=1")
    assert f",'{COST}" in build.as_csv([found.problem], fresh=False)
    for variant in study.variants:
        variant.ranked_by = {"metric": COST, "direction": "min"}
    found = examined(study)
    assert found.subtitle.startswith(f"{COST} after 1,000 steps; lower is better.")
    assert [row[::2] for row in found.sweeps[0].table.rows] == [
        ["a=2", "30.0", "–"],
        ["a=1", "70.0", "0.00"],
    ]


def test_a_chosen_figure_that_a_run_lacks_ranks_nothing_and_the_report_says_so(study):
    sweep_with_costs(study)
    study.add("A", [11], values={"A.a": "3"}, key="eval_return")
    study.variants[0].ranked_by = {"metric": COST, "direction": "min"}
    found = examined(study)
    assert found.table.rows[0][0] == "A a=3"
    assert f"This is not ranked by {COST}, because some finished runs lack it." in found.verdicts


def test_a_run_that_never_succeeded_counts_as_zero_unless_release_1_made_it(study):
    study.add("A", [1, 1, 1], key="eval_return")
    won, lost, _ = (study.folder.run_folder(study.variants[0], seed) for seed in range(3))
    amend(won.summary_path, eval_is_success=1.0)
    amend(lost.header_path, code={})
    cell = examined(study).table.rows[0][-1]
    assert cell.startswith("0.50 ±")
    assert cell.endswith("(2 seeds)")


def test_a_bandit_run_gains_nothing_by_stopping_early(study):
    study.add("A", [100], values={"A.a": "1"}).add("A", [60], values={"A.a": "2"})
    folder = study.folder.run_folder(study.variants[1], 0)
    short = {"uniform_regret": 400}
    folder.metrics_path.write_text(json.dumps(folder.rows()[-1] | short | {"step": 400}) + "\n")
    amend(folder.summary_path, steps=400, stopped_early="too weak", **short)
    found = examined(study)
    assert [row[:5] for row in found.sweeps[0].table.rows] == [
        ["a=1", "1", "100", "100", "10.0%"],
        ["a=2", "1", "150", "150", "15.0%"],
    ]
    assert "1 run stopped early" in found.verdicts[-1]
