"""Recognises an environment that needs an adapter before the loop can step it."""

from typing import Any

import gymnasium


def is_gym_env(value: Any) -> bool:
    """Of Gymnasium, or of the old gym, which is not imported to find out."""
    return isinstance(value, gymnasium.Env) or any(
        (getattr(kind, "__module__", None), kind.__name__) == ("gym.core", "Env")
        for kind in type(value).__mro__
    )
