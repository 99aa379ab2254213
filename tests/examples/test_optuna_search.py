import runpy
from pathlib import Path

import pytest
from harness import rows, run

pytestmark = pytest.mark.slow

pytest.importorskip("optuna")

EXAMPLE = Path(__file__).parents[2] / "examples" / "optuna_search.py"
STEPS = 32_000
GOOD, HOPELESS = {"learning_rate": 1e-3, "n_step": 10}, {"learning_rate": 1e-5, "n_step": 10}


def test_a_resumed_search_prunes_a_bad_trial_and_leaves_a_run_that_can_go_on():
    example, root = runpy.run_path(str(EXAMPLE)), Path("search")
    for trials, settings in enumerate((GOOD, HOPELESS), 1):
        study = example["open_study"](root, unpruned_trials=1)
        study.enqueue_trial(settings)
        example["search"](study, root, trials, STEPS)

    # The second trial can only have lost to the first, which it knew from the stored study.
    study = example["open_study"](root)
    example["search"](study, root, 2, STEPS)
    good, bad = study.trials
    assert (good.state.name, bad.state.name) == ("COMPLETE", "PRUNED")
    assert study.best_params == GOOD and good.value == rows(root / "trial_0")[-1]["eval_return"]

    folder = root / "trial_1"
    before = rows(folder)
    scores = {row["step"]: row["eval_return"] for row in before if "eval_return" in row}
    assert scores == bad.intermediate_values and before[-1]["step"] == bad.last_step < STEPS
    assert not (folder / "summary.json").exists() and not list(folder.rglob("*.partial"))
    assert run(folder / "config.gin", root_dir=folder)["steps"] == STEPS
    assert rows(folder)[: len(before)] == before
