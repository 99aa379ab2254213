import shutil

import numpy as np
import pytest

from rl_train.report import findings, naming, reading
from rl_train.report.figures import mean_curve


def read(*folders):
    return reading.read_problems(reading.find_sources(folders))


def examine(*folders):
    (problem,) = read(*folders)
    return findings.examine(problem)


def test_the_table_by_hand(study):
    study.add("LinTS", [30, 10, 50, 110]).add("LinUCB", [10, 20, 30, 100])
    table = examine(study.path).table
    assert table.header == ["Agent", "Seeds", "Mean ± 95%", "IQM", "Of uniform", "P(beats first)"]
    assert table.rows == [
        ["LinUCB", "4", "40.0 ± 65.0", "25.0", "4.00%", "–"],
        ["LinTS", "4", "50.0 ± 68.7", "40.0", "5.00%", "0.25"],
    ]


def test_verdicts_tell_noise_from_a_clear_difference(study):
    study.add("A", [10, 12, 11]).add("B", [12, 11, 13]).add("Uniform", [990, 1000, 1010])
    assert examine(study.path).verdicts == [
        "A beats Uniform.",
        "A is within the noise of B.",
        "In every other pair, the upper row beats the lower.",
    ]


def test_a_difference_that_is_clear_alone_is_noise_among_many_pairs(study):
    study.add("A", [10, 20, 30]).add("B", [12, 23, 34])  # p = 0.035
    assert examine(study.path).verdicts == ["A beats B."]
    study.add("C", [0, 90, 30])
    assert examine(study.path).verdicts[0] == "A is within the noise of B and C."


def test_one_seed_has_no_interval_and_no_verdict(study):
    section = examine(study.add("A", [10]).add("B", [900]).path)
    assert section.table.rows[0][2] == "10.0"
    assert section.verdicts == [
        "One seed cannot tell a difference from noise, so it gets no verdict."
    ]


def test_higher_returns_win_and_training_return_stands_in_for_evaluation(study):
    study.add("A", [-90, -91], key="eval_return").add("B", [-70, -72], key="eval_return")
    assert [row[0] for row in examine(study.path).table.rows] == ["B", "A"]
    section = examine(study.add("C", [1, 1], key="loss").path)
    assert section.subtitle.startswith("Training return")
    assert {row[2] for row in section.table.rows} == {"7.00 ± 0.00"}


def test_a_running_study_names_what_is_missing_and_keeps_it_out_of_the_table(study):
    study.add("A", [10, 20, "running", "failed", "waiting", "waiting"]).add("B", ["waiting"])
    section = examine(study.path)
    assert [row[:3] for row in section.table.rows] == [
        ["A", "2 of 6", "15.0 ± 63.5"],
        ["B", "0 of 1", "–"],
    ]
    assert section.missing == [
        "A: seed 2 unfinished; seed 3 failed (The loss is NaN); seeds 4–5 not started.",
        "B: seed 0 not started.",
    ]
    counts = "7 runs: 2 finished, 1 unfinished, 3 not started, 1 failed."
    assert findings.progress([section.problem]).startswith(counts)


def test_a_curve_uses_the_seeds_that_reached_each_step(study):
    (problem,) = read(study.add("A", [10, 40, "running", "failed"]).path)
    curve = mean_curve(problem.comparisons[0].shown.runs, problem.metric)
    assert list(curve.steps) == list(range(0, 1001, 100))
    assert list(curve.seeds) == [3] * 5 + [2] * 6
    assert curve.means[[4, 10]] == pytest.approx([150 * np.sqrt(0.4), 25])


def test_a_run_that_is_to_be_extended_or_is_damaged_is_not_final(study):
    study.add("A", [10, 20])
    study.variants[0].steps = 2000
    study.folder.write(study.variants)
    study.folder.run_folder(study.variants[0], 1).summary_path.write_text("{")
    section = examine(study.path)
    assert section.table.rows == [["A", "0 of 2", "–"]]
    assert "seed 0 unfinished; seed 1 failed" in section.missing[0]
    assert "summary.json is damaged" in section.missing[0]


@pytest.mark.parametrize(
    ("winner", "runner_up", "ending"),
    [
        ([20, 21, 22], [40, 42, 41], "21.0 ± 2.5 and still beats the runner-up, a=2: confirmed."),
        ([20, 21, 22], [22, 19, 23], "21.0 ± 2.5, within the noise of the runner-up, a=2."),
        ([40, 42, 41], [20, 21, 22], "41.0 ± 2.5 and loses to the runner-up, a=2: overturned."),
        ([20, 21, 22], [40, 42, "failed"], "has not been confirmed against a runner-up yet."),
        ([20, 21, "running"], [40, 42, 41], "It has not been confirmed on fresh seeds yet."),
        ([], [], "It has not been confirmed on fresh seeds yet."),
    ],
)
def test_fresh_seeds_evaluate_a_sweeps_winner(study, winner, runner_up, ending):
    study.add("A", [50, 60], values={"A.a": "3"})
    study.add("A", [10, 11], values={"A.a": "1"}, fresh=winner)
    study.add("A", [12, 13], values={"A.a": "2"}, fresh=runner_up)
    section = examine(study.path)
    assert [row[:3] for row in section.table.rows] == [["A a=1", "2", "10.5 ± 6.4"]]
    assert section.sweeps[0].verdict.startswith("A sweep: a=1 wins among 3 settings.")
    assert section.sweeps[0].verdict.endswith(ending)


def test_survivors_do_not_win_a_sweep(study):
    study.add("A", [1, "failed"], values={"A.a": "1"}).add("A", [8, 9], values={"A.a": "2"})
    assert "a=2 leads the 1 of 2 settings" in examine(study.path).sweeps[0].verdict


def test_titles_and_labels_hold_only_what_tells_them_apart(study):
    for delta in ("0.5", "0.8"):
        settings = {"delta": delta, "noise": "0.01"}
        study.add("A", ["waiting"], env_settings=settings, values={"Wheel.delta": delta})
    for rewards in ("None", "{'eat': {'e': 5, 'p': [5, -35]}, 'pass': 0}"):
        study.add("A", ["waiting"], env="mushroom", env_settings={"rewards": rewards})
    study.add("A", ["waiting"], env="digits").add("A", ["waiting"], env="digits", steps=5000)
    problems = read(study.path)
    assert [problem.title for problem in problems] == [
        "Wheel delta=0.5",
        "Wheel delta=0.8",
        "mushroom",
        "mushroom rewards",
        "digits, 1,000 steps",
        "digits, 5,000 steps",
    ]
    assert {problem.comparisons[0].label() for problem in problems} == {"A"}


def test_namesakes_from_two_studies_stay_apart(study, other_study):
    section = examine(study.add("A", [1, 2]).path, other_study.add("A", [3, 5]).path)
    assert [row[0] for row in section.table.rows] == ["study/a_wheel", "other/a_wheel"]


def test_loose_runs_are_grouped_by_settings_and_counted_once(tmp_path, loose_run):
    runs = tmp_path / "runs"
    for seed in range(3):
        loose_run(runs / "first" / f"seed_{seed}", seed, 10 + seed)
    loose_run(runs / "first" / "seed_3", 3, 500, reached=0.5)
    loose_run(runs / "first" / "bolder", 4, 50, settings={"LinUCB.alpha": "9"})
    shutil.copytree(runs / "first" / "seed_2", runs / "first" / "spare")
    rows = examine(runs, runs / "first", runs / "first" / "seed_0").table.rows
    assert [row[:2] for row in rows] == [["first", "3 of 4"], ["spare", "1"], ["bolder", "1"]]


def test_file_names_are_safe_and_distinct():
    stems = naming.file_stems(["../é <b>", "E b", "日本", "x" * 300])
    assert stems == ["e_b", "e_b-2", "unnamed", "x" * 60]
