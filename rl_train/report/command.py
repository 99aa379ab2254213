"""Compares runs: writes report.html, results.csv and figures/. The runs may still be going on.

examples:
  python -m rl_train.report runs/my_study
  python -m rl_train.report runs/dqn_cartpole runs/ddqn_cartpole --output=comparison
"""

import argparse
from collections.abc import Sequence

from rl_train import cli
from rl_train.configuration.checks import local_path


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.new_parser("report", __doc__)
    add = parser.add_argument
    add("folders", nargs="+", metavar="D", help="a study's folder, a run's, or a folder of runs")
    add("--output", metavar="D", help="where the report goes (default: the first folder)")
    return cli.execute(parser, _report, arguments)


def _report(flags: argparse.Namespace) -> None:
    folders = [local_path(folder) for folder in flags.folders]
    output = None if flags.output is None else local_path(flags.output)

    from rl_train.report.build import write_report  # `--help` need not wait for SciPy.

    report = write_report(folders, output)
    print(f"{report.text()}\n\nReport: {report.html_path}")
