"""`python -m rl_train.export`: from a checkpoint to a policy that something else runs."""

from rl_train.export.command import main

__all__ = ["main"]
