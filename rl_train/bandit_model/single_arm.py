"""BestArm as it is served: one arm for everyone, which goes on trying the others.

Its model sums and logs the features like any other, and they are left out when it is solved.
"""

from dataclasses import replace

import numpy as np

from rl_train.bandit_model import solving
from rl_train.bandit_model.experience import Experience
from rl_train.bandit_model.policy import Policy, RewardModel
from rl_train.bandit_model.ridge import Settings, Sums
from rl_train.bandit_model.shared_sums import SharedSums

BEST_ARM = "BestArm"


def policy(experience: Experience, settings: Settings, arms: list[int]) -> Policy:
    plain, *weighted = map(_without_features, experience.both)
    blind = replace(experience, plain=plain, weighted=next(iter(weighted), None))
    origin = float(experience.plain.origin) if isinstance(experience.plain, SharedSums) else 0.0
    return Policy(
        _Means(solving.rewards("LinUCB", settings, blind.balanced(), arms), origin), False
    )


class _Means(RewardModel):
    def __init__(self, rewards: RewardModel, origin: float) -> None:
        self.caution, self.noise, self.alphas = rewards.caution, rewards.noise, rewards.alphas
        self.rows, self.errors = rewards.rows, rewards.errors
        means, self._widths = rewards.predict(np.ones(1))
        self._means = means + origin

    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ones = np.ones((*inputs.shape[:-1], 1))
        return ones * self._means, ones * self._widths


def _without_features(sums: Sums | SharedSums) -> Sums:
    """Those of a regression for each arm on the intercept alone."""
    if isinstance(sums, Sums):
        totals, by_position = sums.totals, sums.by_position[:, [-1, -2, -1]]
    else:
        earned, later = sums.arm_targets[:, 0], sums.arm_targets[:, 1:]
        totals = np.array([[sums.arm_squares, earned], [earned, sums.arm_weights]]).transpose(
            2, 0, 1
        )
        # Only all arms' rewards at a position are kept, and its effect depends on no more.
        usual = sums.squares[0, 1:] / np.maximum(later.sum(axis=0), 1e-300)
        by_position = np.stack([later, later * usual, later], axis=1)
    rows = totals[:, 1, 1:]
    return Sums(rows[:, None], totals[:, 0, 1:], sums.counts, rows, totals, by_position)
