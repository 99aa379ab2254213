"""docs/controller.md, and the notebook that has the same code."""

import re
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "controller.md").read_text("utf-8")
BLOCKS = re.findall(r"```python\n(.*?)\n```", PAGE, re.DOTALL)


def test_the_notebook_has_the_pages_code_and_no_outputs():
    cells = nbformat.read(ROOT / "examples" / "controller.ipynb", 4).cells
    assert [cell.source for cell in cells if cell.cell_type == "code"] == BLOCKS
    assert not any(cell.get("outputs") for cell in cells)


@pytest.mark.slow
@pytest.mark.curves
def test_the_page_leads_to_a_better_policy_that_runs_from_its_file():
    names = {}
    for code in BLOCKS:
        exec(code, names)
    from_log, played = (row for row in names["rows"] if row["policy"] == "new")
    assert from_log["verdict"] == played["verdict"] == "better"
    assert names["summary"]["eval_return"] > names["summary"]["baseline_return"] / 2
    assert names["heat"][0] == pytest.approx(names["policy"]([20.0, -2.0, 30.0]), abs=1e-4)
