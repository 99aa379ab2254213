"""A log's decisions as arrays."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Rows:
    features: np.ndarray
    """[rows, encoder.width]"""
    arms: np.ndarray
    rewards: np.ndarray
    propensities: np.ndarray
    """NaN where the log has none."""
    allowed: np.ndarray
    """[rows, arms]"""
    clusters: np.ndarray | None = None
    """Numbers from 0, if rows that share one are not independent."""
    policies: np.ndarray | None = None
    """[rows, any]: the columns that hold the user's own policies."""

    def __len__(self) -> int:
        return len(self.arms)

    def __getitem__(self, index: np.ndarray | slice) -> "Rows":
        return Rows(**{n: each[index] for n, each in vars(self).items() if each is not None})

    @property
    def num_arms(self) -> int:
        return self.allowed.shape[1]

    def clusters_of(self, index: np.ndarray | slice) -> np.ndarray | None:
        return None if self.clusters is None else self.clusters[index]


def is_event(rewards: np.ndarray) -> np.ndarray:
    """Whether each reward is other than the commonest one, as a click is."""
    distinct, counts = np.unique(rewards, return_counts=True)
    return rewards != distinct[counts.argmax()]
