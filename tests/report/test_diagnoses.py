import json

import pytest

from rl_train.errors import UserError
from rl_train.report.build import write_report
from rl_train.report.reading import find_sources, read_problems
from rl_train.storage.run_folder import RunFolder

FINDING = {"name": "odd", "title": "Odd <b>", "detail": "It is odd.", "advice": "Try less."}


def amend(path, **more):
    path.write_text(json.dumps(json.loads(path.read_text()) | more))


def test_a_studys_findings_are_gathered_over_seeds_and_stay_text(study):
    study.add("DQN", [5, 6, 7], key="eval_return")
    for seed, findings in enumerate([[FINDING], [], [FINDING]]):
        folder = study.folder.run_folder(study.variants[0], seed)
        amend(folder.summary_path, findings=findings, random_return=float(seed))
    report = write_report([study.path])
    assert "Odd <b>: DQN (seeds 0, 2). In the first run, it is odd. Try less." in report.text()
    assert "A random policy returns 1.00." in report.text()
    assert "Odd &lt;b&gt;" in report.html_path.read_text("utf-8")
    assert (study.path / "results.csv").read_text("utf-8").count(",odd") == 2


def test_a_summary_with_a_broken_finding_is_damaged(loose_run):
    amend(loose_run("run", 0, 5).summary_path, findings=[{"name": "odd"}])
    with pytest.raises(UserError, match="damaged: it has no valid 'title'"):
        RunFolder("run").summary()


@pytest.mark.parametrize(("settings", "experiments"), [({}, 1), ({"Share.fraction": "0.5"}, 2)])
def test_runs_whose_schedules_followed_other_budgets_are_not_averaged(
    loose_run, tmp_path, settings, experiments
):
    for seed, budget in enumerate([500, 1000]):
        amend(loose_run(f"runs/seed_{seed}", seed, 5, settings=settings).header_path, budget=budget)
    (problem,) = read_problems(find_sources([tmp_path / "runs"]))
    assert len(problem.comparisons) == experiments
