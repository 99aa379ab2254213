"""`python -m rl_train.report`: the tables, verdicts and figures that compare runs."""

from rl_train.report.command import main

__all__ = ["main"]
