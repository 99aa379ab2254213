"""The open copies of a host environment. Training steps them, and evaluation borrows them."""

import contextlib
from collections.abc import Callable, Iterator

from rl_train.interfaces import HostEnv
from rl_train.runtime import global_random
from rl_train.vector import probe
from rl_train.vector.host_checks import CheckedEnv, for_evaluating


class Copies:
    """A copy that keeps something from one episode to the next is never played on by both, unless
    there can be no other. Evaluation then has one more, which is made anew each time.
    """

    def __init__(self, first: HostEnv, make: Callable[[], HostEnv], found: probe.Probe) -> None:
        self.envs, self._make, self.probe = [first], make, found
        self.lends = bool(found.shares_simulator) or not found.may_remember
        self.disturbed: set[int] = set()
        """The places of those that have lost their episode, or have been replaced."""
        self.cheapest_first: list[int] = []
        """Places, by the steps that it takes to replay their open episodes."""
        self._is_watched = not (found.may_remember or first.forgets_at_reset)
        self._start_when_new: str | None = None

    def grow_to(self, count: int) -> list[HostEnv]:
        while len(self.envs) < count:
            self.envs.append(self._make())
        self._note_start()
        return self.envs[:count]

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self.envs:
                stack.callback(self.envs.pop().close)

    @contextlib.contextmanager
    def to_evaluate(self, count: int, prefers_new: bool) -> Iterator[tuple[list[CheckedEnv], bool]]:
        """Up to `count` copies, and whether that is a new one. Use it in `borrowed()`."""
        places = (self.cheapest_first or [*range(len(self.envs))])[:count]
        lends = self.lends and not prefers_new
        if lends and self._is_watched:
            self.disturbed.update(places)
            # The probe's random actions may never have earned a curriculum's next level.
            self.lends = lends = all(map(self._is_as_new, places))
        if not (lends or self._is_all_there_is()):
            with contextlib.closing(self._make()) as made:
                yield [for_evaluating(made)], True
            return
        places = places[:1] if self.probe.shares_simulator else places
        self.disturbed.update(places)
        yield [CheckedEnv(self.envs[place]) for place in places], False
        for place in places if lends else ():
            if not self._is_as_new(place):  # Training must not meet what evaluation has earned.
                self.envs[place].close()
                self.envs[place] = self._make()

    def _is_all_there_is(self) -> bool:
        if self.probe.shares_simulator is None:
            self.disturbed.add(0)
            probe.add_second_copy(self.probe, self.envs[0], self._make)
        return bool(self.probe.shares_simulator)

    @global_random.borrowed()
    def _note_start(self) -> None:
        if self._is_watched and self._start_when_new is None:
            self._start_when_new = probe.start_of(self.envs[0])

    def _is_as_new(self, place: int) -> bool:
        return not self._is_watched or probe.start_of(self.envs[place]) == self._start_when_new
