"""The values of a request, as the libraries that a service uses hand them over."""

import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from rl_train.errors import UserError
from rl_train.tables.cells import plain as plain
from rl_train.tables.clock import ClockColumn
from rl_train.tables.encoder import Encoder

MAX_TEXT = 2**17


class RequestReader:
    """Copies a request, so that the decision and the log see the same values."""

    def __init__(self, encoder: Encoder, clock: Callable[[], float] = time.time) -> None:
        """`clock` tells the time of the decision, unless the request does."""
        self._times = [c.name for c in encoder.columns if isinstance(c, ClockColumn)]
        self._names = [c.name for c in encoder.columns if c.name not in self._times]
        self._clock = clock

    def read(self, features: Mapping[str, Any]) -> dict[str, Any]:
        if not hasattr(features, "keys"):
            raise UserError(f"features must map columns to values, not {type(features).__name__}.")
        row = {name: features[name] for name in self._names if name in features}
        if len(row) < len(self._names):  # A name may be spelt in another way.
            row = {key: features[key] for key in features.keys()}  # noqa: SIM118
        for name in self._times:
            given = plain(features[name]) if name in features else None
            row[name] = datetime.fromtimestamp(self._clock(), UTC) if given is None else given
        return row
