"""LinUCB and LinTS on one regression that all arms share, with an effect of each arm's own."""

import numpy as np

from rl_train.linear_model import probabilities, tuning
from rl_train.linear_model.policy import SolvedPolicy
from rl_train.linear_model.ridge import Settings
from rl_train.linear_model.shared_fit import Priors, SharedFit, choose_priors
from rl_train.linear_model.shared_sums import SharedSums

SHORTLIST = 200
"""LinTS draws among this many arms at most, since its quadrature costs far more than a score."""


def solved(settings: Settings, sums: SharedSums) -> SharedFit:
    if settings.prior_weight == "auto":
        return SharedFit(sums, choose_priors(sums), centred=True)
    return SharedFit(sums, Priors(*[settings.prior_weight] * len(Priors._fields)), settings.is_auto)


class SharedPolicy(SolvedPolicy):
    """An arm's squared width is (φ − k c)ᵀ S⁻¹ (φ − k c) + k, in the terms of `shared_fit`.

    Multiplied out, only φᵀ S⁻¹ φ needs S⁻¹ at the time of a decision, and it is vᵀ M v for one
    small matrix M that depends on the context alone.
    """

    def __init__(
        self, agent: str, settings: Settings, fit: SharedFit, arms: np.ndarray | None = None
    ) -> None:
        """`arms` are those to choose from, if not all."""
        sums, self.settings = fit.sums, settings
        self.samples = agent == "LinTS" and settings.alpha != 0
        alpha = settings.alpha
        self.alpha = tuning.ALPHAS[agent] * fit.noise if alpha == "auto" else alpha
        self._level, self._noise = fit.level, fit.noise
        arms = np.arange(len(sums.counts)) if arms is None else arms
        context, arm = sums.arm_contexts.shape[1], sums.arm_inputs.shape[1]
        self._arm_inputs = np.ascontiguousarray(sums.arm_inputs[arms].T)
        self._weights = fit.weights.reshape(context, arm)
        self._own = fit.own[arms] + fit.level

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

    def scores(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        arm_inputs, (context, arm) = self._arm_inputs, self._weights.shape
        halfway = (inputs @ self._inverse).reshape(len(inputs), arm, context, arm)
        matrices = (inputs[:, None, None] @ halfway).reshape(-1, arm)
        products = (matrices @ arm_inputs).reshape(len(inputs), arm, -1)
        squares = np.einsum("bfa,fa->ba", products, arm_inputs)
        squares += inputs @ self._linear
        means = inputs @ self._weights @ arm_inputs + self._own
        return means, self.alpha * np.sqrt(np.maximum(squares, 0))

    def _comparable(self, bounds: np.ndarray) -> np.ndarray:
        return tuning.ranks(bounds, self._level, self._noise)

    def _thompson(self, means: np.ndarray, spreads: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        if means.shape[1] <= SHORTLIST:
            return probabilities.thompson(means, spreads, allowed)
        hopes = np.where(allowed, means + 2 * spreads, -np.inf)
        best = np.arange(len(means))[:, None], hopes.argpartition(-SHORTLIST)[:, -SHORTLIST:]
        chances = np.zeros(means.shape)
        chances[best] = probabilities.thompson(means[best], spreads[best], allowed[best])
        return chances
