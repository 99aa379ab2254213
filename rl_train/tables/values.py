"""The values of a request, as the libraries that a service uses hand them over."""

from collections.abc import Mapping
from typing import Any

from rl_train.errors import UserError
from rl_train.tables.cells import plain as plain
from rl_train.tables.encoder import Encoder

MAX_TEXT = 2**17


class RequestReader:
    """Copies a request, so that the decision and the log see the same values."""

    def __init__(self, encoder: Encoder) -> None:
        self._names = [column.name for column in encoder.columns]

    def read(self, features: Mapping[str, Any]) -> dict[str, Any]:
        if not hasattr(features, "keys"):
            raise UserError(f"features must map columns to values, not {type(features).__name__}.")
        row = {name: features[name] for name in self._names if name in features}
        if len(row) < len(self._names):  # A name may be spelt in another way.
            row = {key: features[key] for key in features.keys()}  # noqa: SIM118
        return row
