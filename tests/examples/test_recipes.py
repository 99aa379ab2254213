"""The examples of docs/recipes.md, as they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rl_train.storage.run_folder import RunFolder

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"
TRACKING, CURRICULUM = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)

_CHECK = """
from rl_train.storage.run_folder import RunFolder

client = mlflow.MlflowClient()
(run,) = mlflow.search_runs(output_format="list")
for name in ("return", "eval_return"):
    logged = [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, name)]
    rows = [(row["step"], row[name]) for row in RunFolder(folder).rows() if row.get(name)]
    assert set(logged) >= set(rows) and rows[0][0] < 20_000 < rows[-1][0]
files = {each.path for each in client.list_artifacts(run.info.run_id)}
assert files == {"config.gin", "summary.json"}
"""


def test_mlflow_gets_every_row_of_a_run_that_goes_on():
    """In a process of its own, since MLflow keeps global state, and takes no setting from ours."""
    Path("track.py").write_text(TRACKING + TRACKING.replace("20_000", "24_000") + _CHECK)
    own = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    own |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    subprocess.run([sys.executable, "track.py"], env=own, check=True)


@pytest.mark.filterwarnings("error::rl_train.errors.RunWarning")
def test_a_curriculum_opens_a_lock_that_chance_never_would():
    exec(CURRICULUM, first := {"__name__": "lock"})
    assert first["summary"]["eval_return"] == 1
    assert first["summary"]["random_return"] == 0
    assert first["policy"]([0, 1, 2, 3]).tolist() == [0, 1, 2, 3]
    assert all("stopped_early" in RunFolder(each).summary() for each in Path("runs/lock").iterdir())
    exec(CURRICULUM, again := {"__name__": "lock"})
    assert again["summary"] == first["summary"]
