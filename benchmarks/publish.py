"""Runs a study, and copies its figures and tables into benchmarks/results/."""

import re
import shutil
import sys

from page import RESULTS, write_results

from rl_train import study
from rl_train.report.build import write_report

# An underscore inside a word is plain text already.
MARKUP = re.compile(r"[\\`*\[\]<>|$&#~]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )")


def plain(text):
    return MARKUP.sub(r"\\\g<0>", text)


def markdown(section):
    """Of one problem in a report."""
    rows = [list(map(plain, row)) for row in (section.table.header, *section.table.rows)]
    rows.insert(1, ["---"] + ["---:"] * (len(rows[0]) - 1))
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    notes = "\n".join(f"- {plain(sentence)}" for sentence in section.sentences)
    blocks = (f"### {plain(section.problem.title)}", section.subtitle, table, notes)
    return "\n\n".join(filter(None, blocks))


def run_study(*flags):
    if status := study.main(list(map(str, flags))):
        sys.exit(status)


def publish(root_dir, name, more="", part="results"):
    """Replaces a marked part of results/<name>.md, and its figure beside it."""
    figure = name if part == "results" else f"{name}_{part}"
    tables = "\n\n".join(map(markdown, write_report([root_dir]).sections))
    shutil.copyfile(root_dir / "figures/overview.png", RESULTS / f"{figure}.png")
    plot = f"![The mean curves, with 95% intervals across seeds]({figure}.png)"
    write_results(RESULTS / f"{name}.md", f"{plot}\n\n{tables.strip()}\n{more}", part)
