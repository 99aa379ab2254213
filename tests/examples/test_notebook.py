"""examples/notebook.ipynb in a real kernel, followed by what its reader does next."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

NOTEBOOK = Path(__file__).parents[2] / "examples" / "notebook.ipynb"
# It compiles in no time.
RANDOM = 'rl_train.train_eval(make_env, rl_train.agents.Uniform, root_dir="b", num_steps=80, {})'
REGISTER = "import gin\n@gin.configurable\nclass Mine(PPO): pass"
INTERRUPT = "lambda row: __import__('signal').raise_signal(2)"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The outputs of each cell, by a name."""
    book = nbformat.read(NOTEBOOK, 4)
    code = [cell.source for cell in book.cells if cell.cell_type == "code"]
    names = ["imports", "define", "train", "curves", "load", "export"]
    cells = {
        "tensorflow first": "import tensorflow",
        **dict(zip(names, code, strict=True)),
        "define again": code[1],
        "again": code[2],
        "interrupt": RANDOM.format(f"on_row={INTERRUPT}"),
        "other seed": RANDOM.format("seed=1"),
        "redefine": code[1].replace("0.01", "0.02"),
        "redefined": RANDOM.format(""),
        "accepted": RANDOM.format("accept_changes=True"),
        "register": REGISTER,
        "register again": REGISTER,
    }
    book.cells = [nbformat.v4.new_code_cell(source) for source in cells.values()]
    folder = tmp_path_factory.mktemp("notebook")
    # This process has imported rl_train, which set these. A user's kernel lacks them.
    env = {k: v for k, v in os.environ.items() if k != "TF_USE_LEGACY_KERAS"}
    env |= {"IPYTHONDIR": str(folder / "ipython"), "TMPDIR": str(folder)}
    client = NotebookClient(book, timeout=600, allow_errors=True)
    client.execute(cwd=str(folder), env=env)
    return {name: cell.outputs for name, cell in zip(cells, book.cells, strict=True)}


def text(outputs):
    return "\n".join(
        each.get("text") or "\n".join(each.get("traceback", [])) or each.data["text/plain"]
        for each in outputs
    )


def test_the_notebook_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, 4).cells)


def test_it_learns_loads_and_exports_with_one_bar_and_one_picture(outputs):
    failed = {k: text(v) for k, v in outputs.items() if any("traceback" in each for each in v)}
    assert failed.keys() == {"other seed", "interrupt", "redefined"}, failed
    (bar,) = (each.data for each in outputs["train"] if "data" in each)
    assert '<progress value="8192" max="8192">' in bar["text/html"]
    assert "evaluation return 0.95" in bar["text/plain"]
    assert "Warning" not in text(outputs["train"])
    assert ["image/png" in each.data for each in outputs["curves"]] == [True]
    assert "1" in text(outputs["load"])
    assert "check" in text(outputs["export"])


def test_a_cell_that_is_run_again_says_what_it_did(outputs):
    assert text(outputs["again"]).startswith("This run is already finished.")
    assert "Warning" not in text(outputs["again"])
    assert "Choose another root_dir=.\n  train_eval.seed: 0 there, 1" in text(outputs["other seed"])
    assert "The same call goes on." in text(outputs["interrupt"])
    assert " left" not in text(outputs["interrupt"])
    assert "Going on from step 1." in text(outputs["accepted"])
    assert "began: the code of Corridor" in text(outputs["redefined"])
