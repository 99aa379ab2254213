"""Runs a study, and copies its figures and tables into docs/."""

import shutil
import sys
from pathlib import Path

from page import write_results

from rl_train import study
from rl_train.report.build import write_report

DOCS = Path(__file__).parent.parent / "docs"


def run_study(*flags):
    if status := study.main(list(map(str, flags))):
        sys.exit(status)


def publish(root_dir, name, more="", part="results"):
    """Replaces a marked part of docs/<name>.md, and its figure in docs/figures/."""
    figure = name if part == "results" else f"{name}_{part}"
    tables = write_report([root_dir]).markdown()
    (DOCS / "figures").mkdir(exist_ok=True)
    shutil.copyfile(root_dir / "figures/overview.png", DOCS / f"figures/{figure}.png")
    write_results(DOCS / f"{name}.md", f"{tables.strip()}\n{more}", part)
