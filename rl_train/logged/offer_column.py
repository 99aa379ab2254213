"""Reads the column that lists the arms on offer."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from rl_train.runtime import memory
from rl_train.serving.offers import Offer, split_arms
from rl_train.tables.reader import Table

_BATCH_ROWS = 2_048  # A cell may list a thousand arms.
_NOT_SPELT_OUT = (
    "is the name of a list of arms, which the log does not spell out. Keep the first row of an "
    "export that has this name, or leave the column out with --ignore."
)


class OfferColumn:
    """An empty cell offers every arm. A server's long lists have names, as in `serving.offers`."""

    def __init__(self, table: Table, column: str) -> None:
        self._table, self._column = table, column
        self._arms_of = functools.lru_cache(16)(lambda text: frozenset(split_arms(text)))

    def check(self, rows: slice, played: list[str]) -> None:
        """A named list is the server's own, so the row's arm is in it."""
        for row, cell in self._cells(rows):
            name, text = Offer.read(cell)
            if not name and (arms := self._arms_of(text)) and played[row - rows.start] not in arms:
                cause = "lacks the row's own arm. Write arms like a|b|c."
                raise self._table.refusal(row, self._column, cause)

    def spelt_out(self) -> Iterator[frozenset[str]]:
        """The arms that each row lists, in memory that does not grow with the log."""
        previous = None
        for _, cell in self._cells(slice(0, self._table.num_rows)):
            if cell != previous:
                yield self._arms_of(Offer.read(previous := cell).text)

    def arms(self) -> Iterator[tuple[int, frozenset[str]]]:
        """Each different list, with the first row that has it."""
        return ((row, self._arms_of(text)) for row, text in self._lists[1])

    def masks(self, indexes: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
        """`Rows.offers` and `Rows.offer_places`."""
        places, lists = self._lists
        what = f"Holding {len(lists):,} different lists of {len(indexes):,} arms"
        memory.require(len(lists) * len(indexes), what, "Use fewer rows.")
        masks = np.zeros((len(lists), len(indexes)), bool)
        for mask, (_, arms) in zip(masks, self.arms(), strict=True):
            mask[[indexes[arm] for arm in arms] or slice(None)] = True
        return masks, places

    @functools.cached_property
    def _lists(self) -> tuple[np.ndarray, list[tuple[int, str]]]:
        """Each row's place among the different lists, and each list's first row and text."""
        places = np.empty(self._table.num_rows, np.intp)
        found: dict[str, int] = {}
        lists: list[tuple[int, str]] = []
        for row, cell in self._cells(slice(0, len(places))):
            name, text = Offer.read(cell)
            places[row] = place = found.setdefault(name or text, len(found))
            if place == len(lists):
                lists.append((row, text))
            elif text and not lists[place][1]:
                lists[place] = (row, text)
        for name, (row, text) in zip(found, lists, strict=True):
            if name and not text:
                raise self._table.refusal(row, self._column, _NOT_SPELT_OUT)
        return places, lists

    def _cells(self, rows: slice) -> Iterator[tuple[int, str]]:
        for start in range(rows.start, rows.stop, _BATCH_ROWS):
            part = slice(start, min(start + _BATCH_ROWS, rows.stop))
            yield from enumerate(self._table.texts(self._column, part), start)
