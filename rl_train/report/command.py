"""Compares runs: writes report.html, results.csv and figures/. The runs may still be going on.

examples:
  python -m rl_train.report runs/my_study
  python -m rl_train.report runs/dqn_cartpole runs/ddqn_cartpole --output=comparison
"""

import argparse
import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from rl_train import cli
from rl_train.configuration.checks import local_path
from rl_train.errors import UserError
from rl_train.mirror import copies
from rl_train.mirror.copies import checked_url, is_url


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("report", __doc__)
    add = parser.add_argument
    add("folders", nargs="*", metavar="D", help="a study's folder, a run's, or a folder of runs")
    cli.add_repeated(parser, "--mirror", "URL", "a mirror of one of those, or a URL above several")
    add(
        "--output",
        metavar="D",
        help="where the report goes (default: the first folder, or ./report)",
    )
    return cli.execute(parser, _report, arguments)


def _report(flags: argparse.Namespace) -> None:
    folders = [local_path(folder) for folder in flags.folders if not is_url(folder)]
    urls = [*filter(is_url, flags.folders), *flags.mirror]
    if not folders and not urls:
        raise UserError("Name a study's folder, a run's, or a folder of runs, or give --mirror.")
    output = local_path(flags.output or next(iter(folders), "report"))
    folders += [_fetch(url, output) for url in dict.fromkeys(map(checked_url, urls))]

    from rl_train.report.build import write_report  # `--help` need not wait for SciPy.

    report = write_report(folders, output)
    print(f"{report.text()}\n\nReport: {report.html_path}")


def _fetch(url: str, output: Path) -> Path:
    """The copy is kept, because the report points to a failed run's files."""
    home = output / ".mirrors" / hashlib.sha256(url.encode()).hexdigest()[:8]
    shutil.rmtree(home, ignore_errors=True)
    name = url.rpartition("/")[2].strip(".") or "mirror"
    with copies.fetched(home / name, url, "report") as folder:
        return folder
