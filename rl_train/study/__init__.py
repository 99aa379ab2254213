"""`python -m rl_train.study`: many runs, and the workers that train them."""

from rl_train.study.command import main

__all__ = ["main"]
