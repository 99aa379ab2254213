"""Lets one compiled agent and environment serve many seeds, each as if they were newly built."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components import wrappers
from rl_train.components.networks import Architecture
from rl_train.errors import warn
from rl_train.interfaces import Agent
from rl_train.keys import Keys
from rl_train.runtime import global_random
from rl_train.vector.attributes import is_stock


class BuiltState:
    """Every variable that was made in `recording`, with the value that it had at the block's end.

    `initialize` may miss some: weights drawn in a constructor, a counter, an environment's own.
    """

    def __init__(self) -> None:
        self._values: dict[int, tuple[tf.Variable, tf.Tensor]] = {}
        self.last_seed: int | None = None
        self._needs_twin: bool | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        made = []

        def record(make: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
            made.append(variable := make(**arguments))
            return variable

        with tf.variable_creator_scope(record):
            yield
        self._keep(made)

    def initialize(self, agent: Agent, seed: int, make_twin: Callable[[], Agent]) -> None:
        """Where `agent.initialize` is no function of its keys alone, the starting weights come from
        a twin that is built while the global generators follow the seed.
        """
        keys = Keys(seed).fold("agent")
        if self._needs_twin is None:
            self._keep(_variables(agent).values())  # The user may have made some beforehand.
            is_own = all(map(is_stock, parts_of(agent)))
            self._needs_twin = not is_own and self._draws_without_keys(agent, keys)
        if self.last_seed is not None:
            self.restore()
        agent.initialize(keys)
        if self._needs_twin:
            drawn = _drawn_by(make_twin, keys)
            if self.last_seed is None and (
                name := first_differing(drawn, _drawn_by(make_twin, keys))
            ):
                who = " with ".join(type(part).__name__ for part in parts_of(agent))
                warn(
                    f"{who} draws {name} from a generator that no seed reaches, so this run cannot "
                    "be repeated. Draw weights in `initialize`, from its keys."
                )
            specs.assign(_variables(agent), drawn)
        self.last_seed = seed

    def restore(self) -> None:
        for variable, value in self._values.values():
            variable.assign(value)

    def _keep(self, variables: Iterable[tf.Variable]) -> None:
        # A value shares its variable's memory until that is written, so a table is not copied.
        self._values |= {id(each): (each, tf.convert_to_tensor(each)) for each in variables}

    def _draws_without_keys(self, agent: Agent, keys: Keys) -> bool:
        built, results = _values(agent), []
        for _ in range(2):
            agent.initialize(keys)
            results.append(_values(agent))
            self.restore()
        return first_differing(*results) is not None or any(
            np.array_equal(value, results[0][name]) and (value != 0).any()
            for name, value in built.items()
        )


def _drawn_by(make: Callable[[], Agent], keys: Keys) -> dict[str, np.ndarray]:
    seed = int(keys.fold("twin").integers(2**31 - 1))
    with global_random.borrowed(), global_random.tensorflow_seeded(seed):
        global_random.Streams().seed(seed)
        twin = make()
        twin.initialize(keys)
    return _values(twin)


def _variables(agent: Agent) -> specs.Variables:
    return specs.named("", [agent.policy_variables(), agent.learner_variables()])


def _values(agent: Agent) -> dict[str, np.ndarray]:
    return specs.values_of(_variables(agent))


def first_differing(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> str | None:
    names = (name for name in first if first[name].tobytes() != second[name].tobytes())
    return next((name.partition("/")[2] for name in names), None)


def parts_of(agent: Agent) -> list[object]:
    """The agent inside its wrappers, and its architectures."""
    settings = vars(core := wrappers.core(agent)).values()
    return [core, *(each for each in settings if isinstance(each, Architecture))]
