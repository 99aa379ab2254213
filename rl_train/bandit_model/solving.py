"""From either kind of sums to the policy that they define."""

from dataclasses import replace

import numpy as np

from rl_train.bandit_model import positions, shared, tuning
from rl_train.bandit_model.forest import Forest, TreeRewards
from rl_train.bandit_model.policy import Policy, RewardModel
from rl_train.bandit_model.ridge import SeparateRewards, Settings, Sums
from rl_train.bandit_model.shared_sums import SharedSums


def policy(
    agent: str,
    settings: Settings,
    sums: Sums | SharedSums,
    arms: list[int] | None = None,
    forest: Forest | None = None,
) -> Policy:
    """`arms` are those to choose from, if not all."""
    found: RewardModel = rewards(agent, settings, sums, arms)
    if forest:
        chosen = np.arange(len(sums.counts)) if arms is None else np.array(arms)
        arm_inputs = sums.arm_inputs[chosen] if isinstance(sums, SharedSums) else None
        found = TreeRewards(found, forest, chosen, arm_inputs)
    return Policy(found, agent == "LinTS" and settings.alpha != 0)


def rewards(
    agent: str, settings: Settings, sums: Sums | SharedSums, arms: list[int] | None = None
) -> SeparateRewards | shared.SharedRewards:
    if isinstance(sums, SharedSums):
        chosen = None if arms is None else np.array(arms)
        return shared.SharedRewards(agent, settings, shared.solved(settings, sums), chosen)
    if sums.by_position.size:
        prior_weight = SeparateRewards(agent, settings, sums).prior_weight
        sums = _at_first_position(settings, sums, prior_weight)
    return SeparateRewards(agent, settings, sums if arms is None else sums[arms])


def _at_first_position(settings: Settings, sums: Sums, prior_weight: float) -> Sums:
    """The sums that the rows would have made without their positions' effects."""
    inputs, totals = sums.by_position[:, :-2], sums.by_position[:, -2:]
    # The targets are the reward, a constant that stands for the level of 'auto', and the positions.
    moments = np.dstack([sums.moment, sums.input_sums, inputs])
    side = totals.sum(axis=0)
    squares = np.block([[sums.totals.sum(axis=0), side], [side.T, np.diag(side[1])]])
    projected = np.linalg.solve(tuning.factor(sums.gram, prior_weight), moments)
    residuals = squares - np.einsum("awi,awj->ij", projected, projected)
    if settings.is_auto:
        residuals -= np.outer(residuals[1], residuals[1]) / max(residuals[1, 1], 1e-300)
    others = np.delete(np.arange(len(squares)), 1)
    effects = -positions.removal(residuals[np.ix_(others, others)])[1:]

    corrected, shifts = sums.totals.copy(), totals @ effects
    corrected[:, 0] -= shifts
    corrected[:, :, 0] -= shifts
    corrected[:, 0, 0] += totals[:, 1] @ effects**2
    return replace(sums, moment=sums.moment - inputs @ effects, totals=corrected)
