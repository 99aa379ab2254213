"""How many of a simulator's steps a run may spend on anything but training.

Only episodes' lengths enter, never a clock or what a restart has cost, so a restart chooses alike.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

MOST_SIDE_BY_SIDE = 10
_REPLAYS = 1 / 8  # Of an allowance: for taking the copies that it borrows back to where they were.


class Purpose(NamedTuple):
    share: float
    """Of the steps that training has taken."""
    fewest: int
    """It plays this many episodes if they take no more than `overdraft` times its share."""
    overdraft: float = 4


CURVE = Purpose(0.07, 1)
"""All evaluations during training, which look for an earlier policy to fall back on."""
RULE = Purpose(0.3, 1)
"""The same, where a rule of the user's acts on them."""
SCORE = Purpose(0.06, 5)
"""The figure that is reported."""
STOP = Purpose(0.06, 5, math.inf)
"""A figure that would end the run early."""
SECOND_LOOK = Purpose(0.03, 3)
RANDOM = Purpose(0.02, 3)
GLIMPSE = Purpose(0.005, 1)


class Allowance(NamedTuple):
    """For one evaluation. Episodes are played whole, so the first is played whatever it takes."""

    steps: float = math.inf
    """What it aims at."""
    purpose: Purpose = CURVE
    room: float = math.inf
    """What it cannot pass, however long its later episodes turn out."""
    replay: int = 0
    """What borrowing one copy costs."""
    most: float = math.inf
    """Episodes."""
    skipped: int = 0
    """Of episodes that come in turn whatever the seed, how many have been played already."""

    @property
    def copies(self) -> int:
        spare = min(self.steps, self.room) * _REPLAYS / max(self.replay, 1)
        return int(min(max(spare, 1), MOST_SIDE_BY_SIDE))

    def next_group(self, lengths: Sequence[int], most: int, cut: int) -> int:
        """How many more episodes to play side by side, after those of these `lengths`."""
        played, spent = len(lengths), sum(lengths) + self.copies * self.replay
        left = self.steps - spent
        # A few short episodes are no promise, so their number only doubles.
        likely = min(left / statistics.fmean(lengths), played) if played else 0
        count = max(left / cut, likely)
        if 0 < played < self.purpose.fewest:
            count = max(count, spent + max(lengths) <= self.purpose.overdraft * self.steps)
        count = min(count, (self.room - spent) / cut, min(most, self.most) - played)
        return max(int(count), 0 if played else 1)

    def has_room(self, steps: int) -> bool:
        return steps + self.copies * self.replay <= self.room


UNLIMITED = Allowance()


class Ledger:
    """Shares out the steps of a run whose `eval_episodes` is 'auto'."""

    def __init__(self, ceiling: float, has_baseline: bool, spent: int, width: int = 1) -> None:
        """What is `spent` stays under `ceiling`. It counts steps of `width` rows as one."""
        self.ceiling, self.spent, self._width = ceiling / width, spent, width
        # The episodes that must fit: the policy's, and a baseline's with its rehearsal.
        self._players = 3 if has_baseline else 1

    def cut(self, time_limit: int | None, patience: int) -> int:
        """One for all episodes, so that their returns can be compared."""
        if time_limit and time_limit * self._players <= self.ceiling:
            return time_limit
        return max(1, int(min(time_limit or patience, self.ceiling / (self._players + 2))))

    def during_training(self, purpose: Purpose, step: int, cut: int, replay: int) -> Allowance:
        room = self.ceiling - self.spent - self._players * cut
        return Allowance(purpose.share * step / self._width - self.spent, purpose, room, replay)

    def to_decide(self, purpose: Purpose, step: int, cut: int, kept: int = 0) -> Allowance:
        """It leaves room for `kept` more episodes, beside the baseline's."""
        room = self.ceiling - self.spent - (self._players - 1 + kept) * cut
        return Allowance(purpose.share * step / self._width, purpose, room)
