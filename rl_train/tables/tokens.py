"""The words of a text and the numbers of a list, in a file or in a request. Needs NumPy alone."""

import re
import unicodedata
import zlib
from itertools import pairwise

import numpy as np

from rl_train.tables import cells

MAX_WORDS = 1_000
"""Of one text. The rest is not read."""
MAX_CHARACTERS = 20 * MAX_WORDS
MAX_LENGTH = 4_096
"""Of a list of numbers."""

_STEM = 5  # letters, which the forms of a word tend to share
# Thai and Lao, Myanmar, Khmer, kana and Han, which put no spaces between words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)
BRACKETS = "[]()'\" \n"


class _Spacing(dict[int, str]):
    """For `str.translate`. The pattern \\w would cut Hindi or Thai at every vowel sign."""

    def __missing__(self, code: int) -> str:
        kind = unicodedata.category(character := chr(code))
        if kind in ("So", "Sc") or character in "?!" or _UNSPACED.match(character):
            character = f" {character} "
        elif kind[0] not in "LMN":
            character = " "
        if len(self) < 2**16:
            self[code] = character
        return character


_SPACING = _Spacing()


def text(value: object) -> str:
    """The one spelling of a text, which is empty for a gap."""
    value = cells.plain(value)
    if isinstance(value, list | tuple):
        value = " ".join(map(text, value))
    spelt = cells.category(value[:MAX_CHARACTERS] if isinstance(value, str) else value)
    return cells.MISSING if spelt in cells.PRINTED_GAPS else spelt


def words(spelt: str) -> list[str]:
    """An emoji counts as a word, and so does each character of a script without spaces."""
    return unicodedata.normalize("NFKC", spelt).casefold().translate(_SPACING).split()[:MAX_WORDS]


def is_prose(spelt: str) -> bool:
    """Whether it has several words or tags, unlike an id or a name."""
    return len(spelt.split()) >= 3 or cells.TAG_MARK in spelt or len(_UNSPACED.findall(spelt)) >= 6


def terms(spelt: str) -> list[str]:
    """The words, the beginnings of long ones, and each two in a row. A gap is a term too."""
    found = words(spelt)
    stems = (word[:_STEM] for word in found if len(word) > _STEM)
    return [*found, *stems, *map(" ".join, pairwise(found))] or [cells.MISSING]


def key(term: str) -> int:
    """What a model keeps in place of a term or an id. It is odd for two words."""
    return zlib.crc32(term.encode(errors="backslashreplace")) & ~1 | (" " in term)


def numbers(value: object) -> np.ndarray:
    """A list or an array, or its text, as float32; empty for a gap. Else raises ValueError."""
    value = cells.plain(value)
    if isinstance(value, str):
        if (inner := value.strip(BRACKETS)).lower() in cells.GAP_WORDS:
            return np.zeros(0, np.float32)
        value = inner.split("," if "," in inner else None)
    try:
        with np.errstate(over="ignore"):
            found = np.array([] if value is None else value, float).astype(np.float32)
    except (TypeError, OverflowError) as error:
        raise ValueError(value) from error
    if found.ndim != 1 or not np.isfinite(found).all():
        raise ValueError(value)
    return found
