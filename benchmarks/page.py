"""Writes a benchmark's results into the marked part of its page, with the hardware."""

import os
import re
from pathlib import Path

MARKED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)


def hardware():
    """Linux only."""
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores of {name[1] if name else os.uname().machine}"


def write_results(page, results):
    text = page.read_text(encoding="utf-8")
    if not MARKED.search(text):
        raise SystemExit(f"{page} needs the lines <!-- results --> and <!-- end of results -->.")
    filled = f"\nMeasured on {hardware()}.\n\n{results.strip()}\n\n"
    page.write_text(MARKED.sub(lambda _: filled, text), encoding="utf-8")
