"""One look at a service: reads its log, prints and writes the figures, and returns them."""

import contextlib
import math
from pathlib import Path
from typing import Any

from rl_train.comparisons.outputs import check_folder
from rl_train.errors import UserError
from rl_train.logged.monitoring import history, outputs
from rl_train.logged.monitoring.summary import Summary
from rl_train.logged.options import MonitorOptions
from rl_train.storage.locks import locked
from rl_train.tables import frames, times


def run(sources: list[Any], options: MonitorOptions) -> dict[str, Any]:
    if folder := options.root_dir:
        tables = [e for e in sources if isinstance(e, Path) and not history.decision_logs(e)]
        check_folder(folder, tables, outputs.TABLES)
        if (folder / "evaluation.csv").exists():
            raise UserError(f"{folder} holds an evaluation's report. Choose another --root_dir.")
    past = history.read(sources, options, _seconds(options.now))
    summary, alarms = Summary(past) if past else None, ["The log has no decisions."]
    health = f"Health: ALARM. {alarms[0]}"
    if summary:
        alarms, health = summary.alarms, summary.conclusion()
        print(outputs.as_text(summary), end="\n\n")
    if folder:
        names = (each.name if isinstance(each, Path) else str(frames.NAME) for each in sources)
        with locked(folder):
            page = outputs.write(
                summary, health, f"The service of {', '.join(names)[:200]}", folder
            )
        print(f"Report: {page}")
    print(health)
    return {"alarms": alarms, "health": health, **outputs.tables(summary)}


def _seconds(moment: object) -> float | None:
    if moment is None:
        return None
    seconds = times.seconds(str(moment), times.DATE)
    with contextlib.suppress(ValueError):
        seconds = float(str(moment))
    if seconds is None or not math.fabs(seconds) < 1e11:
        raise UserError(f"--now must be like 2026-01-31T02:00, not {str(moment)[:40]!r}.")
    return seconds
