"""What one value means, in a file or in a request. Fitting and serving both ask here."""

import enum
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from rl_train.tables import times

MISSING = ""
# Gaps only among numbers: as categories, `NA` may be Namibia and `none` a real answer.
GAP_WORDS = (
    *("", "?", "-", "--", "–", "—", "."),
    *("na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"),
)
PRINTED_GAPS = frozenset({"nan", "NaN", "<NA>", "NaT", "null", "NULL", "#N/A", "\\N"})
"""What only a program writes, and so is a gap among categories too."""
TAG_MARK = "|"

# What `pandas.read_csv` and the like turn these words into.
_READ_AS = dict.fromkeys((MISSING, *PRINTED_GAPS, "NA", "N/A", "n/a", "None"), MISSING)
_READ_AS |= {"true": "1", "false": "0"}
_BUILT_IN = frozenset({str, int, bool, type(None)})
_NUMBERS = frozenset({int, float, bool, np.float64, np.float32, np.int64})
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0*")
_SCIENTIFIC = re.compile(r"-?\d\.\d+[eE][+-]\d+")
_DECIMAL = re.compile(r"[+-]?\d{1,20}(\.\d+)?([eE][+-]?0?\d)?")
_PADDED = re.compile(r"-?0\d+|.*\.\d*0")


def is_missing(value: object) -> bool:
    """None, NaN, and what pandas and NumPy have in their place."""
    if type(value) in _BUILT_IN:
        return value is None
    if isinstance(value, (float, np.floating, np.datetime64, np.timedelta64)):
        return bool(value != value)
    # By name, since a server need not have pandas.
    return type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def plain(value: object) -> object:
    """The value without its wrapping, and None for any library's mark of a missing one."""
    if type(value) in _BUILT_IN:
        return value
    if not isinstance(value, (float, np.number)):
        if isinstance(value, enum.Enum):
            value = value.value
        elif isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        elif hasattr(value, "as_py"):  # Arrow's scalars
            value = value.as_py()
        if isinstance(value, bytes | bytearray | memoryview):
            return _decoded(bytes(value))
        if isinstance(value, Decimal) and value.is_nan():
            return None
    return None if is_missing(value) else value


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:  # Such as a binary id. This is how DuckDB prints it.
        return re.sub(rb"""[^ -~]|["'\\]""", lambda byte: b"\\x%02X" % byte[0][0], data).decode()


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


def meaning(text: str, is_code: bool = False) -> object:
    """Equal for a category and for what a library reads it as: `NA` and NaN, `1.50` and 1.5.

    None for ordinary text, and with `is_code` for a number with zeros to spare, like version 1.10.
    """
    if text in _READ_AS or text[0] not in "0123456789+-P":
        return _READ_AS.get(text)
    if not _DECIMAL.fullmatch(text):
        found = ((unit, times.seconds(text, unit)) for unit in (times.DATE, times.DURATION))
        return next((pair for pair in found if pair[1] is not None), None)
    if is_code and _PADDED.fullmatch(text):
        return None
    exact = Decimal(text)
    # A float32 gains digits on its way into Python.
    return str(int(exact)) if exact == int(exact) else float(np.float32(text))


def distinct(texts: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The different texts as they first come, and the place of each of `texts` among them."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return list(places), np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))


def number(value: object, unit: str = "") -> float:
    """The value as a float, NaN for a gap. Raises ValueError or TypeError if it is neither.

    With a `unit` of `times`, it is in seconds.
    """
    if type(value) in _NUMBERS and not unit:
        return float(value)  # type: ignore[arg-type]
    value = plain(value)
    if value is None or (isinstance(value, str) and value.strip().lower() in GAP_WORDS):
        return np.nan
    if unit:
        return float(times.seconds(str(value).strip(), unit))  # type: ignore[arg-type]
    # `float` would read the code 1_2 as twelve, and a time as a count of NumPy's own unit.
    if "_" in value if isinstance(value, str) else type(value) in (np.datetime64, np.timedelta64):
        raise ValueError(value)
    return float(value)  # type: ignore[arg-type]


def name_key(name: str) -> str:
    """Equal for two spellings of one column's name."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def letters_key(name: str) -> str:
    """Equal for `decision_id`, `Decision ID` and `decisionId`."""
    return re.sub(r"[\s_-]", "", name_key(name))


def likeness_key(text: str) -> str:
    """Equal for two categories that are probably one, typed in two ways."""
    key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
    # In short codes case carries meaning: the letters a and A, the genotypes Aa and AA.
    return key if len(key) > 2 or text.endswith(".") else text
