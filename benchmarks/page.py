"""Writes a benchmark's results into the marked part of its page, with the hardware."""

import contextlib
import io
import os
import re
import tempfile
from pathlib import Path

RESULTS = Path(__file__).resolve().parent / "results"


def hardware():
    """Linux only."""
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores of {name[1] if name else os.uname().machine}"


def in_a_new_folder(function, *arguments):
    """Without what it prints."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        return function(*arguments)


def write_results(page, results, part="results"):
    start, end = f"<!-- {part} -->", f"<!-- end of {part} -->"
    marked = re.compile(rf"(?<={start}\n).*(?={end})", re.DOTALL)
    text = page.read_text(encoding="utf-8")
    if not marked.search(text):
        raise SystemExit(f"{page} needs the lines {start} and {end}.")
    filled = f"\nMeasured on {hardware()}.\n\n{results.strip()}\n\n"
    page.write_text(marked.sub(lambda _: filled, text), encoding="utf-8")
