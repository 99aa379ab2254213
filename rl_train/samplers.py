"""How an agent asks to be fed. These are settings only: `loop/learner.py` follows them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Transitions:
    """`batch_size` rows drawn from the replay, as often as `Rounds` says."""

    batch_size: int


@dataclass(frozen=True)
class Sequences:
    """`batch_size` runs of one environment's steps, which may cross the ends of episodes.

    Each has `burn_in` steps of weight 0, which only warm a memory up, and then `length` more.
    """

    length: int
    burn_in: int = 0
    batch_size: int = 32


@dataclass(frozen=True)
class Rollout:
    """`length` steps of every environment go to `Agent.prepare`, and are then learned from in
    `epochs` passes of `minibatches` shuffled batches. Rows that do not fill a batch sit a pass out.

    With `sequence_length`, what is shuffled is pieces of that many steps.
    """

    length: int
    epochs: int
    minibatches: int
    sequence_length: int | None = None


@dataclass(frozen=True)
class Once:
    """Every step exactly once, in order: a round's steps make one batch."""


Sampler = Transitions | Sequences | Rollout | Once
