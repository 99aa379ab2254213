"""`python -m rl_train.run` and the Python API: trains or evaluates one experiment."""

from rl_train.run.command import main

__all__ = ["main"]
