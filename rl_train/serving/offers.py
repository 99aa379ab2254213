"""How a log lists the arms that were on offer: `a|b|c`.

A long list would be most of every row, so it gets a name, and is spelt out only once: `#name|a|b|c`
in one row, and `#name` in the others.
"""

import csv
import hashlib
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from rl_train.tables import cells

MAX_SPELT_OUT = 1_000

_NAMED = re.compile(r"(#[0-9a-f]{32})(?:\||$)")


class Offer(NamedTuple):
    name: str | None
    text: str
    """Empty where a named list is not spelt out."""

    @classmethod
    def of(cls, arms: Sequence[str]) -> "Offer":
        text = join_arms(arms)
        if len(arms) <= MAX_SPELT_OUT:
            return cls(None, text)
        return cls(f"#{hashlib.sha256(text.encode()).hexdigest()[:32]}", text)

    @classmethod
    def read(cls, cell: str) -> "Offer":
        named = _NAMED.match(cell)
        return cls(named[1], cell[named.end() :]) if named else cls(None, cell)


def join_arms(arms: Sequence[str]) -> str:
    """With quotes as in CSV round a name that needs them."""
    text = io.StringIO()
    csv.writer(text, delimiter="|").writerow(arms)
    return text.getvalue().removesuffix("\r\n")


def split_arms(text: str) -> list[str]:
    names = next(csv.reader(io.StringIO(text, newline=""), delimiter="|"), [])
    return list(filter(None, map(cells.category, names)))
