"""Reads the column that lists the arms on offer."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from rl_train.runtime import memory
from rl_train.serving.offers import Offer, masked, split_arms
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
        self._split = functools.lru_cache(16)(split_arms)
        self._set_of = functools.lru_cache(16)(lambda text: frozenset(split_arms(text)))

    def check(self, rows: slice, played: list[str]) -> None:
        """A named list is the server's own, so the row's arm is in it."""
        for row, offer in self._offers(rows):
            arms = None if offer.name else self._set_of(offer.text)
            if arms and played[row - rows.start] not in arms:
                cause = "lacks the row's own arm. Write arms like a|b|c."
                raise self._table.refusal(row, self._column, cause)

    def spelt_out(self) -> Iterator[frozenset[str]]:
        """The arms that the rows list, as far as the log spells them out."""
        previous = None
        for row, offer in self._offers():
            if offer != previous:
                yield self._arms_of(row, previous := offer) or frozenset()

    def arms(self) -> Iterator[tuple[int, frozenset[str]]]:
        """Each different list, with the first row that has it."""
        for row, offer in self._lists[1]:
            if (arms := self._arms_of(row, offer)) is None:
                raise self._table.refusal(row, self._column, _NOT_SPELT_OUT)
            yield row, arms

    def masks(self, indexes: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
        """`Rows.offers` and `Rows.offer_places`."""
        places, lists = self._lists
        what = f"Holding {len(lists):,} different lists of {len(indexes):,} arms"
        memory.require(len(lists) * len(indexes), what, "Use fewer rows.")
        masks = np.zeros((len(lists), len(indexes)), bool)
        for mask, (_, arms) in zip(masks, self.arms(), strict=True):
            mask[[indexes[arm] for arm in arms] or slice(None)] = True
        return masks, places

    def sizes(self) -> np.ndarray:
        """How many arms each row lists."""
        return np.array([len(arms) for _, arms in self.arms()])[self._lists[0]]

    @functools.cached_property
    def _lists(self) -> tuple[np.ndarray, list[tuple[int, Offer]]]:
        """Each row's place among the different lists, and each list with its first row."""
        places = np.empty(self._table.num_rows, np.intp)
        found: dict[str, int] = {}
        lists: list[tuple[int, Offer]] = []
        for row, offer in self._offers():
            places[row] = found.setdefault(offer.cell({}), len(found))
            if len(found) > len(lists):
                lists.append((row, offer))
        return places, lists

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        """Any row may spell a name out, since the rows may have been sorted."""
        return {name: text for _, each in self._offers() for name, text in each.spellings() if text}

    def _arms_of(self, row: int, offer: Offer) -> frozenset[str] | None:
        """None if a name is not spelt out."""
        if not offer.name:
            return self._set_of(offer.text)
        try:
            mask = self._spellings[offer.mask_name] if offer.mask_name else offer.mask
            return frozenset(masked(self._split(self._spellings[offer.name]), mask))
        except KeyError:
            return None
        except ValueError:
            raise self._table.refusal(row, self._column, "is damaged. Export it again.") from None

    def _offers(self, rows: slice = slice(None)) -> Iterator[tuple[int, Offer]]:
        start, stop, _ = rows.indices(self._table.num_rows)
        for first in range(start, stop, _BATCH_ROWS):
            texts = self._table.texts(self._column, slice(first, min(first + _BATCH_ROWS, stop)))
            offers = {text: Offer.read(text) for text in set(texts)}
            yield from enumerate(map(offers.__getitem__, texts), first)
