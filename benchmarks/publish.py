"""Runs a study, and copies its figures and tables into benchmarks/results/."""

import shutil
import sys

from page import RESULTS, write_results

from rl_train import study
from rl_train.report.build import write_report


def run_study(*flags):
    if status := study.main(list(map(str, flags))):
        sys.exit(status)


def publish(root_dir, name, more="", part="results"):
    """Replaces a marked part of results/<name>.md, and its figure beside it."""
    figure = name if part == "results" else f"{name}_{part}"
    tables = write_report([root_dir]).markdown()
    shutil.copyfile(root_dir / "figures/overview.png", RESULTS / f"{figure}.png")
    plot = f"![The mean curves, with 95% intervals across seeds]({figure}.png)"
    write_results(RESULTS / f"{name}.md", f"{plot}\n\n{tables.strip()}\n{more}", part)
