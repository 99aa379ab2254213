"""A run's curves, for a notebook or a script."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from rl_train.configuration.python_terms import python_terms
from rl_train.documents import plots
from rl_train.errors import UserError
from rl_train.runtime import notebook
from rl_train.storage.run_folder import RunFolder


@python_terms()
def show_curves(root_dir: str | Path) -> Figure:
    """A run's curves so far, as a Matplotlib figure. A notebook shows it at once."""
    folder = RunFolder(root_dir)
    if (header := folder.header()) is None:
        raise UserError(f"{folder.path} is not a run's folder.")
    if not folder.rows():
        raise UserError(f"{folder.path} has no metric rows yet.")
    header = folder.whole_header()
    seed = header["settings"].get("train_eval.seed")
    title = f"{header['agent']} on {header['problem']['name']}, seed {seed}"
    figure = plots.curves_figure(folder, title, folder.usable_summary() or {})
    if notebook.is_notebook():
        _show_inline(figure)
    return figure


def _show_inline(figure: Figure) -> None:
    """Now, and not a second time for being the value of this cell."""
    from IPython.display import Image, display

    shell = notebook.shell()
    cell = shell.execution_count

    def draw() -> None:
        with plots.styled():
            figure.savefig(png := io.BytesIO(), format="png", dpi=figure.dpi)
        display(Image(png.getvalue()))

    def draw_in_a_later_cell() -> None:
        if shell.execution_count != cell:
            draw()

    draw()
    figure._ipython_display_ = draw_in_a_later_cell  # type: ignore[attr-defined]
