"""Refuses work that cannot fit, before any memory is taken."""

import psutil

from rl_train.errors import UserError


def available() -> int:
    return psutil.virtual_memory().available


def require(size: int, what: str, advice: str = "") -> None:
    if size > (free := available()):
        shortfall = f"{what} needs {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free."
        raise UserError(f"{shortfall} {advice}".strip())
