"""Starting a run from another run's weights."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rl_train.configuration.checks import CountOrZero
from rl_train.configuration.registry import configurable
from rl_train.specs import Variables

_DENSE_LAYER = re.compile(r"(?:.*/)?(?:hidden/(?P<depth>\d+)|output)/(?P<kind>kernel|bias)")


@configurable
class WarmStart:
    """Applies only to a run that has no checkpoint of its own. With `keep_step`, the step count,
    and so every schedule and `num_steps`, goes on from the source's.
    """

    source_dir: Path | None = None
    checkpoint: str | CountOrZero = "latest"
    keep_step: bool = False


@dataclass
class Transfer:
    loaded: list[str] = field(default_factory=list)
    widened: list[str] = field(default_factory=list)
    fresh: list[str] = field(default_factory=list)
    """This run's variables that the source has nothing for."""
    unused: list[str] = field(default_factory=list)
    """The source's variables that have no place here."""

    def lines(self) -> list[str]:
        groups = {
            "widened": self.widened,
            "left as initialised": self.fresh,
            "not used": self.unused,
        }
        return [f"  loaded: {len(self.loaded)} arrays"] + [
            f"  {title}: {', '.join(dict.fromkeys(map(_group, names)))}"
            for title, names in groups.items()
            if names
        ]


def transfer(variables: Variables, arrays: dict[str, np.ndarray]) -> Transfer:
    """Loads what matches by name and shape, and widens dense layers that have grown."""
    fits = {
        name
        for name, variable in variables.items()
        if name in arrays and arrays[name].shape == tuple(variable.shape)
    }
    # Half an optimiser's state would be worse than none: its step count must suit its moments.
    broken = {_group(name) for name in variables.keys() - fits}
    result = Transfer()
    for name, variable in variables.items():
        if name in fits and _group(name) not in broken:
            variable.assign(arrays[name])
            result.loaded.append(name)
        elif (
            name in arrays and (wider := _widened(name, arrays[name], variable.numpy())) is not None
        ):
            variable.assign(wider)
            result.widened.append(name)
        else:
            result.fresh.append(name)
    result.unused = [name for name in arrays if name not in variables]
    return result


def _group(name: str) -> str:
    """An optimiser's variables count as one."""
    return "/".join(name.split("/")[:3]) if name.startswith("optimizer/") else name


def _widened(name: str, old: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    """The old layer inside the new one. New units keep their random inputs, so that they can
    learn, and have zero weights into the old units, so that the network's function is unchanged.
    """
    layer = _DENSE_LAYER.fullmatch(name)
    if not layer or old.ndim != new.ndim or np.greater(old.shape, new.shape).any():
        return None
    # Other observations or actions are no widening: nothing says which old ones they match.
    if layer["depth"] is None and old.shape[-1] != new.shape[-1]:
        return None
    if layer["kind"] == "bias":
        new[: len(old)] = old
        return new
    if layer["depth"] == "0" and len(old) != len(new):
        return None
    new[:, : old.shape[1]] = 0
    new[: old.shape[0], : old.shape[1]] = old
    return new
