"""The speed benchmark's figure: steady rates, and times to the target score."""

import itertools
import math
from statistics import median

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from speed_cases import SECTIONS, library_label, shown_workloads, workload_label

from rl_train.documents import plots


def draw_rows(axes, measured, label):
    """A row for each (workload, case, values, limit), under its workload's name."""
    names = []
    for workload, group in itertools.groupby(measured, lambda row: row[0]):
        names.append((workload_label(workload), "bold"))
        for _, case, values, limit in group:
            row, middle = len(names), median(values)
            low, high = min(*values, limit), min(max(values), limit)
            colour = plots.COLOURS[0] if case.library == "rl_train" else plots.GREY
            is_over = middle == math.inf
            axes.plot([low, high], [row, row], color=colour, linewidth=2)
            axes.plot(min(middle, limit), row, ">" if is_over else "o", color=colour)
            text = f"over {limit:g}" if is_over else label(middle)
            axes.annotate(
                text, (high, row), (7, 0), textcoords="offset points", va="center", color=colour
            )
            names.append((library_label(case), "normal"))
    axes.set_yticks(range(len(names)), [name for name, _ in names])
    for tick, (_, weight) in zip(axes.get_yticklabels(), names, strict=True):
        tick.set_fontweight(weight)
    axes.set_xscale("log")
    axes.set_ylim(len(names), -1)
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.2, high * (high / low) ** 0.18 * 1.2)
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")


def draw(results, path):
    rates = [
        (workload, case, results.values(case, "rate"), math.inf)
        for workload, case in shown_workloads()
        if results.of(case)
    ]
    times = [
        (case.name, case, results.times_to_target(case), min(results.values(case, "limit")))
        for case in SECTIONS["target"]
        if results.of(case)
    ]
    with plots.styled():
        figure = Figure(figsize=(12, 10), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=(5, 4))
        draw_rows(left, rates, "{:,.0f}".format)
        left.set(title="Steady rate: higher is better", xlabel="Steps a second (log scale)")
        draw_rows(right, times, "{:.1f}".format)
        right.set(
            title="Time to the target: lower is better",
            xlabel="Seconds, start-up included (log scale)",
        )
        figure.suptitle("One core. A dot is the median and a line the range; rl_train is in blue.")
        plots.save(figure, path)
