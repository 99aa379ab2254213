"""The rewards by one regression that all arms share, with an effect of each arm's own."""

import numpy as np

from rl_train.bandit_model import tuning
from rl_train.bandit_model.policy import RewardModel
from rl_train.bandit_model.ridge import Settings
from rl_train.bandit_model.shared_fit import Priors, SharedFit, choose_priors
from rl_train.bandit_model.shared_sums import SharedSums

_FAR = 3.0  # times the largest size that a feature had among the arms that were played


def solved(settings: Settings, sums: SharedSums) -> SharedFit:
    if settings.prior_weight == "auto":
        return SharedFit(sums, choose_priors(sums), centred=True)
    return SharedFit(sums, Priors(*[settings.prior_weight] * len(Priors._fields)), settings.is_auto)


class SharedRewards(RewardModel):
    """An arm's squared width is (φ − k c)ᵀ S⁻¹ (φ − k c) + k, in the terms of `shared_fit`.

    Multiplied out, only φᵀ S⁻¹ φ needs S⁻¹ at the time of a decision, and it is vᵀ M v for one
    small matrix M that depends on the context alone.
    """

    caution = 1  # Its prior, which is learnt from many arms, already discounts luck.

    def __init__(
        self, agent: str, settings: Settings, fit: SharedFit, arms: np.ndarray | None = None
    ) -> None:
        """`arms` are those to choose from, if not all."""
        sums, alpha, self.noise = fit.sums, settings.alpha, fit.noise
        self.alphas = tuning.ALPHAS[agent] * fit.noise if alpha == "auto" else alpha
        arms = np.arange(len(sums.counts)) if arms is None else arms
        context, arm = sums.arm_contexts.shape[1], sums.arm_inputs.shape[1]
        self._arm_inputs = np.ascontiguousarray(sums.arm_inputs[arms].T)
        self._weights = fit.weights.reshape(context, arm)
        self._own = fit.own[arms] + fit.level

        self.rows, self.errors = (each[arms] for each in _evidence(fit))

        inverse = fit.root.T @ fit.root
        self._inverse = inverse.reshape(context, -1)
        # The other terms are linear in u, whose last entry is 1.
        self._linear = np.zeros((context, len(arms)))
        self._linear[-1] = shrink = fit.own_variances[arms]
        played = sums.counts[arms].nonzero()[0]
        for part, inputs in sums.input_sums(arms[played]):
            places = played[part]
            inputs *= shrink[places, None]
            solution = inputs @ inverse
            self._linear[-1, places] += np.einsum("ai,ai->a", solution, inputs)
            by_context = solution.reshape(-1, context, arm) @ sums.arm_inputs[arms[places], :, None]
            self._linear[:, places] -= 2 * by_context[:, :, 0].T

    def played(self, inputs: np.ndarray, arms: np.ndarray, arm_inputs: np.ndarray) -> np.ndarray:
        """[rows]: the expected reward of each row's own arm, which had `arm_inputs`."""
        return np.vecdot(inputs @ self._weights, arm_inputs) + self._own[arms]

    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        arm_inputs, (context, arm) = self._arm_inputs, self._weights.shape
        rows = inputs.shape[:-1]
        halfway = (inputs @ self._inverse).reshape(*rows, arm, context, arm)
        matrices = (inputs[..., None, None, :] @ halfway).reshape(-1, arm)
        products = (matrices @ arm_inputs).reshape(*rows, arm, -1)
        squares = np.einsum("...fa,fa->...a", products, arm_inputs)
        squares += inputs @ self._linear
        means = inputs @ self._weights @ arm_inputs + self._own
        return means, np.sqrt(np.maximum(squares, 0))


def _evidence(fit: SharedFit) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's `rows` and `errors`.

    An arm borrows rows from the others. How far that can be trusted depends on how many arms have
    shown what their features are worth, and not at all for one that is unlike any of them.
    """
    sums, is_played = fit.sums, fit.sums.counts > 0
    sizes, rows = np.abs(sums.arm_inputs), sums.arm_weights
    is_far = (sizes > _FAR * sizes[is_played].max(axis=0, initial=1)).any(axis=1)
    mean = sums.moment[-1, 0] / (sums.weight or 1)
    scatter = sums.arm_squares - mean * (2 * sums.arm_targets[:, 0] - mean * rows)
    errors = fit.own_variances * np.sqrt(np.maximum(scatter, 0))
    borrowed = np.count_nonzero(is_played) ** 2 / 2
    return rows + borrowed * ~is_far, np.where(is_far, 1e9 * fit.noise, errors)
