"""Checks that the hosts of one learner have the same settings, and hold the same weights."""

import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.configuration.operative_config import OperativeConfig
from rl_train.distributed.hosts import Hosts
from rl_train.errors import TrainingError, UserError, warn

_ROUNDING = 1e-3
_MOST_SHOWN = 8


def check_settings(hosts: Hosts, config: OperativeConfig, facts: dict[str, Any]) -> None:
    """A host may have its files at other paths, and another number of processes."""
    own = facts | {
        name: value
        for name, value in config.values.items()
        if name not in config.paths and "workers" not in name.lower().split(".")
    }
    chief, *others = hosts.gather(own)
    for index, other in enumerate(others, start=1):
        differences = [
            f"{name}: {chief.get(name, 'not set')} on the chief, {other.get(name, 'not set')} there"
            for name in chief | other
            if chief.get(name) != other.get(name)
        ]
        if differences:
            shown = differences[:_MOST_SHOWN] + ["and more"] * (len(differences) > _MOST_SHOWN)
            raise UserError(
                f"Host {index} was started otherwise than the chief. Give all the same command.\n  "
                + "\n  ".join(shown)
            )


class SameWeights:
    """Equal gradients keep weights equal only on processors that round alike."""

    def __init__(self, hosts: Hosts, variables: dict[str, Any]) -> None:
        self._hosts, self._variables = hosts, variables
        self._has_warned = False

    def check(self, step: int) -> None:
        """Takes the chief's where rounding can explain a difference, and refuses any other."""
        if self._hosts.count == 1:
            return
        sums = {name: zlib.crc32(np.array(v).tobytes()) for name, v in self._variables.items()}
        steps, everyones = zip(*self._hosts.gather([step, sums]), strict=True)
        if len(set(steps)) > 1:
            raise UserError(
                f"The hosts' warm starts are from different steps: {', '.join(map(str, steps))}."
            )
        if differing := [name for name in sums if len({each[name] for each in everyones}) > 1]:
            self._take_chiefs(differing, step)

    def _take_chiefs(self, names: list[str], step: int) -> None:
        def joined() -> list[tf.Tensor]:
            return self._hosts.join([self._variables[name].value()[None] for name in names])

        found = tf.function(joined, autograph=False).get_concrete_function()()
        for name, each in zip(names, found, strict=True):
            values = each.numpy().astype(np.float64)
            if np.linalg.norm(values - values[0]) > _ROUNDING * np.linalg.norm(values[0]):
                raise TrainingError(
                    f"At step {step:,}, {name} differs between the hosts. A warm start needs the "
                    "same source on all, and an agent may learn only in `apply`, `prepare` and "
                    "`observe`."
                )
        for name, values in zip(names, found, strict=True):
            self._variables[name].assign(values[0])
        if not self._has_warned:
            self._has_warned = True
            warn(
                "The hosts' weights differ by rounding, as on different kinds of processor. All "
                "take the chief's at each checkpoint, and a restart may end with other bits."
            )
