"""A log's decisions as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rl_train.logged.terms import Terms

_FOR_ALL_ROWS = ("offers", "arm_features")


@dataclass
class Rows:
    features: np.ndarray
    """[rows, encoder.width]"""
    arms: np.ndarray
    rewards: np.ndarray
    propensities: np.ndarray
    """NaN where the log has none."""
    offers: np.ndarray
    """[any, arms]: the sets of arms that were on offer. A mask for each row might not fit."""
    clusters: np.ndarray | None = None
    """Numbers from 0, if rows that share one are not independent."""
    policies: np.ndarray | None = None
    """[rows, any]: the columns that hold the user's own policies."""
    offer_places: np.ndarray | None = None
    """Each row's place in `offers`, if that is not its own number."""
    positions: np.ndarray | None = None
    """From 0, if the rows are parts of rankings."""
    arm_features: np.ndarray | None = None
    """[arms, any], if a table describes the arms."""
    shown: np.ndarray | None = None
    """[rows, any]: the played arm's features at the time, and NaN where the table's stand."""
    weights: np.ndarray | None = None
    """What `fit` would give each row for its propensity, if not 1."""
    terms: Terms | None = None
    """If some of the features are scores, which are 0 until they are learnt from other rows."""

    def __len__(self) -> int:
        return len(self.arms)

    def __getitem__(self, index: np.ndarray | slice) -> "Rows":
        return replace(self, **{name: each[index] for name, each in self._by_row().items()})

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """For parts of one log, which share its `offers` if they have `offer_places`."""
        names = parts[0]._by_row()
        arrays: dict[str, Any] = {n: np.concatenate([vars(p)[n] for p in parts]) for n in names}
        return replace(parts[0], **arrays)

    def _by_row(self) -> dict[str, Any]:
        whole = _FOR_ALL_ROWS if self.offer_places is not None else _FOR_ALL_ROWS[1:]
        return {n: each for n, each in vars(self).items() if each is not None and n not in whole}

    @property
    def num_arms(self) -> int:
        return self.offers.shape[1]

    @property
    def has_propensities(self) -> bool:
        return not np.isnan(self.propensities).any()

    @property
    def allowed(self) -> np.ndarray:
        """[rows, arms]"""
        return self.offers if self.offer_places is None else self.offers[self.offer_places]

    def is_offered(self, arms: np.ndarray) -> np.ndarray:
        """Whether each row had its entry of `arms` on offer."""
        places = np.arange(len(self)) if self.offer_places is None else self.offer_places
        return self.offers[places, arms]

    def clusters_of(self, index: np.ndarray | slice) -> np.ndarray | None:
        return None if self.clusters is None else self.clusters[index]


def is_event(rewards: np.ndarray) -> np.ndarray:
    """Whether each reward is other than the commonest one, as a click is."""
    distinct, counts = np.unique(rewards, return_counts=True)
    return rewards != distinct[counts.argmax()]


def may_lack_arms(plays: np.ndarray) -> bool:
    """Where many arms were played just once, the logger has others that have yet to come up."""
    return bool(np.count_nonzero(plays == 1) >= 5)
