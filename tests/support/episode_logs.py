"""Small tables of steps."""

import io

import numpy as np
import pandas as pd

from rl_train import EpisodeDataset


def log(episodes=3, steps=4):
    random, count = np.random.default_rng(0), episodes * steps
    return pd.DataFrame(
        {
            "episode": np.arange(episodes).repeat(steps),
            "x": random.normal(size=count).round(4),
            "action": np.arange(count) % 2,
            "reward": np.arange(count) + 1.0,
        }
    )


def read(table, **settings):
    """Of a frame, a path, or CSV text with a space between rows."""
    if isinstance(table, str):
        table = pd.read_csv(io.StringIO(table.replace(" ", "\n")), dtype=str, na_filter=False)
    return EpisodeDataset(table, **settings).recording


def shape(recording):
    """A letter for each row: > has a next, T is a true end, | has neither and o is no step."""
    marks = np.where(recording.terminated, "T", np.where(recording.has_next, ">", "|"))
    marks = np.where(recording.is_step, marks, "o")
    return " ".join(map("".join, np.split(marks, recording.starts[1:-1])))
