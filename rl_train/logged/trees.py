"""Trees as a candidate, and whether `fit` would choose it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rl_train.bandit_model.experience import Experience, RewardRange, weights_of
from rl_train.bandit_model.forest import TREES, Forest
from rl_train.errors import UserError
from rl_train.logged import bending, scores
from rl_train.logged.bending import Trial
from rl_train.logged.linear import LinearCandidate, Served
from rl_train.logged.policies import Folds, TargetPolicy
from rl_train.logged.rows import Rows
from rl_train.runtime import memory

_COPIES = 12  # of the Gram matrix, in a trial


@dataclass(frozen=True)
class TreeCandidate(LinearCandidate):
    label: str = TREES
    agent: str = TREES
    source: str = TREES

    def fit(self, folds: Folds, numbers: Sequence[int], floor: float) -> TargetPolicy:
        own = np.sort(np.concatenate([folds.indexes[number] for number in numbers]))
        experience, settings = self._no_experience(folds.rows), self.settings
        # Cross-fitting asks for some sets of folds twice, and so does a sweep of alpha.
        forests = folds.shared((replace(settings, alpha=0), settings.is_auto), dict)
        if (key := tuple(numbers)) not in forests:
            forests[key], _ = self._grown(experience, folds.rows, own)
        rows, fading = folds.rows[own], settings.decay ** (own[-1] - own)
        rewards, inputs = bending.unexplained(forests[key], settings, rows), rows.features
        others = fading, rows.weights, rows.positions, rows.shown
        experience.add(settings.inputs(inputs), rows.arms, rewards, *others)
        return Served(self, experience.balanced(), floor, forests[key])

    def bent(self, forest: Forest, experience: Experience, rows: Rows) -> Forest:
        places = np.arange(len(rows))
        return bending.grown(forest, experience, self.settings, rows, places, len(rows))[0]

    def trial(self, rows: Rows) -> Trial:
        """The one by which `fit` chooses, if it is given no agent."""
        try:
            memory.require(_COPIES * self.bytes_to_fit(rows), "")
        except UserError:  # The evaluation will say so.
            return Trial(obstacle="there is too little memory")
        (extremes := RewardRange()).include(rows.rewards)
        weights = weights_of(rows.propensities, rows.num_arms)
        rows = replace(rows, rewards=rows.rewards.clip(*extremes.limits()), weights=weights)
        own = np.arange(len(rows))
        if rows.terms:
            rows = scores.filled(rows, scores.Scorer(rows).scores(own))
        return self._grown(self._no_experience(rows), rows, own, False)[1]

    def _grown(
        self, experience: Experience, rows: Rows, own: np.ndarray, is_asked: bool = True
    ) -> tuple[Forest, Trial]:
        places = own[bending.sampled(len(own), rows.features.shape[1] + 1, self.settings.half_life)]
        sample = rows[places], places, int(own[-1]) + 1
        return bending.grown(Forest(), experience, self.settings, *sample, is_asked)
