"""The plots of an evaluation."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rl_train.documents import plots, wording
from rl_train.logged import estimators, verdicts
from rl_train.logged.findings import Findings, name_of

_MAX_CURVES = len(plots.COLOURS)


def save_values(findings: Findings, stem: Path) -> Path:
    """Each estimator's interval for each candidate, beside the logging policy's."""
    evaluation = findings.evaluation
    results = evaluation.results
    with plots.styled():
        figure = Figure(figsize=(9, 1.5 + 0.7 * len(results)), layout="constrained")
        axes = figure.add_subplot()
        axes.axvspan(*evaluation.logger.interval(), color=plots.GREY, alpha=0.15, linewidth=0)
        axes.axvline(evaluation.logger.value, color=plots.GREY, ls="--", label="Logging policy")
        for number, (key, label) in enumerate(estimators.NAMES.items()):
            means = [result.estimates[key].value for result in results]
            axes.errorbar(
                [mean.value for mean in means],
                np.arange(len(results)) + 0.18 * (number - 1.5),
                xerr=[mean.interval()[1] - mean.value for mean in means],
                fmt="sD^o"[number],
                markersize=4,
                color=plots.COLOURS[number],
                label=label,
            )
        labels = [
            _label(name_of(result))
            + "\n(cannot tell)" * (result.verdict.outcome == verdicts.CANNOT_TELL)
            for result in results
        ]
        axes.set_yticks(range(len(results)), labels)
        axes.set(ylim=(len(results) - 0.5, -0.5))
        axes.set_xlabel(f"Reward per decision, with 95% intervals{findings.label}")
        axes.grid(axis="y", visible=False)
        figure.legend(loc="outside upper center", ncols=5)
        return plots.save_both(figure, stem)


def save_replays(findings: Findings, stem: Path) -> Path | None:
    """The running mean reward of the best learners."""
    runs = [
        (name_of(result), result.replay.rewards)
        for result in findings.evaluation.results
        if result.replay and not result.replay.obstacle
    ]
    if not runs:
        return None
    runs.sort(key=lambda run: -run[1].mean())
    with plots.styled():
        figure = Figure(figsize=(9, 4.4), layout="constrained")
        axes = figure.add_subplot()
        for (name, rewards), colour in zip(runs, plots.COLOURS, strict=False):
            # The first few means swing so widely that they would set the scale.
            steps = np.linspace(max(10, len(rewards) // 50), len(rewards), 300).astype(int)
            means = rewards.cumsum()[steps - 1] / steps
            axes.plot(steps, means, color=colour, label=_label(name))
        logger = findings.evaluation.logger.value
        axes.axhline(logger, color=plots.GREY, ls="--", label="Logging policy")
        axes.set(xlabel=f"Rows kept{findings.label}", ylabel="Mean reward so far", xlim=0)
        title = f"The best {_MAX_CURVES} of {len(runs)}" if len(runs) > _MAX_CURVES else None
        labels = [str(line.get_label()) for line in axes.lines]
        figure.legend(axes.lines, labels, loc="outside right upper", title=title)
        return plots.save_both(figure, stem)


def _label(name: str) -> str:
    """At most three lines."""
    return plots.wrapped(wording.shortened(name, 80), 40)
