"""What the text of one cell means. Shared by the reader and the encoder, so that they agree."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

MISSING = ""
# Gaps only among numbers: as categories, `NA` may be Namibia and `none` a real answer.
GAP_WORDS = (
    *("", "?", "-", "--", "–", "—", "."),
    *("na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"),
)
PANDAS_GAPS = ("<NA>", "NaT")  # `pd.NA` and `pd.NaT` as text

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0*")
_SCIENTIFIC = re.compile(r"-?\d\.\d+[eE][+-]\d+")


def is_missing(value: object) -> bool:
    """None, NaN, and what pandas and NumPy have in their place."""
    if isinstance(value, str):
        return False
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    # By name, since a server need not have pandas.
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def category(value: object) -> str:
    """The one spelling of a category or label, whichever program or format it came through."""
    if is_missing(value):
        return MISSING
    text = unicodedata.normalize("NFC", str(value).strip())
    if text == "?":
        return MISSING
    if text.lower() in ("true", "false"):
        return text.lower()
    # Not by way of float, which would merge long ids, and the postcode 01234 with 1234.
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    if _SCIENTIFIC.fullmatch(text) and abs(float(text)) < 2**53 and float(text).is_integer():
        return str(int(float(text)))
    return text


def distinct(texts: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The different texts as they first come, and the place of each of `texts` among them."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return list(places), np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))


def number(value: object) -> float:
    """The value as a float, NaN for a gap. Raises ValueError or TypeError if it is neither."""
    if is_missing(value) or (isinstance(value, str) and value.strip().lower() in GAP_WORDS):
        return np.nan
    if isinstance(value, str) and "_" in value:  # `float` would read the code 1_2 as twelve
        raise ValueError(value)
    return float(value)  # type: ignore[arg-type]


def name_key(name: str) -> str:
    """Equal for two spellings of one column's name."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def likeness_key(text: str) -> str:
    """Equal for two categories that are probably one, typed in two ways."""
    key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
    # In short codes case carries meaning: the letters a and A, the genotypes Aa and AA.
    return key if len(key) > 2 or text.endswith(".") else text
