"""The values of a request, as the libraries that a service uses hand them over."""

import enum
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from rl_train.errors import UserError
from rl_train.tables import cells
from rl_train.tables.encoder import CategoryColumn, Encoder

_COMMON = frozenset({str, int, float, bool, type(None), np.float64, np.float32, np.int64})

MAX_TEXT = 2**17


def plain(value: object) -> object:
    """The value without its wrapping, and None for any library's mark of a missing one."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    is_missing = value.is_nan() if isinstance(value, Decimal) else cells.is_missing(value)
    return None if is_missing else value


class RequestReader:
    """Copies a request into plain values, so that the decision and the log see the same ones."""

    def __init__(self, encoder: Encoder) -> None:
        self._names = [column.name for column in encoder.columns]
        self._columns = {cells.name_key(column.name): column for column in encoder.columns}

    def read(self, features: Mapping[str, Any]) -> dict[str, Any]:
        if not hasattr(features, "keys"):
            raise UserError(f"features must map columns to values, not {type(features).__name__}.")
        row = {name: features[name] for name in self._names if name in features}
        if len(row) < len(self._names):  # A name may be spelt in another way.
            row = {key: features[key] for key in features.keys()}  # noqa: SIM118
        if not _COMMON.issuperset(map(type, row.values())):
            for key, value in row.items():
                if type(value) not in _COMMON:
                    row[key] = self._plain(key, value)
        return row

    def _plain(self, key: object, value: object) -> object:
        column = self._columns.get(cells.name_key(str(key)))
        # The model's log may have held such values as Python prints them, like `Plan.PRO`.
        if isinstance(column, CategoryColumn) and (position := column.position(value)) >= 0:
            return column.categories[position]
        return plain(value)
