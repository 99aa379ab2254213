"""Pictures of the classic control environments, drawn by their twins in Gymnasium."""

import functools
import os
from typing import Any

import gymnasium
import numpy as np


def render_twin(name: str, **attributes: Any) -> np.ndarray:
    twin = _twin(name)
    vars(twin).update(attributes)
    return twin.render()


@functools.cache
def _twin(name: str) -> Any:
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # pygame would complain of no sound card.
    twin = gymnasium.make(name, render_mode="rgb_array").unwrapped
    twin.reset(seed=0)
    return twin
