"""A log's texts, ids and long lists as sparse rows, and what their scores are for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rl_train.bandit_model.catalogue import MAX_INPUTS
from rl_train.bandit_model.positions import padded
from rl_train.tables.encoder import Encoder
from rl_train.tables.wide import WideColumn

MAX_ARMS, MAX_ARM_FEATURES = 100, 32
"""A column has a score for each of so many arms, or of so many features of the arms."""
ANY_ARM = "any arm"


@dataclass(frozen=True)
class Targets:
    """What a score can be for: each arm, or if arms have features, each of those."""

    names: Sequence[str]
    importance: np.ndarray
    by_arm: np.ndarray | None = None
    """[arms, names], unless the names are the arms."""

    @classmethod
    def of_features(cls, encoder: Encoder, features: np.ndarray) -> "Targets":
        importance = np.append(np.inf, features.var(axis=0))
        by_arm = np.hstack([np.ones((len(features), 1)), features])
        return cls([ANY_ARM, *encoder.feature_names], importance, by_arm)

    def codes(self, column: WideColumn, arms: np.ndarray) -> np.ndarray:
        indexes = {name: index for index, name in enumerate(self.names)}
        own = [indexes[name] for name in column.outputs]
        return 1.0 * (arms[:, None] == own) if self.by_arm is None else self.by_arm[:, own][arms]

    def widened(self, encoder: Encoder) -> tuple[Encoder, np.ndarray]:
        """Gives the scored columns the outputs that they lack. Returns as `Encoder.grown`."""
        scored, limit, room = scored_columns(encoder), MAX_ARMS, MAX_ARMS
        if self.by_arm is not None:
            spare = MAX_INPUTS // len(self.names) - 1 - encoder.width
            limit, room = MAX_ARM_FEATURES, max(spare, 0) // max(len(scored), 1)
        order = np.argsort(-self.importance, kind="stable")[: np.count_nonzero(self.importance)]
        columns = []
        for column in scored:
            new = [name for place in order if (name := self.names[place]) not in column.outputs]
            outputs = (*column.outputs, *new[:room])[:limit]
            weights = padded(column.weights, len(column.keys), len(outputs))
            columns.append(replace(column, outputs=outputs, weights=weights))
        return encoder.replaced(columns)


def scored_columns(encoder: Encoder) -> list[WideColumn]:
    return [each for each in encoder.columns if isinstance(each, WideColumn) and each.is_scored]


@dataclass(frozen=True)
class Terms:
    """Some rows of a log. Their scored columns have yet to be filled in."""

    columns: Sequence[WideColumn]
    matrices: Sequence[Any]
    """For each column, the sparse [rows, terms] of the whole log."""
    spans: Mapping[str, slice]
    targets: Targets
    numbers: np.ndarray
    """Which of the log's rows these are."""

    def __getitem__(self, index: np.ndarray | slice) -> "Terms":
        return replace(self, numbers=self.numbers[index])

    def without(self, names: Collection[str]) -> "Terms":
        kept = [n for n, column in enumerate(self.columns) if column.name not in names]
        columns, matrices = ([each[n] for n in kept] for each in (self.columns, self.matrices))
        return replace(self, columns=columns, matrices=matrices)
