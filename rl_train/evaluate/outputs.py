"""A comparison as rows, as text for a terminal, and as a folder with a page."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from rl_train.comparisons import outputs, verdicts
from rl_train.comparisons.means import Mean
from rl_train.documents import html, plots, wording
from rl_train.documents.tables import TextTable
from rl_train.documents.wording import printable
from rl_train.evaluate.changes import NEAR, Change
from rl_train.evaluate.comparison import UNKNOWN, Comparison
from rl_train.storage import files

_TITLE = "Returns, with 95% intervals"
_METHODS = {
    "Return": "The mean over episodes of the sum of their rewards. In a simulator, every policy "
    "plays the same episodes. From a log it is estimated by fitted Q evaluation, on the episodes "
    "that the policy did not learn from.",
    "Difference": "The return less the old policy's, paired by episode. An interval reaches "
    "further on the side where returns have a long tail. A verdict rests on that interval, widened "
    "for the number of candidates. It is about this policy, not about the agent that learnt it.",
    "What would change": "Both policies' actions on the observations that the old one met. A new "
    "policy would also meet others. Noise in the old actions counts as a difference, and amounts "
    f"count as the same within {NEAR:.0%} of their range. The plots are for the observations that "
    "say most about the difference, in ranges of about equally many steps.",
}


def rows(found: Comparison) -> list[dict[str, Any]]:
    """Those of `evaluation.csv`."""
    names = ("value", "low", "high", "difference", "difference_low", "difference_high")
    listed = []
    for each in found.results:
        figures = [
            x for mean in (each.value, each.difference) for x in (mean.value, *mean.interval())
        ]
        row = {"policy": each.name, **dict(zip(names, map(float, figures), strict=True))}
        row |= {"verdict": found.verdict(each), "reason": each.obstacle or None}
        listed.append(outputs.known(row))
    return listed


def as_text(found: Comparison, page: Path | None) -> str:
    blocks = [
        map(printable, [*found.about, *found.cautions]),
        [_TITLE, *(f"  {line}" for line in _table(found).lines())],
        _verdicts(found),
        [f"Report: {page}"] * bool(page) + [_conclusion(found)],
    ]
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def write(found: Comparison, folder: Path) -> Path:
    """Returns the page's path."""
    for path in folder.iterdir():  # Those of an earlier comparison.
        if re.fullmatch(r"changes\.csv|(values|changes_\d+)\.(png|svg)", path.name):
            path.unlink()
    outputs.write_csv(folder / "evaluation.csv", rows(found))
    about, cautions = (list(map(printable, each)) for each in (found.about, found.cautions))
    body = outputs.opening(_lead(found), [], about, cautions, _conclusion(found), _verdicts(found))
    body += outputs.section(2, _TITLE, _table(found))
    if any(each.value.count for each in found.results):
        body.append(html.image(_save_values(found, folder / "values"), _TITLE))
    changed = {printable(each.name): each.change for each in found.results if each.change}
    for number, (name, change) in enumerate(changed.items(), start=1):
        body += [html.heading(2, f"What {name} would change")]
        body += [html.notes(list(_sentences(change)), "verdicts"), *_change_tables(change)]
        if change.profiles:
            plot = _save_change(change, (_rival(found), name), folder / f"changes_{number}")
            body.append(html.image(plot, "Both policies' actions, by the value of an observation"))
    if profiles := list(_change_rows(found)):
        outputs.write_csv(folder / "changes.csv", profiles)
    title = f"Policies evaluated on {printable(found.place)[:200]}"
    files.write_text(path := folder / "report.html", html.page(title, body, _METHODS))
    return path


def _rival(found: Comparison) -> str:
    return printable(found.rival or "")


def _digits(found: Comparison) -> verdicts.Digits:
    """A paired difference may be known far better than either return."""
    means = [mean for each in found.results for mean in (each.value, each.difference) if mean.count]
    noisy = [mean for mean in means if mean.error > 1e-6 * abs(mean.value)]
    exact = [Mean(0, abs(mean.value) / 20, 2) for mean in means if mean.value]
    return verdicts.Digits(min(noisy or exact or [Mean(0, 0, 2)], key=lambda mean: mean.error))


def _table(found: Comparison) -> TextTable:
    digits, width = _digits(found), 6 if found.candidates else 4
    header = ["Policy", "Episodes", "Return", "Interval", "Difference", "Interval"]
    lines = [
        [
            printable(each.name),
            f"{each.episodes:,}",
            digits.number(each.value.value),
            digits.span(each.value.interval()),
            digits.number(each.difference.value, "+"),
            digits.span(each.difference.interval(), "+"),
        ][:width]
        for each in found.results
    ]
    return TextTable(header[:width], lines)


def _verdicts(found: Comparison) -> list[str]:
    digits, count = _digits(found), len(found.candidates)
    return [
        printable(f"{each.name}: {found.verdict(each)}. ")
        + printable(each.obstacle or digits.difference(found.span(each), count))
        for each in found.candidates
    ]


def _lead(found: Comparison) -> list[str]:
    """The gain of the winner, or else of the best estimate."""
    judged = [e for e in found.candidates if not e.obstacle and np.isfinite(found.span(e)).all()]
    if not judged:
        return []
    best = max(judged, key=lambda e: (found.verdict(e) == verdicts.BETTER, e.difference.value))
    rival = next((each.value for each in found.results if each.name == found.rival), UNKNOWN)
    names, means = (printable(best.name), _rival(found)), (best.value, rival, best.difference)
    return [_digits(found).gain(names, means, found.span(best))]


def _conclusion(found: Comparison) -> str:
    if not found.candidates:
        return "For a verdict, give a policy and a baseline to compare it with."
    ranked = sorted(found.candidates, key=lambda each: -np.nan_to_num(each.difference.value))
    outcomes = [str(found.verdict(each)) for each in ranked]
    better = [printable(each.name) for each in ranked if found.verdict(each) == verdicts.BETTER]
    return f"Verdict: {verdicts.conclusion(outcomes, better, _rival(found))}"


def _save_values(found: Comparison, stem: Path) -> Path:
    """The differences, if there are any: paired, they may be clear though the returns overlap."""
    shown = found.candidates or found.results
    labels = [outputs.label(printable(each.name), found.verdict(each)) for each in shown]
    means = [each.difference if found.candidates else each.value for each in shown]
    series = {"Mean, with its 95% interval": [mean if mean.count else None for mean in means]}
    rival = (outputs.label(_rival(found)), Mean(0, 0, 2)) if found.candidates else None
    quantity = "Difference in return" if rival else "Return"
    return outputs.save_intervals(stem, labels, series, rival, quantity)


def _amount(change: Change, value: float) -> str:
    return f"{value:.0%}" if change.is_choice else wording.number(value)


def _sentences(change: Change) -> Iterator[str]:
    how = "" if change.is_exact else f", by over {NEAR:.0%} of the actions' range,"
    yield f"It acts otherwise than the old policy{how} at {change.share:.1%} of the steps."
    for each in change.profiles:
        place = each.most_changed
        old, new = (_amount(change, side[place]) for side in (each.old, each.new))
        what = f"it plays {each.action} at {new} of the steps"
        what = what if change.is_choice else f"its mean {each.action} is {new}"
        yield f"Where {each.observation} is {each.ranges[place]}, {what}, in place of {old}."


def _change_tables(change: Change) -> Iterator[str]:
    kind = "share" if change.is_choice else "mean"
    lines = [[name, *(_amount(change, x) for x in both)] for name, *both in change.actions]
    yield html.table(TextTable(["Action", f"Old {kind}", f"New {kind}"], lines))
    if lines := [[old, new, f"{share:.1%}"] for old, new, share in change.switches]:
        yield html.table(TextTable(["Old action", "New action", "Share of the steps"], lines))


def _save_change(change: Change, names: tuple[str, str], stem: Path) -> Path:
    with plots.styled():
        heights = [1 + 0.24 * len(each.ranges) for each in change.profiles]
        figure = Figure(figsize=(9, 0.4 + sum(heights)), layout="constrained")
        panels = figure.subplots(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
        for axes, each in zip(panels, change.profiles, strict=True):
            places = np.arange(len(each.ranges))
            axes.hlines(places, each.old, each.new, color=plots.GREY, alpha=0.4)
            dots = axes.plot(each.old, places, "o", color=plots.GREY, fillstyle="none", ms=8)
            dots += axes.plot(each.new, places, "o", color=plots.COLOURS[0], ms=5)
            axes.set_yticks(places, each.ranges)
            axes.set(ylim=(len(places) - 0.5, -0.5), xlabel=f"Mean {each.action}")
            axes.set_title(f"By {each.observation}", loc="left", fontweight="bold", size=10)
            axes.grid(axis="y", visible=False)
            plots.label_ticks(axes.xaxis)
            if change.is_choice:
                axes.set(xlim=(-0.03, 1.03), xlabel=f"Share of the steps with action {each.action}")
                axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
        labels = [
            outputs.label(f"{age}: {name}") for age, name in zip(("Old", "New"), names, strict=True)
        ]
        figure.legend(dots, labels, loc="outside upper center", ncols=2)
        return plots.save_both(figure, stem)


def _change_rows(found: Comparison) -> Iterator[dict[str, Any]]:
    for result in found.results:
        for each in result.change.profiles if result.change else ():
            for place, span in enumerate(each.ranges):
                yield {
                    "policy": result.name,
                    "observation": each.observation,
                    "range": span,
                    "steps": each.steps[place],
                    "action": each.action,
                    "old": each.old[place],
                    "new": each.new[place],
                }
