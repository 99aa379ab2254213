"""A service's figures as rows, as text for a terminal, and as a folder with a page."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rl_train.comparisons import outputs, verdicts
from rl_train.comparisons.means import Mean
from rl_train.documents import html, plots, wording
from rl_train.documents.tables import TextTable
from rl_train.documents.wording import printable
from rl_train.logged.monitoring import history
from rl_train.logged.monitoring.health import DAY
from rl_train.logged.monitoring.summary import Group, Summary, date
from rl_train.serving.offers import split_arms
from rl_train.storage import files

TABLES = ("days.csv", "models.csv", "shares.csv")

_LATEST_DAYS, _LATEST_MODELS, _MAX_ARMS, _MAX_NOTES = 14, 5, 6, 10
_METHODS = {
    "Health": "The last 24 hours, and up to a week of them, are compared with a forecast from the "
    "five weeks before, which allows for weekdays, for a level that wanders and for rewards that "
    "are still on their way. The largest 1% of rewards count as no larger than the rest.",
    "Reward": "The mean for a decision, with its 95% interval. Decisions whose window is still "
    "open are left out, and counted as waiting. Days are those of UTC.",
    "Gain over uniform": "The reward less what playing every allowed arm equally would have "
    "earned, by the logged propensities. It is left out where the service explored too little.",
    "Late": "Rewards that missed their decision's window. No model learns from them. The newest "
    "days may yet get more.",
    "Unknown": "The share of decisions with a category that their model did not know.",
    "Moved": "Features with over 15% of their values elsewhere than in the four weeks before, and "
    f"than on the same weekday, in a sample of {history.SAMPLE_ROWS} rows a day.",
}


def tables(summary: Summary | None) -> dict[str, list[dict[str, Any]]]:
    if not summary:
        return {"days": [], "models": [], "shares": []}
    days, models = _rows(summary.days, "day"), _rows(summary.models, "model")
    return {"days": days, "models": models, "shares": list(_share_rows(summary))}


def _rows(groups: Sequence[Group], key: str) -> list[dict[str, Any]]:
    names = ("reward", "low", "high", "gain", "gain_low", "gain_high")
    found = []
    for each in groups:
        figures = [x for mean in (each.reward, each.gain) for x in (mean.value, *mean.interval())]
        row = {key: each.name, "decisions": each.decisions, "waiting": each.waiting}
        row |= dict(zip(names, map(float, figures), strict=True))
        row |= {"late_rewards": each.late, "unknown_share": each.unknown_share}
        row |= {"unknown": "|".join(each.unknown), "moved": "|".join(_moved(each))}
        row |= {"models": "|".join(each.models)} if key == "day" else {}
        row |= {"first": date(each.first, "s"), "last": date(each.last, "s")}
        found.append(outputs.known(row))
    return found


def _share_rows(summary: Summary) -> Iterator[dict[str, Any]]:
    for key, groups in (("day", summary.days), ("model", summary.models)):
        for each in groups:
            for arm in np.flatnonzero(each.shares):
                name, share = summary.history.arms.names[arm], float(each.shares[arm])
                yield {"day": None, "model": None, key: each.name, "arm": name, "share": share}


def as_text(summary: Summary) -> str:
    blocks = ["\n".join(_about(summary))]
    for noun, groups, most in (
        ("day", summary.days, _LATEST_DAYS),
        ("model", summary.models, _LATEST_MODELS),
    ):
        title = f"By {noun}" + f", the latest {most} of {len(groups):,}" * (len(groups) > most)
        blocks.append("\n  ".join([title, *_table(summary, groups[-most:], noun).lines()]))
    return "\n\n".join(filter(None, [*blocks, "\n".join(_feature_notes(summary))]))


def write(summary: Summary | None, health: str, title: str, folder: Path) -> Path:
    """Returns the page's path."""
    for name in (*TABLES, "days.png", "days.svg"):  # of an earlier night
        (folder / name).unlink(missing_ok=True)
    body = [html.notes([health], "lead" if summary and not summary.alarms else "lead alarm")]
    if summary:
        for name, table in tables(summary).items():
            outputs.write_csv(folder / f"{name}.csv", table)
        body += [
            html.aside(*_about(summary)),
            html.notes(_feature_notes(summary), "missing"),
            html.image(_save_days(summary, folder / "days"), "Reward, gain and arms by day"),
            *outputs.section(2, "By day", _table(summary, summary.days[::-1], "day")),
            *outputs.section(2, "By model", _table(summary, summary.models[::-1], "model")),
        ]
    files.write_text(path := folder / "report.html", html.page(printable(title), body, _METHODS))
    return path


def _about(summary: Summary) -> list[str]:
    count, days, week = len(summary.history.times), summary.days, summary.week
    found = [f"{wording.counted(count, 'decision')} from {days[0].name} to {days[-1].name}."]
    if not math.isnan(week.gain.value):
        digits = _digits(summary)
        found.append(
            f"In the last week a decision earned {digits.mean(week.reward)}, and its gain over "
            f"uniform play was {digits.mean(week.gain, '+')}."
        )
    if summary.detectable and summary.detectable < 1:
        found.append(f"A fall of about {summary.detectable:.0%} would show within two days.")
    return found + summary.history.notes


def _digits(summary: Summary) -> verdicts.Digits:
    known = [day.reward for day in summary.days if day.reward.error > 0]
    return verdicts.Digits(min(known, key=lambda mean: mean.error, default=Mean(0, 0.05, 2)))


def _table(summary: Summary, groups: Sequence[Group], noun: str) -> TextTable:
    digits, (arms, labels), lines = _digits(summary), _main_arms(summary, 4), []
    for each in groups:
        unknown = wording.NOTHING if math.isnan(share := each.unknown_share) else f"{share:.1%}"
        since = f" from {date(each.first)}" * (noun == "model")
        lines.append(
            [
                printable(each.name[:40]) + since,
                *(f"{count:,}" for count in (each.decisions, each.waiting)),
                *(digits.mean(each.reward), digits.mean(each.gain, "+")),
                *(f"{share:.0%}" for share in _shares(each, arms)),
                *(f"{each.late:,}", unknown, str(len(_moved(each)))),
            ]
        )
    header = [noun.title(), "Decisions", "Waiting", "Reward", "Gain over uniform"]
    return TextTable([*header, *labels, "Late", "Unknown", "Moved"], lines)


def _main_arms(summary: Summary, most: int) -> tuple[np.ndarray, list[str]]:
    """Those that were played most, lately and before, and their labels with one for the rest."""
    names = summary.history.arms.names
    plays = summary.week.shares + np.mean([day.shares for day in summary.days], axis=0)
    arms = np.argsort(-plays, kind="stable")[: most + (len(names) == most + 1)]
    labels = [wording.shortened(printable(names[arm]), 20) for arm in arms]
    return arms, labels + [f"{len(names) - len(arms):,} others"] * (len(names) > len(arms))


def _shares(group: Group, arms: np.ndarray) -> list[float]:
    shares = group.shares[arms].tolist()
    return shares + [max(1 - sum(shares), 0)] * (len(group.shares) > len(arms))


def _moved(group: Group) -> list[str]:
    return list(dict.fromkeys(move.column for move in group.moved))


def _feature_notes(summary: Summary) -> list[str]:
    """Of the last week."""
    past, week = summary.history, summary.week
    latest = {
        m.column: (day, m) for day in summary.days if day.last >= week.first for m in day.moved
    }
    found = [f"{name!r} had moved on {day.name}: {m.words}." for name, (day, m) in latest.items()]
    cells = [split_arms(cell) for cell in past.unknown.names]
    for name, count in week.unknown.most_common():
        pairs = zip(past.unknown.places[past.sample], past.features.get(name, ()), strict=False)
        examples = [repr(value or "") for place, value in pairs if name in cells[place]][-1:]
        what = f"an unknown category{''.join(f', such as {each},' for each in examples)}"
        found.append(f"{name!r} had {what} in {wording.counted(count, 'decision')} of the week.")
    more = [f"There are {len(found) - _MAX_NOTES:,} more."] * (len(found) > _MAX_NOTES)
    return list(map(printable, found[:_MAX_NOTES] + more))


def _save_days(summary: Summary, stem: Path) -> Path:
    days, (arms, labels) = summary.days, _main_arms(summary, _MAX_ARMS)
    places = np.array([day.first // DAY for day in days])  # Matplotlib also counts days from 1970.
    with plots.styled():
        figure = Figure(figsize=(11, 8.5), layout="constrained")
        panels = figure.subplots(3, 2, sharex=True)
        (reward, gain), (shares, counts), (late, unknown) = panels
        _draw_means(reward, places, [day.reward for day in days])
        _draw_means(gain, places, [day.gain for day in days])
        gain.axhline(0, color=plots.GREY, ls="--")
        bottoms, bars = np.zeros(len(days)), []
        heights = np.transpose([_shares(day, arms) for day in days])
        for height, colour in zip(heights, (*plots.COLOURS[:_MAX_ARMS], "#BBBBBB"), strict=False):
            bars.append(shares.bar(places, height, 0.9, bottoms, color=colour))
            bottoms += height
        _add_legend(shares, bars, labels)
        waiting = np.array([day.waiting for day in days])
        closed = np.array([day.decisions for day in days]) - waiting
        bars = [counts.bar(places, closed, color=plots.COLOURS[0])]
        bars.append(counts.bar(places, waiting, bottom=closed, color=plots.COLOURS[5]))
        _add_legend(counts, bars, ["window closed", "still waiting"])
        late.bar(places, [day.late for day in days], color=plots.COLOURS[0])
        unknown.bar(places, [day.unknown_share for day in days], color=plots.COLOURS[0])
        late.set_ylim(0, max(late.get_ylim()[1], 5))
        unknown.set_ylim(0, max(unknown.get_ylim()[1], 0.05))
        titles = ("Reward for a decision, with its 95% interval", "Gain over uniform play")
        others = ("Each arm's share", "Decisions", "Late rewards", "With an unknown category")
        for axes, title in zip(panels.flat, (*titles, *others), strict=True):
            axes.set_title(title, loc="left", fontweight="bold", size=10)
            plots.label_ticks(axes.yaxis)
        for axes in (shares, unknown):
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        late.set_xlim(places[0] - 0.7, summary.history.now // DAY + 0.7)
        late.xaxis.set_major_locator(
            ticker.MaxNLocator(6, steps=[1, 2, 7], integer=True, min_n_ticks=1)
        )
        late.xaxis.set_major_formatter(dates.DateFormatter("%d %b"))
        return plots.save_both(figure, stem)


def _draw_means(axes: Axes, places: np.ndarray, means: list[Mean]) -> None:
    values = np.array([mean.value for mean in means])
    margins = np.abs(np.transpose([mean.interval() for mean in means]) - values)
    axes.errorbar(places, values, margins, fmt="o", markersize=4, color=plots.COLOURS[0])
    if np.isnan(values).all():
        plots.say_nothing_yet(axes)


def _add_legend(axes: Axes, bars: list[Any], labels: list[str]) -> None:
    """Matplotlib leaves out a label that starts with an underscore, so they are set afterwards."""
    where: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0, 0), "ncols": 4}
    legend = axes.legend(bars, ["label"] * len(bars), fontsize=8, handlelength=1, **where)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
