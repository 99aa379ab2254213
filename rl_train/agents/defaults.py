"""Defaults that several agents share. Lengths are shares of the run's budget."""

from typing import Any

from rl_train.components.optimizers import Adam
from rl_train.components.schedules import Linear, Share
from rl_train.configuration.registry import Default

HELD_EXPLORATION = {"train_eval.exploration_hold": (1, 2, 4, 8, 16, 32)}
"""Some environments dither, and others hold an exploratory action until they get somewhere."""


def falling_adam(start: float, end: float, **values: Any) -> Default:
    """A rate that falls to almost nothing makes the last policy a settled one."""
    steps = Default(Share, "learning_rate", fraction=1.0)
    rate = Default(Linear, "learning_rate", start=start, end=end, steps=steps)
    return Default(Adam, learning_rate=rate, **values)


def update_every(steps: int) -> Default:
    """Or more often, if a short run would make fewer than 20,000 updates."""
    return Default(Share, "round", fraction=5e-5, at_most=steps)
