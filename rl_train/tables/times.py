"""Durations and dates as seconds, however Python, NumPy, pandas, Polars or DuckDB prints them."""

import re
from datetime import UTC, datetime

DURATION, DATE = "duration", "date"
"""Units. That of dates which are not written year first is their pattern for `strptime`."""

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
CALENDARS = [
    [day + clock for day in days for clock in _CLOCKS]
    for days in (
        ("%d/%m/%y", "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y", "%d-%m-%y", "%d-%m-%Y"),
        ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y"),
        ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%y", "%d-%b-%Y"),
    )
]

_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_SECONDS_IN = _SECONDS | {"millisecond": 1e-3, "microsecond": 1e-6, "nanosecond": 1e-9}
_COUNT = r"(-?\d{1,20}(?:\.\d+)?)"
_SPOKEN = re.compile(
    rf"(?:{_COUNT} ({'|'.join(_SECONDS_IN)})s?,? ?)?(?:([+-]?)(\d{{1,9}}):(\d\d):{_COUNT})?"
)
_ISO = re.compile(rf"(-?)P(?=..)(?:{_COUNT}D)?(?:T(?:{_COUNT}H)?(?:{_COUNT}M)?(?:{_COUNT}S)?)?")
_YEAR_FIRST = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")


def seconds(text: str, unit: str) -> float | None:
    """To the microsecond, or None if the text is not of that unit. A date counts from 1970."""
    if unit == DURATION:
        return _duration(text)
    try:
        if _YEAR_FIRST.match(text):
            time = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
        elif unit == DATE:
            return None
        else:
            time = datetime.strptime(text, unit)
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _duration(text: str) -> float | None:
    if text and (found := _SPOKEN.fullmatch(text)):
        count, unit, sign, *parts = found.groups()
        whole = float(count) * _SECONDS_IN[unit] if count else 0.0
    elif found := _ISO.fullmatch(text):
        whole, (sign, *parts) = 0.0, found.groups()
    else:
        return None
    sizes = reversed(_SECONDS.values())
    rest = sum(float(part or 0) * size for part, size in zip(parts[::-1], sizes, strict=False))
    return round(whole - rest if sign == "-" else whole + rest, 6)
