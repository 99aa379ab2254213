"""Reads `--sweep` flags."""

import itertools
import math
from collections.abc import Sequence

from rl_train.configuration import bindings
from rl_train.errors import UserError

MAX_COMBINATIONS = 10_000


def combinations(sweeps: Sequence[str]) -> list[dict[str, str]]:
    """Every combination of the sweeps' values, as gin text by binding name."""
    values = dict(map(_parse, sweeps))
    if len(values) < len(sweeps):
        raise UserError("A setting is swept twice. Give all its values in one --sweep.")
    if (count := math.prod(map(len, values.values()))) > MAX_COMBINATIONS:
        raise UserError(
            f"The sweeps make {count:,} combinations; the limit is {MAX_COMBINATIONS:,}."
        )
    return [
        dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())
    ]


def _parse(sweep: str) -> tuple[str, list[str]]:
    try:
        values = bindings.value_of(sweep)
    except ValueError:
        values = None
    if not isinstance(values, list) or not values:
        raise UserError(
            f"The sweep {sweep!r} must be a setting and a list, like LinUCB.alpha=[0.1,1]."
        )
    # 1 and 1.0 are one value.
    distinct = [value for index, value in enumerate(values) if value not in values[:index]]
    return sweep.partition("=")[0].strip(), list(map(repr, distinct))
