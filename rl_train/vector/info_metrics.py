"""The figures that an environment's `info` holds, their sums over an episode, and their means."""

import contextlib
import numbers
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rl_train.errors import UserError, did_you_mean, warn
from rl_train.interfaces import Env, Figures
from rl_train.storage.figure_names import EVALUATION, IN_ROWS, SUCCESS, SUM

_LARGEST = 1e300  # A window's sum of such values is still finite.
_AT_THE_END, _AT_A_STEP = "at an episode's end", "at a step"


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


def set_limited_keys(env: Env, keys: tuple[str, ...]) -> None:
    if env.logged_info_keys is None:
        raise UserError(
            f"train_eval.limits reads costs from `info`, and {type(env).__name__} has none. Use a "
            "Gymnasium environment."
        )
    for key in keys:
        is_taken = key + SUM in env.logged_info_keys or key.startswith(EVALUATION)
        if is_taken or not (key.strip() and key.isprintable()):
            raise UserError(
                f"train_eval.limits has {key!r}, whose sum cannot be logged as {key + SUM!r}. Give "
                "the cost another key in `info`."
            )
    object.__setattr__(env, "limited_info_keys", keys)  # It may be frozen.


def hint(key: str, info: Any, listed: Collection[str] = ()) -> str:
    """For a key that `info` lacks."""
    if not isinstance(info, Mapping):
        return ""
    known = [name for name in info if isinstance(name, str) and name not in listed]
    return did_you_mean(key, known) or f" Its other keys were {reprlib.repr(known)}."


def _summed(listed: Sequence[str], limited: Sequence[str]) -> dict[str, str]:
    """The name of each key's sum. A name that the user has listed stays the user's."""
    own = [key for key in listed if key != SUCCESS and key + SUM not in listed]
    return {key: key + SUM for key in (*own, *limited)}


class InfoTally:
    """Follows the `info` of one row of episodes. The keys are an `Env`'s, logged and limited.

    A step that lacks a key adds nothing to its sum.
    """

    def __init__(self, listed: Sequence[str] | None, limited: Sequence[str] = ()) -> None:
        self._listed, self._limited = listed, limited
        self.keys = _summed(listed or (), limited)
        """Those that are summed. With none, `add` need not be called."""
        self.costs = [0.0] * len(limited)
        """The latest step's, for each limited key. They outlast `start_episode`."""
        self._sums: Figures = {}

    def start_episode(self) -> None:
        self._sums = {}

    def add(self, info: Any) -> None:
        """Takes in a step's."""
        info = info if type(info) is dict or isinstance(info, Mapping) else {}
        for key in self.keys:
            value, total = info.get(key), self._sums.get(key, 0.0)
            if value is not None and isinstance(total, float):
                number = _number(value, _AT_A_STEP)
                self._sums[key] = total + number if isinstance(number, float) else number
        for place, key in enumerate(self._limited):
            cost = _number(info.get(key, 0.0), _AT_A_STEP)
            if isinstance(cost, str):
                raise UserError(
                    f"info[{key!r}] {cost} A cost with a limit must be a finite number."
                )
            self.costs[place] = cost

    def figures(self, info: Any) -> Figures:
        """Of the episode whose last step had this `info`."""
        if self._listed is None:
            return {}
        info = info if isinstance(info, Mapping) else {}
        figures = {self.keys[key]: total for key, total in self._sums.items()}
        for key in self._listed:
            if key == SUCCESS:
                continue
            if key in info:
                figures[key] = _number(info[key], _AT_THE_END)
            elif key not in self._sums:
                figures[key] = f"was missing {_AT_THE_END}.{hint(key, info, self._listed)}"
        if info.get(SUCCESS) is not None:
            figures[SUCCESS] = _number(info[SUCCESS], _AT_THE_END)
        return figures


def _number(value: Any, when: str) -> float | str:
    if isinstance(value, float | int) and abs(value) <= _LARGEST:
        return float(value)
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
        array = np.asarray(float(value) if isinstance(value, numbers.Real) else value)
        if array.size == 1 and array.dtype.kind in "biuf":
            number = float(array.item())
            if abs(number) <= _LARGEST:
                return number
            return f"was {number:g} {when}."
    return f"was {reprlib.repr(value)} {when}, which is not one number."


class InfoMeans:
    """Sums over the episodes of a window. They stay on the host, so a step costs no more.

    Many environments set `is_success`, or a cost, only when there is one. So an episode without it
    counts as 0 in `is_success` or in a sum, once any episode has had it.
    """

    def __init__(self, listed: Sequence[str], limited: Sequence[str] = ()) -> None:
        self._summed = {name: key for key, name in _summed(listed, limited).items()}
        self.names = list(dict.fromkeys([*listed, *self._summed, SUCCESS]))
        self._limited = limited
        self.costs: list[list[float]] = []
        """With limits: for each episode of the window, its sum of each limited key."""
        self.expected_sums: set[str] = set()
        """Those that other episodes than these are known to have."""
        self.expects_success = SUCCESS in listed
        """Whether to log it even before the environment has set it."""
        self._sums = np.zeros(len(self.names))
        self._counts = np.zeros(len(self.names), np.int64)
        self.warned: set[str] = set()
        """The keys whose faults the user has been told of."""
        self.seen: set[str] = set()
        """The names that have had a value since `initialize`."""

    @property
    def saw_success(self) -> bool:
        return SUCCESS in self.seen

    def initialize(self) -> None:
        self.start_window()
        self.seen = set()

    def start_window(self) -> None:
        self._sums[:], self._counts[:], self.costs = 0, 0, []

    def add(self, figures: Figures) -> None:
        if self._limited:
            self.costs.append([float(figures.get(key + SUM, 0)) for key in self._limited])
        for place, name in enumerate(self.names):
            value = figures.get(name, 0.0 if name == SUCCESS or name in self._summed else None)
            if isinstance(value, float):
                self._sums[place] += value
                self._counts[place] += 1
                if name in figures:
                    self.seen.add(name)
            elif value and (key := self._summed.get(name, name)) not in self.warned:
                self.warned.add(key)
                warn(f"info[{key!r}] {value} Such episodes are left out of the mean of {name}.")

    def means(self, prefix: str = "") -> dict[str, float | None]:
        """None where no episode of the window gave a value."""
        unknown = self._summed.keys() - self.seen - self.expected_sums
        return {
            prefix + name: float(total / count) if count and name not in unknown else None
            for name, total, count in zip(self.names, self._sums, self._counts, strict=True)
            if name != SUCCESS or self.saw_success or self.expects_success
        }

    def snapshot(self) -> dict[str, np.ndarray]:
        return {
            "info/names": np.array(self.names),
            "info/sums": self._sums.copy(),
            "info/counts": self._counts.copy(),
            "info/saw_success": np.array(self.saw_success),
            "info/seen_sums": np.array(sorted(self.seen & self._summed.keys()), str),
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """A key that the checkpoint lacks starts with the episodes that end from now on."""
        self.initialize()
        self.seen = {SUCCESS} if arrays.get("info/saw_success", False) else set()
        self.seen.update(map(str, arrays.get("info/seen_sums", ())))
        for stored, name in enumerate(arrays.get("info/names", ())):
            if name in self.names:
                place = self.names.index(name)
                self._sums[place] = arrays["info/sums"][stored]
                self._counts[place] = arrays["info/counts"][stored]
