"""What a run shows while it trains and when it ends."""

import datetime
import html
import textwrap
import time
from collections.abc import Callable

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from rl_train.errors import UserError
from rl_train.runtime import notebook
from rl_train.storage.figure_names import RIVALS, info_figures
from rl_train.storage.provenance import listed
from rl_train.storage.run_folder import Row, RunFolder

PLAIN_LINE_SECONDS = 10.0
NOTEBOOK_SECONDS = 0.5

OnRow = Callable[[Row], object]


class Display:
    """Shows nothing, and calls the user's functions."""

    on_row: OnRow | None = None
    on_evaluation: OnRow | None = None

    def start(self, step: int, end: int, resumed: bool) -> None:
        pass

    def update(self, step: int, rows: list[Row]) -> None:
        pass

    def row(self, row: Row) -> None:
        """Called with every metric row, once it is written."""
        if self.on_row:
            self.on_row(row)

    def evaluation(self, row: Row) -> None:
        if self.on_evaluation:
            self.on_evaluation(dict(row))

    def say(self, text: str) -> None:
        pass

    def finish(self, folder: RunFolder, summary: Row, trained: bool) -> None:
        pass

    def close(self) -> None:
        pass


class ProgressLine:
    """A bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(self, done: int, total: int) -> None:
        self.total = total
        self._console = Console(
            stderr=True, markup=False, highlight=False, soft_wrap=True, force_jupyter=False
        )
        self._bar: Progress | None = None
        self._printed = 0.0
        # Rates count from the first update, which is after compilation.
        self._first: tuple[float, float] | None = None
        self._open(done)

    def _open(self, done: int) -> None:
        if self._console.is_terminal:
            text = TextColumn("{task.description}", markup=False)
            self._bar = Progress(BarColumn(16), text, console=self._console, transient=True)
            self._task = self._bar.add_task("compiling", total=self.total, completed=done)
            self._bar.start()

    def rate(self, done: float) -> float | None:
        now = time.monotonic()
        if self._first is None:
            self._first, self._printed = (now, done), now
        then, done_then = self._first
        return (done - done_then) / (now - then) if done > done_then else None

    def show(self, done: float, *fields: str, bar_only: bool = False) -> None:
        if rate := self.rate(done):
            fields = (*fields, _time_left((self.total - done) / rate))
        self._put(done, "  ".join(filter(None, fields)), may_print=bool(rate) and not bar_only)

    def _put(self, done: float, text: str, may_print: bool) -> None:
        is_due = done >= self.total or time.monotonic() > self._printed + PLAIN_LINE_SECONDS
        if self._bar:
            self._bar.update(self._task, completed=done, total=self.total, description=text)
        elif may_print and is_due:
            self._printed = time.monotonic()
            self._console.print(text)

    def show_last(self, done: float, *fields: str) -> None:
        """A bar leaves nothing behind, and work done in one go had no progress to show."""
        if not self._bar and self.rate(done):
            self._console.print("  ".join(filter(None, (*fields, _time_left(0)))))

    def say(self, text: str) -> None:
        self._console.print(text)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


class NotebookBar(ProgressLine):
    """One output that is drawn again in place. It needs no widgets, and nothing runs behind it."""

    def _open(self, done: int) -> None:
        from IPython.display import display

        self._state, self._drawn = (float(done), "compiling"), 0.0
        self._output = display(self._content(), raw=True, display_id=True)

    def _put(self, done: float, text: str, may_print: bool) -> None:
        self._state = done, text
        if time.monotonic() > self._drawn + NOTEBOOK_SECONDS:
            self._draw()

    def show_last(self, done: float, *fields: str) -> None:
        self._state = done, "  ".join(filter(None, fields))

    def close(self) -> None:
        """What stays on the page promises nothing more."""
        done, text = self._state
        fields = [each for each in text.split("  ") if not each.endswith((" left", "compiling"))]
        self._state = done, "  ".join(fields)
        self._draw()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        self._output.update(self._content(), raw=True)

    def _content(self) -> dict[str, str]:
        done, text = self._state
        bar = f'<progress value="{done:.0f}" max="{self.total}"></progress>'
        words = f'<span style="white-space: pre-wrap">{html.escape(text)}</span>'
        return {"text/plain": text, "text/html": f"{bar} {words}"}


class RunDisplay(Display):
    def __init__(self) -> None:
        self._line: ProgressLine | None = None
        self._headline = ""

    def start(self, step: int, end: int, resumed: bool) -> None:
        if resumed:
            print(f"Going on from step {step:,}.", flush=True)
        self._end = end
        self._line = (NotebookBar if notebook.is_notebook() else ProgressLine)(step, end)

    def update(self, step: int, rows: list[Row]) -> None:
        assert self._line is not None
        self._headline = _headline(rows)
        fields = self._fields(step, self._headline, self._line.rate(step))
        # The last line waits for `finish`: the rows do not hold the closing figures yet.
        self._line.show(step, *fields, bar_only=step >= self._end)

    def say(self, text: str) -> None:
        print(text, flush=True)

    def finish(self, folder: RunFolder, summary: Row, trained: bool) -> None:
        if self._line and trained:
            step, headline = summary["steps"], _closing_headline(summary) or self._headline
            self._line.show_last(step, *self._fields(step, headline, summary["steps_per_second"]))
        self.close()
        if not trained:
            more = "" if "stopped_early" in summary else " A larger num_steps continues it."
            print(f"This run is already finished.{more}")
        print(f"{summary['agent']} on {summary['env']}, seed {summary['seed']}")
        for name, value in [*_summary_lines(summary), ("curves", folder.curves_path)]:
            print(f"  {name:<20} {value}")
        findings = summary.get("findings", [])
        for finding in findings:
            print(f"\n{finding['title']}")
            for text in (finding["detail"], finding["advice"]):
                print(_paragraph(text))
        if findings:
            print("\nOther settings need a new folder. See docs/not_learning.md for more.")

    def close(self) -> None:
        if self._line:
            self._line.close()

    def _fields(self, step: int, headline: str, rate: float | None) -> tuple[str, str, str]:
        return f"{step:,}/{self._end:,}", headline, f"{rate:,.0f} steps/s" if rate else ""


def display_for(quiet: bool, on_row: OnRow | None, on_evaluation: OnRow | None) -> Display:
    if on_row is not None and not callable(on_row):
        raise UserError(f"on_row must be a function that takes a row, not {on_row!r:.80}.")
    display = Display() if quiet else RunDisplay()
    display.on_row, display.on_evaluation = on_row, on_evaluation
    return display


def _paragraph(text: str) -> str:
    """Indented, with no binding or flag broken in two."""
    lines = textwrap.wrap(text.replace(" = ", "\0=\0"), 96, break_on_hyphens=False)
    return textwrap.indent("\n".join(lines), "  ").replace("\0", " ")


def _time_left(seconds: float) -> str:
    return f"{datetime.timedelta(seconds=round(seconds))} left"


def _closing_headline(summary: Row) -> str:
    if "cumulative_regret" in summary:
        return _headline([summary])
    return (
        f"evaluation return {_return(summary['eval_return'])}" if "eval_return" in summary else ""
    )


def _headline(rows: list[Row]) -> str:
    if rows and "cumulative_regret" in rows[-1]:
        return f"regret {rows[-1]['cumulative_regret']:,.1f}"
    latest = next((row["return"] for row in reversed(rows) if row["return"] is not None), None)
    return "" if latest is None else f"return {latest:,.1f}"


def _return(value: float) -> str:
    return format(value, ".3g" if 0 < abs(value) < 0.1 else ",.2f")


def _summary_lines(summary: Row) -> list[tuple[str, str]]:
    rate = summary["steps_per_second"]
    lines = [
        ("steps", f"{summary['steps']:,} ({summary['updates']:,} updates)"),
        ("time", f"{summary['wall_time']:,.1f} s" + (f", {rate:,.0f} steps/s" if rate else "")),
    ]
    if summary.get("simulator_steps"):
        lines.append(("simulator steps", f"{summary['simulator_steps']:,}, with evaluation's"))
    if "stopped_early" in summary:
        lines.append(("stopped early", summary["stopped_early"]))
    if "eval_return" in summary:
        spread = summary["eval_return_sd"]
        digits = ".2g" if spread and spread < 0.1 else ",.1f"
        count = f"{summary['eval_episodes']} " if "eval_episodes" in summary else ""
        note = (
            " (one episode)" if spread is None else f" (sd {spread:{digits}} over {count}episodes)"
        )
        if cut := summary.get("eval_cut_at"):
            note += f" (episodes cut off after {cut:,} steps)"
        lines.append(("evaluation return", f"{_return(summary['eval_return'])}{note}"))
    if (step := summary.get("recommended_step", summary["steps"])) != summary["steps"]:
        last = summary.get("last_eval_return")
        note = "" if last is None else f"; the last one returns {_return(last)}"
        lines.append(("recommended policy", f"that of step {step:,}{note}"))
    for change in summary.get("accepted_changes", ()):
        lines.append(
            ("accepted change", f"at step {change['step']:,}: {listed(change['changed'])}")
        )
    for name, label in RIVALS.items():
        if (value := summary.get(f"{name}_return")) is not None:
            cut = summary.get(f"{name}_cut_at")
            note = f" (episodes cut off after {cut:,} steps)" if cut else ""
            lines.append((label, f"{_return(value)}{note}"))
    for name, value in info_figures(summary).items():
        digits = ",.2f" if value and 1 <= abs(value) < 1e15 else ".3g"
        lines.append((name, "no value" if value is None else format(value, digits)))
    if "limits" in summary:
        limits = ", ".join(f"{key}_sum ≤ {limit:g}" for key, limit in summary["limits"].items())
        verdicts = {True: "kept", False: "NOT shown to be kept", None: "not checked"}
        lines.append(("limits", f"{verdicts[summary['within_limits']]}: {limits}"))
    if "cumulative_regret" in summary:
        regret, uniform = summary["cumulative_regret"], summary["uniform_regret"]
        share = f" ({regret / uniform:.2%} of uniform's)" if uniform else ""
        lines.append(("cumulative regret", f"{regret:,.1f}{share}"))
        lines.append(("suboptimal-arm rate", f"{summary['suboptimal_arm_rate']:.2%}"))
    return [*lines, ("parameters_sha256", summary["parameters_sha256"][:16] + "...")]
