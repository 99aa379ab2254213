"""What a finished run is judged on: its metric rows, and a few episodes of simple policies."""

import functools
import math
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from rl_train.storage.run_folder import Row

_ROUNDING = 1e-9


class Score(NamedTuple):
    """The returns of some episodes."""

    mean: float
    sd: float | None
    episodes: int
    length: float
    cut_at: int | None = None
    """The step at which some were cut off, if any were."""

    def beats(self, other: "Score", errors: float = 2) -> bool:
        """By more than this many standard errors. One with no `sd` borrows the other's."""
        fallback = self.sd or other.sd or 0.0
        variance = sum(
            (fallback if each.sd is None else each.sd) ** 2 / each.episodes
            for each in (self, other)
        )
        margin = errors * math.sqrt(variance) + _ROUNDING * abs(other.mean)
        return self.mean - other.mean > margin


class Saturation(NamedTuple):
    """Shares of the greedy policy's continuous actions."""

    at_a_bound: float
    at_one_bound: float
    """At the same end every time, for the number of which that is least true."""


@dataclass
class Evidence:
    rows: list[Row]
    eval_episodes: int = 0
    discount: float = 0.99
    random: Score | None = None
    idle: Score | None = None
    """Of a policy that always plays 0, or the first allowed action."""
    saturation: Saturation | None = None
    collapsed_entropy: float | None = None
    """Below this, a policy over these actions has as good as no spread."""
    best_step: int | None = None
    """Of an earlier policy that the run recommends for its return."""
    stopped_early: bool = False
    is_evaluated_as_trained: bool = False
    """Whether exploration is all that sets a training episode apart from an evaluation's."""
    table_rows: int | None = None
    """For a bandit on a table, the steps after which its rows repeat."""
    scores_seen_rows: bool = False
    """Whether the closing figures come from rows that the agent had learned from."""

    @functools.cached_property
    def evaluations(self) -> dict[int, Score]:
        """By step."""
        return {
            row["step"]: Score(
                row["eval_return"],
                row["eval_return_sd"],
                max(self.eval_episodes, 1),
                row["eval_episode_length"],
            )
            for row in self.rows
            if row.get("eval_return") is not None
        }

    @property
    def last(self) -> Score | None:
        return self.evaluations.get(self.rows[-1]["step"])

    @functools.cached_property
    def training(self) -> dict[int, Score]:
        """By step, the episodes that ended since the row before. Their spread is not logged."""
        counts = (0, *(row["episodes"] for row in self.rows))
        return {
            row["step"]: Score(row["return"], None, row["episodes"] - before, row["episode_length"])
            for row, before in zip(self.rows, counts, strict=False)
            if row["return"] is not None and row["episodes"] > before
        }

    @property
    def scores(self) -> list[Score]:
        """Every return that the run has seen."""
        return [*self.training.values(), *self.evaluations.values(), *filter(None, [self.random])]

    def late(self, name: str) -> float | None:
        """The last value of a figure."""
        return next((row[name] for row in reversed(self.rows) if row.get(name) is not None), None)

    def in_parts(self, scores: dict[int, Score], count: int) -> list[Score]:
        """Pooled over each of `count` equal parts of the run. Empty parts are left out."""
        end = self.rows[-1]["step"]
        # A warm start may have taken up the count of another run.
        gap = self.rows[1]["step"] - self.rows[0]["step"] if len(self.rows) > 1 else end
        start = max(0, self.rows[0]["step"] - gap)
        parts: dict[int, list[Score]] = {}
        for step, score in scores.items():
            parts.setdefault(round(count * (step - start) / (end - start) + 0.25), []).append(score)
        return [pooled(part) for part in parts.values()]


def pooled(scores: list[Score]) -> Score:
    """Where the episodes' own spread is unknown, that of the means stands in for it."""
    weights = [score.episodes for score in scores]
    mean = statistics.fmean([score.mean for score in scores], weights)
    sd = None
    if known := [score.sd**2 for score in scores if score.sd is not None]:
        sd = math.sqrt(statistics.fmean(known))
    elif len(scores) > 1:
        squares = sum(score.episodes * (score.mean - mean) ** 2 for score in scores)
        sd = math.sqrt(squares / (len(scores) - 1))
    length = statistics.fmean([score.length for score in scores], weights)
    return Score(mean, sd, sum(weights), length)
