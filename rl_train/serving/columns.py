"""The columns of a decision log's export, and the values that they can hold."""

import functools
import json
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rl_train.errors import UserError
from rl_train.tables import cells
from rl_train.tables.encoder import Encoder
from rl_train.tables.values import MAX_TEXT

ID, ALLOWED = "decision_id", "allowed_arms"
PLAIN = (ID, "arm", "propensity", "reward", ALLOWED)
# The prefix keeps the others apart from features like `time` and `position`.
TIME, MODEL = "rl_train_time", "rl_train_model"
POSITION, RANKING = "rl_train_position", "rl_train_ranking"
KEPT, UNKNOWN, LATE = "rl_train_kept", "rl_train_unknown", "rl_train_late"
"""A row has these only if it has kept columns, unknown categories or late rewards."""
PREFIXED = (TIME, MODEL, POSITION, RANKING, KEPT, UNKNOWN, LATE)
MAX_KEPT = 100

_MAX_NUMBER = 1e130  # A column's variance then cannot overflow.
_OWN = frozenset(map(cells.letters_key, (*PLAIN, *PREFIXED)))


def check_feature_names(
    names: Iterable[str], reserved: Sequence[str] = (*PLAIN, MODEL, KEPT, UNKNOWN, LATE)
) -> None:
    for name in names:
        if cells.name_key(name) in reserved:
            raise UserError(
                f"The feature {name!r} has the name of one of the decision log's own columns. "
                f"Rename it, and fit the model again."
            )


def kept_json(keep: Mapping[str, Any], encoder: Encoder, row: Mapping[str, Any]) -> str | None:
    """The encoder's columns of `row` are logged anyway, so `keep` may only repeat their values."""
    if not hasattr(keep, "keys"):
        raise UserError(f"keep must map columns to values, not {type(keep).__name__}.")
    if len(names := list(keep.keys())) > MAX_KEPT:
        raise UserError(f"keep has {len(names):,} columns, and the limit is {MAX_KEPT}.")
    taken: dict[str, Any] = {key(column.name): column for column in encoder.columns}
    kept = {}
    for name in names:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise UserError(f"keep: {str(name)[:60]!r} cannot name a column.")
        if _is_own(name):
            raise UserError(f"keep: {name!r} is one of the decision log's own columns. Rename it.")
        value = _scalar(name, keep[name])
        if (own := key(name)) not in taken:
            taken[own], kept[name.strip()] = None, value
        elif not taken[own] or not _repeats(value, row.get(taken[own].name)):
            raise UserError(f"keep: {name!r} is also a feature, or is given twice. Rename it.")
    return json.dumps(kept) if kept else None


def _repeats(value: Any, feature: Any) -> bool:
    return cells.category(value) == cells.category(cells.plain(feature))


key = functools.lru_cache(4096)(cells.name_key)


@functools.lru_cache(4096)
def _is_own(name: str) -> bool:
    return cells.letters_key(name) in _OWN


def _scalar(name: str, value: Any) -> float | str | None:
    if (value := cells.plain(value)) is None or isinstance(value, bool | str):
        return value
    if isinstance(value, np.bool):
        return bool(value)
    if isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Iterable):
        raise UserError(f"keep: {name!r} must be one value, not a {type(value).__name__}.")
    return str(value)


def moment(seconds: float) -> str:
    return f"{np.datetime64(round(seconds * 1e6), 'us')}Z"


def readable(value: float | str | None) -> float | str | None:
    """A feature's value within what a table can hold, so that no one request spoils an export."""
    if isinstance(value, str):
        return valid_unicode(value[:MAX_TEXT])
    if isinstance(value, float | int) and abs(value) > _MAX_NUMBER:
        return _MAX_NUMBER if value > 0 else -_MAX_NUMBER
    return value


def valid_unicode(text: str) -> str:
    """Spells out half of a surrogate pair, which a client leaves when it cuts an emoji short."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")
