"""The forms of an observation: the environment's own, the columns of a table, and one row."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components.masks import MASK, has_mask
from rl_train.datasets.recording import Recording
from rl_train.errors import did_you_mean
from rl_train.interfaces import Env
from rl_train.specs import Nest


class Observations:
    """Of batches as `env` gives them to an agent, or as a recording holds them."""

    def __init__(self, env: Env) -> None:
        encoder = env.table_encoder if isinstance(env, Recording) else None
        self.table_columns = [column.name for column in encoder.columns] if encoder else []
        space = getattr(env.wrapped_gym_env, "observation_space", None)
        is_own_mask = space is None or MASK in getattr(space, "spaces", ())
        self._has_added_mask = has_mask(env.observation_spec) and not is_own_mask

    def own(self, batch: Nest) -> Nest:
        """Without the mask that a run adds from a simulator's method or its `info`."""
        return batch["observation"] if self._has_added_mask else batch

    def columns(self, batch: Nest) -> dict[str, np.ndarray]:
        if self.table_columns:
            return {name: batch[name] for name in self.table_columns}
        return as_columns("observation", self.own(batch))


def width_of(spec: Nest) -> int:
    return sum(math.prod(leaf.shape) for leaf in tf.nest.flatten(spec))


def as_columns(prefix: str, batch: Nest) -> dict[str, np.ndarray]:
    """A column for each number, in the order of `tf.nest.flatten`."""
    return columns_of(specs.named(prefix, batch).items())


def columns_of(leaves: Iterable[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for path, leaf in leaves:
        name, flat = path.replace("/", "_"), leaf.reshape(len(leaf), -1).T
        for place, values in enumerate(flat):
            own = f"{name}_{place}" if len(flat) > 1 else name
            while own in columns:  # The part `a_0`, beside the first number of the part `a`.
                own += "_"
            columns[own] = values
    return columns


class NamedRow(np.ndarray):
    """A row of a table: an array in the order of its columns, and a mapping by their names."""

    _names: Sequence[str] = ()

    @classmethod
    def of(cls, names: Sequence[str], values: list[Any]) -> "NamedRow":
        is_numbers = all(isinstance(value, float | int | np.number) for value in values)
        row = np.array(values, float if is_numbers else object).view(cls)
        row._names = names
        return row

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._names:
                raise KeyError(f"No observation is named {key!r}.{did_you_mean(key, self._names)}")
            key = self._names.index(key)
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is worked out from a row is a plain array or number."""
        return np.asarray(array)[()]

    def __contains__(self, key: object) -> bool:
        return key in self._names

    def keys(self) -> Sequence[str]:
        return self._names

    def values(self) -> list[Any]:
        return list(self)

    def items(self) -> list[tuple[str, Any]]:
        return list(zip(self._names, self, strict=True))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._names else default
