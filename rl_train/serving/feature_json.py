"""A decision's raw features as the JSON that its log holds."""

import json
from collections.abc import Mapping
from typing import Any

from rl_train.tables.encoder import Encoder


class FeatureJson:
    """The text of `json.dumps(encoder.plain_row(row))`, with the names spelt out only once."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        names = dict.fromkeys(column.name for column in encoder.columns)
        keys = (json.dumps(name).replace("%", "%%") for name in names)
        self._template = "{" + ", ".join(f"{key}: %s" for key in keys) + "}"

    def of(self, row: Mapping[str, Any]) -> str:
        values = self._encoder.plain_row(row).values()
        # A finite float prints as JSON has it.
        parts = [value if type(value) is float else json.dumps(value) for value in values]
        return self._template % tuple(parts)
