"""LinUCB and LinTS as candidates."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rl_train.bandit_model import solving
from rl_train.bandit_model.experience import Experience
from rl_train.bandit_model.forest import Forest
from rl_train.bandit_model.ridge import Settings, Sums
from rl_train.bandit_model.shared_sums import SharedSums
from rl_train.errors import UserError
from rl_train.logged import bending, shared_model
from rl_train.logged.policies import Candidate, Folds, LearningPolicy, TargetPolicy, at_positions
from rl_train.logged.rows import Rows

_BATCH_SHARE = 0.2  # of the rows that a learner remembers, after which it is updated
_FIRST_ROWS_PER_ARM, _MAX_FIRST_ROWS = 25, 500
_MAX_CELLS = 2**23


@dataclass(frozen=True)
class LinearCandidate(Candidate):
    label: str
    agent: str
    settings: Settings = field(default_factory=Settings)
    source: str = ""
    """With `bindings`, what `fit` must be given for this agent: its name or gin file."""
    bindings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.label

    def forgetting(self, half_life: int) -> "LinearCandidate":
        return replace(
            self,
            label=f"{self.label} half_life={half_life}",
            settings=replace(self.settings, half_life=half_life),
            bindings=(*self.bindings, f"{self.agent}.half_life={half_life}"),
        )

    def width(self, num_features: int) -> int:
        if not (width := num_features + self.settings.intercept):
            raise UserError(f"{self.name} has neither a feature nor an intercept to learn from.")
        return width

    def bytes_to_fit(self, rows: Rows) -> int:
        if rows.arm_features is not None:
            return 8 * shared_model.num_inputs(rows) ** 2
        return 8 * rows.num_arms * self.width(rows.features.shape[1]) ** 2

    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> TargetPolicy:
        each, priors = folds.shared(
            (self.settings.intercept, self.settings.half_life),
            lambda: ([self._sum(folds.rows, fold) for fold in folds.indexes], {}),
        )
        ends = np.array([folds.indexes[number].max() for number in numbers])
        factors = self.settings.decay ** (ends.max() - ends)
        faded = (each[n].faded(factor) for n, factor in zip(numbers, factors, strict=True))
        sums = functools.reduce(Experience.__add__, faded).balanced()
        if isinstance(sums, SharedSums) and self.settings.prior_weight == "auto":
            shared_model.choose_priors_once(sums, priors, tuple(numbers))
        return Served(self, sums, floor)

    def learner(self, rows: Rows, floor: float) -> LearningPolicy:
        return _Learning(self, self._no_experience(rows), floor)

    def bent(self, forest: Forest, experience: Experience, rows: Rows) -> Forest:
        """Its trees, once it has met a batch that `experience` has yet to learn."""
        return forest

    def _no_experience(self, rows: Rows) -> Experience:
        if rows.arm_features is not None:
            return Experience(shared_model.no_sums(rows))
        sums = Sums.zeros(rows.num_arms, self.width(rows.features.shape[1]))
        return Experience(sums, origin=self.settings.origin(rows.rewards))

    def _sum(self, rows: Rows, fold: np.ndarray) -> Experience:
        experience, own = self._no_experience(rows), rows[fold]
        fading = self.settings.decay ** (fold.max() - fold)
        inputs = self.settings.inputs(own.features)
        experience.add(inputs, own.arms, own.rewards, fading, own.weights, own.positions, own.shown)
        return experience


class Served:
    """The agent as a server plays it."""

    def __init__(
        self,
        candidate: LinearCandidate,
        sums: Sums | SharedSums,
        floor: float,
        forest: Forest | None = None,
    ) -> None:
        self._agent, self._settings, self._floor = candidate.agent, candidate.settings, floor
        self._policy = solving.policy(self._agent, self._settings, sums, forest=forest)

    def chances(self, rows: Rows) -> np.ndarray:
        # A shared regression scores a row by way of all the arms' features.
        cells = 1 if rows.arm_features is None else max(rows.arm_features.size, 1)
        if len(rows) > (size := max(_MAX_CELLS // cells, 1)):
            return np.vstack([self.chances(rows[n : n + size]) for n in range(0, len(rows), size)])
        given = self._settings.inputs(rows.features), rows.allowed, self._floor
        if rows.positions is None:
            return self._policy.probabilities(*given)
        return at_positions(rows, functools.partial(self._policy.ranking, *given))


class _Learning(Served):
    """In a replay it learns in batches, as it does in service, after a uniform first log."""

    def __init__(self, candidate: LinearCandidate, experience: Experience, floor: float) -> None:
        super().__init__(candidate, experience.plain, floor)
        self._experience, self._waiting, self._learnt = experience, list[Rows](), 0
        self._candidate, self._forest = candidate, Forest()

    def learn(self, row: Rows) -> None:
        self._waiting.append(row)
        remembered = min(self._learnt, self._settings.half_life or math.inf)
        first = min(_FIRST_ROWS_PER_ARM * row.num_arms, _MAX_FIRST_ROWS)
        if len(self._waiting) >= (_BATCH_SHARE * remembered if self._learnt else first):
            rows, settings = (
                replace(Rows.joined(self._waiting), weights=None, shown=None),
                self._settings,
            )
            self._forest = forest = self._candidate.bent(self._forest, self._experience, rows)
            rewards = bending.unexplained(forest, settings, rows)
            self._experience.append(
                settings.inputs(rows.features), rows.arms, rewards, settings.decay
            )
            self._policy = solving.policy(
                self._agent, settings, self._experience.plain, None, forest
            )
            self._waiting, self._learnt = [], self._learnt + len(rows)
