"""Whether a replay fits in memory, with the copy that a checkpoint holds while it is saved."""

from dataclasses import dataclass

from rl_train.errors import UserError
from rl_train.runtime import limits, memory

MAX_CAPACITY = 2**31 - 2**28

# A run compiles and starts threads after its replay is made. On two cores DQN then takes 350 MB.
_LEAST_HEADROOM = 100 * 10**6
_HEADROOM = 450 * 10**6
_HEADROOM_PER_CORE = 16 * 10**6


@dataclass(frozen=True)
class Footprint:
    """A machine must have room for a whole copy. A limit leaves no swap and no slack, so under one
    the sum is exact: the rows that this run will fill, and the rest of the process.
    """

    size: int
    capacity: int

    def check_before_allocating(self) -> None:
        needed = self.size + self._headroom() if memory.is_limited() else 2 * self.size
        if needed > memory.available():
            raise self._refusal(held=0)
        if self.capacity > MAX_CAPACITY:
            raise UserError(f"{self._what()} is past the limit. {self._advice(held=0)}")
        memory.note_request(2 * self.size)

    def check_copy(self, rows: int) -> None:
        needed = self.size * rows // self.capacity + self._headroom()
        if memory.is_limited() and needed > memory.available():
            raise self._refusal(held=self.size)

    def _headroom(self) -> int:
        """Less for a small replay, so that a cautious guess does not refuse a run that fits."""
        return min(_LEAST_HEADROOM + 2 * self.size, _full_headroom())

    def _refusal(self, held: int) -> UserError:
        advice = self._advice(held)
        if memory.is_limited():
            advice = f"The rest of the run needs {self._headroom() / 1e9:.1f} GB more. {advice}"
        return memory.shortage(2 * self.size, self._what(), advice, held)

    def _what(self) -> str:
        each = self.size // self.capacity
        return f"A replay of {self.capacity:,} steps ({each:,} bytes each, and a copy to save)"

    def _advice(self, held: int) -> str:
        room = memory.available() + held - _full_headroom()
        most = min(room * self.capacity // (2 * self.size), MAX_CAPACITY)
        if most < 1:
            return "Give the run more memory."
        return f"Set Replay.capacity to at most {most:,}."


def _full_headroom() -> int:
    return _HEADROOM + _HEADROOM_PER_CORE * limits.usable_cores()
