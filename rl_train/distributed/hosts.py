"""The processes that train one learner, and how they settle what must be the same in all."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Value = TypeVar("Value")


class Hosts:
    """This process alone. Among several, each must make the same calls in the same order, and a
    call returns once all have made it. Values travel as JSON.
    """

    index = 0
    count = 1

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def gather(self, value: Any) -> list[Any]:
        """Every host's value, the chief's first."""
        return [value]

    def sum(self, tensor: Any) -> Any:
        """The same bits on every host. It goes in a `tf.function`, outside XLA."""
        return tensor

    def join(self, tensors: Any) -> Any:
        """Every host's rows of a nest, the chief's first. It goes where `sum` does."""
        return tensors

    def from_chief(self, find: Callable[[], Value]) -> Value:
        """Only the chief calls `find`."""
        return self.gather(find() if self.is_chief else None)[0]

    def any(self, flag: bool) -> bool:
        return any(self.gather(flag))

    def wait_for_all(self) -> None:
        self.gather(None)

    def own_seed(self, seed: int) -> int:
        """For this host's environments and streams. `seed + index` would be another run's."""
        if self.is_chief:
            return seed
        state = np.random.SeedSequence(seed, spawn_key=[self.index]).generate_state(1, np.uint64)
        return int(state[0]) >> 1


ALONE = Hosts()
