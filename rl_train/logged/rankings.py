"""The rows of a log that are parts of rankings: each one's position, and which belong together."""

import functools
import re

import numpy as np

from rl_train.bandit_model.positions import targets
from rl_train.errors import UserError
from rl_train.logged.rows import Rows
from rl_train.serving.columns import POSITION
from rl_train.tables import cells
from rl_train.tables.reader import Table

_WHOLE_NUMBER = re.compile(r"[0-9]{1,9}")


class PositionColumn:
    """Its positions count from 1, or from 0 if any row has that."""

    def __init__(self, table: Table, column: str) -> None:
        self._table, self._column = table, column
        self.is_served = cells.name_key(column) == POSITION

    def read(self, rows: slice) -> np.ndarray:
        """From 0."""
        return self._numbers(rows) - self._first

    @functools.cached_property
    def _first(self) -> int:
        return int(all(self._numbers(rows).all() for rows in self._table.batches()))

    def _numbers(self, rows: slice) -> np.ndarray:
        texts, numbers = self._table.texts(self._column, rows), {}
        for text in dict.fromkeys(texts):
            number = cells.category(text)
            if self.is_served and number.lower() in cells.GAP_WORDS:
                number = "1"  # `decide` logs no position.
            if not _WHOLE_NUMBER.fullmatch(number):
                cause = "is not a position. Number the places in a ranking 1, 2, 3 from the top."
                raise self._table.refusal(rows.start + texts.index(text), self._column, cause)
            numbers[text] = int(number)
        return np.array([numbers[text] for text in texts], np.intp)


def without_gaps(rows: Rows) -> np.ndarray:
    """The rows' positions, less those that no row has, as when an advert fills a place."""
    assert rows.positions is not None
    assert rows.offer_places is not None
    positions = np.unique(rows.positions, return_inverse=True)[1]
    offered = rows.offers.sum(axis=1)[rows.offer_places]
    if (short := np.flatnonzero(positions >= offered)).size:
        raise UserError(
            f"A row has {offered[short[0]]:,} arm(s) on offer, too few to fill "
            f"{positions[short[0]] + 1:,} positions. --position must name the place in a ranking, "
            f"and --allowed the arms that the whole ranking was drawn from."
        )
    return positions


def find(rows: Rows) -> np.ndarray:
    """Numbers the rankings: runs of rows with equal features, and no position or arm twice."""
    assert rows.positions is not None
    starts = np.append(True, (rows.features[1:] != rows.features[:-1]).any(axis=1))
    positions, arms = set[int](), set[int]()
    for row, pair in enumerate(zip(rows.positions.tolist(), rows.arms.tolist(), strict=True)):
        if starts[row] or pair[0] in positions or pair[1] in arms:
            starts[row], positions, arms = True, set(), set()
        positions.add(pair[0])
        arms.add(pair[1])
    return starts.cumsum() - 1


def as_features(rows: Rows) -> np.ndarray:
    """The features, and an indicator for each position, for a model of the reward."""
    if rows.positions is None:
        return rows.features
    return np.hstack([rows.features, targets(rows.rewards, rows.positions)[:, 1:]])
