"""Runs a study, and copies its figures and tables into docs/."""

import re
import shutil
import sys
from pathlib import Path

from rl_train import study
from rl_train.reports.build import write_report

DOCS = Path(__file__).parent.parent / "docs"


def run_study(*flags):
    if status := study.main(list(map(str, flags))):
        sys.exit(status)


def publish(root_dir, name, more=""):
    """Replaces the marked part of docs/<name>.md, and docs/figures/<name>.png."""
    tables = write_report([root_dir]).markdown()
    (DOCS / "figures").mkdir(exist_ok=True)
    shutil.copyfile(root_dir / "figures/overview.png", DOCS / f"figures/{name}.png")
    page = DOCS / f"{name}.md"
    marked = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
    text = marked.sub(lambda _: f"\n{tables.strip()}\n{more}\n", page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")
