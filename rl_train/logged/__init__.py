"""`python -m rl_train.logged`: evaluates bandits on logs of past decisions, and fits them."""

from rl_train.logged.command import main
from rl_train.logged.public import evaluate, fit, init, monitor, update

__all__ = ["evaluate", "fit", "init", "main", "monitor", "update"]
