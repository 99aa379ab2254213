"""The figures that an environment's `info` holds at an episode's end, and their means."""

import contextlib
import numbers
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rl_train.errors import UserError, did_you_mean, warn
from rl_train.interfaces import Figures
from rl_train.storage.figure_names import EVALUATION, IN_ROWS, SUCCESS

_LARGEST = 1e300  # A window's sum of such values is still finite.


def check_keys(keys: Sequence[str], taken: Collection[str] = IN_ROWS) -> None:
    for key in keys:
        if not (key.strip() and key.isprintable()):
            raise UserError(f"GymEnv.info_metrics lists {key!r}. A key must be printable text.")
        if key.startswith(EVALUATION):
            raise UserError(
                f"GymEnv.info_metrics lists {key!r}. List the key as `info` has it: evaluation "
                f"adds {EVALUATION!r} by itself, so no key may start with that."
            )
        if clashes := [name for name in (key, EVALUATION + key) if name in taken]:
            raise UserError(
                f"GymEnv.info_metrics lists {key!r}, but the run logs its own {clashes[0]!r}. "
                "Give the figure another key in `info`."
            )


def figures_of(info: Any, keys: Sequence[str]) -> Figures:
    info = info if isinstance(info, Mapping) else {}
    figures: Figures = {}
    for key in keys:
        if key == SUCCESS:
            continue
        if key in info:
            figures[key] = _number(info[key])
        else:
            known = [name for name in info if isinstance(name, str) and name not in keys]
            hint = did_you_mean(key, known) or f" Its other keys were {reprlib.repr(known)}."
            figures[key] = f"was missing at an episode's end.{hint}"
    if info.get(SUCCESS) is not None:
        figures[SUCCESS] = _number(info[SUCCESS])
    return figures


def _number(value: Any) -> float | str:
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
        array = np.asarray(float(value) if isinstance(value, numbers.Real) else value)
        if array.size == 1 and array.dtype.kind in "biuf":
            number = float(array.item())
            if abs(number) <= _LARGEST:
                return number
            return f"was {number:g} at an episode's end."
    return f"was {reprlib.repr(value)} at an episode's end, which is not one number."


class InfoMeans:
    """Sums over the episodes of a window. They stay on the host, so a step costs no more."""

    def __init__(self, listed: Sequence[str]) -> None:
        self.names = list(dict.fromkeys([*listed, SUCCESS]))
        self.expects_success = SUCCESS in listed
        """Whether to log it even before the environment has set it."""
        self._sums = np.zeros(len(self.names))
        self._counts = np.zeros(len(self.names), np.int64)
        self.warned: set[str] = set()
        """The keys whose faults the user has been told of."""
        self.saw_success = False

    def initialize(self) -> None:
        self.start_window()
        self.saw_success = False

    def start_window(self) -> None:
        self._sums[:], self._counts[:] = 0, 0

    def add(self, figures: Figures) -> None:
        for place, name in enumerate(self.names):
            # Only `is_success` can be absent: many environments set it only when they succeed.
            value = figures.get(name, 0.0)
            if isinstance(value, float):
                self._sums[place] += value
                self._counts[place] += 1
            elif name not in self.warned:
                self.warned.add(name)
                warn(f"info[{name!r}] {value} Such episodes are left out of its mean.")
        self.saw_success |= isinstance(figures.get(SUCCESS), float)

    def means(self, prefix: str = "") -> dict[str, float | None]:
        """None where no episode of the window gave a value."""
        return {
            prefix + name: float(total / count) if count else None
            for name, total, count in zip(self.names, self._sums, self._counts, strict=True)
            if name != SUCCESS or self.saw_success or self.expects_success
        }

    def snapshot(self) -> dict[str, np.ndarray]:
        return {
            "info/names": np.array(self.names),
            "info/sums": self._sums.copy(),
            "info/counts": self._counts.copy(),
            "info/saw_success": np.array(self.saw_success),
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """A key that the checkpoint lacks starts with the episodes that end from now on."""
        self.initialize()
        self.saw_success = bool(arrays.get("info/saw_success", False))
        for stored, name in enumerate(arrays.get("info/names", ())):
            if name in self.names:
                place = self.names.index(name)
                self._sums[place] = arrays["info/sums"][stored]
                self._counts[place] = arrays["info/counts"][stored]
