"""How a log lists the arms that were on offer: `a|b|c`.

A long list would be most of every row. So the server's arms get a name, and are spelt out only
once: `#name|a|b|c` in one row, and `#name` in the others. If only some were on offer, the name is
followed by `&` and a compressed mask. A long mask is named in its turn, and follows its name once.
"""

import base64
import csv
import hashlib
import io
import itertools
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rl_train.tables import cells

MAX_SPELT_OUT = 200  # characters

_NAME = "#[0-9a-f]{32}"
_NAMED = re.compile(rf"({_NAME})(?:&({_NAME})?([\w+/=]*))?(?:\||$)")


class Offer(NamedTuple):
    """A text is empty where it has a name and is not spelt out. No mask stands for all the arms."""

    name: str
    text: str
    mask_name: str = ""
    mask: str = ""

    @classmethod
    def of(cls, arms: Sequence[str]) -> "Offer":
        text = join_arms(arms)
        return cls(_name_if_long(text), text)

    @classmethod
    def read(cls, cell: str) -> "Offer":
        if not (named := _NAMED.match(cell)):
            return cls("", cell)
        return cls(named[1], cell[named.end() :], named[2] or "", named[3] or "")

    def only(self, arms: Sequence[str], mask: bytes) -> "Offer":
        """Some of this offer's `arms`. The mask has a byte for each."""
        if 0 not in mask:
            return self
        if mask.count(1) <= MAX_SPELT_OUT // 2:
            few = Offer.of(list(itertools.compress(arms, mask)))
            if not (few.name and self.name):
                return few
        bits = np.packbits(np.frombuffer(mask, bool)).tobytes()
        code = base64.b64encode(zlib.compress(bits)).decode()
        return Offer(self.name, self.text, _name_if_long(code), code)

    def spellings(self) -> list[tuple[str, str]]:
        """Each name, with its text."""
        return [pair for pair in (self[:2], self[2:]) if pair[0]] if self.name else []

    def cell(self, spellings: dict[str, str]) -> str:
        """With just these names spelt out."""
        if not self.name:
            return self.text
        mask = self.mask_name + spellings.get(self.mask_name, "") or self.mask
        text = spellings.get(self.name)
        return self.name + (f"&{mask}" if mask else "") + (f"|{text}" if text else "")


def _name_if_long(text: str) -> str:
    if len(text) <= MAX_SPELT_OUT and not _NAMED.match(text):
        return ""
    return f"#{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def masked(arms: Sequence[str], mask: str) -> Sequence[str]:
    """Raises ValueError if the mask is not one for these arms."""
    if not mask:
        return arms
    size = (len(arms) + 7) // 8
    try:
        bits = zlib.decompressobj().decompress(base64.b64decode(mask), size + 1)
    except zlib.error:
        bits = b""
    if len(bits) != size:
        raise ValueError(mask)
    return list(itertools.compress(arms, np.unpackbits(np.frombuffer(bits, np.uint8)).tobytes()))


def join_arms(arms: Sequence[str]) -> str:
    """With quotes as in CSV round a name that needs them."""
    text = io.StringIO()
    csv.writer(text, delimiter="|").writerow(arms)
    return text.getvalue().removesuffix("\r\n")


def split_arms(text: str) -> list[str]:
    names = next(csv.reader(io.StringIO(text, newline=""), delimiter="|"), [])
    return list(filter(None, map(cells.category, names)))
