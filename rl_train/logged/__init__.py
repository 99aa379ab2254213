"""`python -m rl_train.logged`: evaluates bandits on logs of past decisions, and fits them."""

from rl_train.logged.command import main

__all__ = ["main"]
