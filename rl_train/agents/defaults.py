"""Defaults that several agents share. Lengths are shares of the run's budget."""

from typing import Any

from rl_train.components.optimizers import Adam
from rl_train.components.schedules import Linear, Share
from rl_train.configuration.registry import Default

HELD_EXPLORATION = {"train_eval.exploration_hold": (1, 2, 4, 8, 16, 32)}
"""Some environments dither, and others hold an exploratory action until they get somewhere."""

OFFLINE = {
    "train_eval.offline": True,
    "train_eval.num_steps": 8_000,
    "train_eval.normalize_observations": "auto",
}
"""For an agent that learns from a data set alone."""

HEAD_START = {
    "Rounds.head_start": 4_000,
    "Rounds.imitation_steps": Default(Share, "imitation", fraction=0.25),
    "Rounds.warmup_steps": Default(Share, "warmup", fraction=0.002),
}
"""For an agent with a replay and a data set, which takes the place of a random warm-up."""


def falling_adam(start: float, end: float, **values: Any) -> Default:
    """A rate that falls to almost nothing makes the last policy a settled one."""
    steps = Default(Share, "learning_rate", fraction=1.0)
    rate = Default(Linear, "learning_rate", start=start, end=end, steps=steps)
    return Default(Adam, learning_rate=rate, **values)


def update_every(steps: int) -> Default:
    """Or more often, if a short run would make fewer than 20,000 updates."""
    return Default(Share, "round", fraction=5e-5, at_most=steps)
