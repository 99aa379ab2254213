"""The plots of an evaluation."""

from pathlib import Path

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from rl_train.comparisons import outputs, verdicts
from rl_train.documents import plots
from rl_train.logged import estimators
from rl_train.logged.evaluation import Result
from rl_train.logged.findings import Change, LogFindings, name_of
from rl_train.logged.own_policies import OwnPolicy

_MAX_CURVES = len(plots.COLOURS)
_MAX_CHANGES = 3


def save_values(findings: LogFindings, stem: Path) -> Path:
    """Each estimator's interval for each candidate, beside the logging policy's."""
    results, rival = findings.evaluation.results, ("Logging policy", findings.evaluation.logger)
    if baseline := findings.evaluation.baseline:
        rival = outputs.label(f"Baseline: {name_of(baseline)}", length=30), baseline.estimate.value
    labels = [outputs.label(name_of(each), each.verdict.outcome) for each in results]
    series = {
        label: [each.estimates[key].value if key in each.estimates else None for each in results]
        for key, label in estimators.NAMES.items()
    }
    quantity = f"Reward per decision, and any 95% interval{findings.label}"
    return outputs.save_intervals(stem, labels, series, rival, quantity)


def save_replays(findings: LogFindings, stem: Path) -> Path | None:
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
            axes.plot(steps, means, color=colour, label=outputs.label(name))
        logger = findings.evaluation.logger.value
        axes.axhline(logger, color=plots.GREY, ls="--", label="Logging policy")
        axes.set(xlabel=f"Rows kept{findings.label}", ylabel="Mean reward so far", xlim=0)
        title = f"The best {_MAX_CURVES} of {len(runs)}" if len(runs) > _MAX_CURVES else None
        labels = [str(line.get_label()) for line in axes.lines]
        figure.legend(axes.lines, labels, loc="outside right upper", title=title)
        return plots.save_both(figure, stem)


def save_changes(findings: LogFindings, stem: Path) -> Path:
    """Each arm's share and reward beside the logger's, for the candidates of most interest."""
    shown = sorted(findings.evaluation.results, key=_interest)[:_MAX_CHANGES]
    changes = list(map(findings.change, shown))
    heights = [1.1 + 0.28 * len(change.labels) for change in changes]
    with plots.styled():
        figure = Figure(figsize=(9, 0.4 + sum(heights)), layout="constrained")
        grid = figure.subplots(len(shown), 2, sharey="row", squeeze=False)
        for (left, right), result, change in zip(grid, shown, changes, strict=True):
            places = np.arange(len(change.labels))
            sides = (
                ("Logging policy", change.logger, plots.GREY, -0.19),
                ("Candidate", change.candidate, plots.COLOURS[0], 0.19),
            )
            for label, side, colour, offset in sides:
                shares = side.shares.copy()
                # Among thousands of arms, the bar of the rest would flatten all the others.
                if len(findings.arms) > len(places) and _dwarfs(change):
                    words = f" {shares[-1]:.0%}"
                    left.text(0, places[-1] + offset, words, c=colour, size=8, va="center")
                    shares[-1] = 0
                left.barh(places + offset, shares, 0.38, color=colour, label=label)
                right.plot(side.rewards, places + offset, "o", color=colour, markersize=5)
            left.set_yticks(places, change.labels)
            left.set(ylim=(len(places) - 0.5, -0.5), xlabel=f"Share of decisions{findings.label}")
            title = outputs.label(name_of(result), result.verdict.outcome, " ", 50)
            left.set_title(title, loc="left", fontweight="bold", size=10)
            left.xaxis.set_major_formatter(ticker.PercentFormatter(1))
            left.locator_params(axis="x", nbins=5)
            left.grid(axis="y", visible=False)
            right.set_xlabel("Mean reward where it plays the arm")
            plots.label_ticks(right.xaxis)
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
        return plots.save_both(figure, stem)


def _interest(result: Result) -> tuple[bool, bool, float]:
    """The user's own policies first, and then the highest of the estimates that can be trusted."""
    is_doubtful = result.verdict.outcome == verdicts.CANNOT_TELL
    value = float(np.nan_to_num(result.estimate.value.value, nan=-np.inf))
    return not isinstance(result.candidate, OwnPolicy), is_doubtful, -value


def _dwarfs(change: Change) -> bool:
    highest = np.maximum(change.logger.shares, change.candidate.shares)
    return bool(highest[-1] > 3 * highest[:-1].max())
