"""What a policy would earn, from a log alone: fitted Q evaluation, and when not to believe it."""

import math
from dataclasses import dataclass

import numpy as np

from rl_train.datasets.recording import Recording
from rl_train.evaluate import q_regression, q_support
from rl_train.evaluate.q_steps import Steps, sample_steps

_FITS = ((1, 0.3), (1, 0.03), (3, 0.003), (3, 0.03), (8, 0.001))
"""The kernel's width and the ridge of each."""

_MOST_STEPS, _MOST_FOR_NOISE = 100_000, 10_000
_FEWEST_STEPS, _FEWEST_EPISODES = 100, 3
_MOST_UNTRIED, _MOST_UNTRIED_AT_A_TIME, _MOST_UNKNOWN = 0.15, 0.5, 0.1


@dataclass(frozen=True)
class Estimate:
    """The errors are standard errors, which take in the fit's own. With an obstacle, all is NaN."""

    value: float = math.nan
    """An episode's undiscounted return."""
    error: float = math.nan
    difference: float = math.nan
    """From what the log earned."""
    difference_error: float = math.nan
    count: int = 0
    """The episodes that it rests on, for a t interval."""
    obstacle: str = ""
    """Why this log cannot tell."""


def judge(recording: Recording, actions: np.ndarray, judged: np.ndarray, seed: int = 0) -> Estimate:
    """`actions` has the policy's for every row, and `judged` the episodes that it has not learnt.

    No other episode's outcomes are fitted: the policy picks the actions that were lucky there.
    """
    random = np.random.default_rng(seed)
    returns = recording.returns
    if (
        judged.sum() < _FEWEST_EPISODES
        or (recording.is_step & judged[recording.episode]).sum() < _FEWEST_STEPS
    ):
        needed = f"{_FEWEST_EPISODES} episodes and {_FEWEST_STEPS} steps"
        return Estimate(obstacle=f"It takes {needed} that the policy has not learnt from.")
    if not np.isfinite(actions[recording.is_step]).all():
        return Estimate(obstacle="Some of its actions are not finite numbers.")
    steps = sample_steps(recording, actions, judged, _MOST_STEPS, random)
    luck = (returns - returns.mean()) / math.sqrt(len(returns) * (len(returns) - 1))
    count = len(steps.episodes)
    differs = (np.abs(steps.chosen - steps.logged) > 1e-3).any(0)
    if not differs.any():
        return Estimate(float(returns.mean()), float(np.linalg.norm(luck)), 0.0, 0.0, count)
    if not (np.ptp(steps.reward) or recording.terminated.any()):
        return Estimate(
            obstacle="Every step earns the same, and no end is marked as a true one. Name the "
            "column that does so with `terminated`."
        )
    everything = sample_steps(recording, actions, np.ones_like(judged), _MOST_FOR_NOISE, random)
    is_changed = np.abs(everything.chosen - everything.logged).max(0) > 1e-3
    is_changed |= not is_changed.any()
    if (is_changed & q_support.follows_a_rule(everything, seed)).any():
        return Estimate(
            obstacle="The log's actions follow a rule with next to no noise, so it does not show "
            "what other actions would do. Record some episodes with noise in the actions."
        )

    in_time = _in_time(recording)
    settings = _FITS[:2] if steps.is_table else _FITS  # In a table only the ridge matters.
    fits, emphasis = [], np.ones(len(steps.state))
    for each in settings:  # Each looks more closely where those before it found the policy.
        fits.append(q_regression.fit(steps, in_time, emphasis, *each, random))
        visits = np.median([new.visits for new, _ in fits], axis=0).clip(0)
        emphasis = 1 + visits.sum(1) / visits.sum(1).mean()
        emphasis /= emphasis.mean()
    # The logger's worth is fitted too, so that the bias and the luck that both have cancel.
    gains = np.array([new.value - old.value for new, old in fits])
    influences = np.array([new.influence - old.influence for new, old in fits])
    variances = (influences**2).sum(1) * count / max(count - 1, 1)
    variances += np.array([new.misfit**2 / 2 for new, _ in fits])
    weights = 1 / (variances + variances.min() / 2 + 1e-100)
    weights /= weights.sum()
    if obstacle := _departure(steps, visits, seed):
        return Estimate(obstacle=obstacle)
    difference = weights @ gains
    own_miss = weights @ [old.value for _, old in fits] - returns[steps.episodes].mean()
    variance = weights @ (variances + (gains - difference) ** 2) + own_miss**2
    if steps.is_table and steps.is_steady:
        # Smoothing lets a policy out of a state where it would be stuck.
        new, old = (
            q_regression.by_counting(steps, a, in_time) for a in (steps.chosen, steps.logged)
        )
        # Counting leans to the logger, so a gain between 0 and the estimate is no disagreement.
        variance += (new - old - np.median([0, new - old, difference])) ** 2
    if variance > max(returns.std(), abs(difference)) ** 2 / 4:
        return Estimate(
            obstacle="The log has too few steps like those that it would take: the estimate's "
            "error is over half the deviation of an episode's return."
        )
    shared = luck[steps.episodes] @ (weights @ influences)
    return Estimate(
        value=float(returns.mean() + difference),
        error=math.sqrt(max(variance + 2 * shared + luck @ luck, variance / 4)),
        difference=float(difference),
        difference_error=math.sqrt(variance),
        count=count,
    )


def _in_time(recording: Recording) -> np.ndarray:
    """The chance that the time limit allows each step, up to the longest episode's last.

    It is Kaplan and Meier's estimate: a true end shows only that the limit was no earlier.
    """
    lengths = np.bincount(recording.episode[recording.is_step], minlength=len(recording.returns))
    is_cut = np.bincount(recording.episode, recording.terminated) == 0
    ends, cuts = np.bincount(lengths), np.bincount(lengths, is_cut)
    return np.cumprod(1 - cuts / ends[::-1].cumsum()[::-1])[:-1]


def _departure(steps: Steps, visits: np.ndarray, seed: int) -> str:
    """How the policy leaves what the log has tried, at the states that it would itself reach."""
    is_unknown = ((steps.chosen < 0) & (np.array(steps.choices) > 0)).any(1)
    if visits[is_unknown].sum() > _MOST_UNKNOWN:
        return "It takes an action that the judged episodes never took."
    untried, total = visits[q_support.untried(steps, seed)].sum(0), visits.sum(0)
    if (share := untried.sum() / total.sum()) > _MOST_UNTRIED:
        return f"In {share:.0%} of its steps it would act as the log never did in such a state."
    if ((untried > _MOST_UNTRIED_AT_A_TIME * total) & (untried > _MOST_UNTRIED_AT_A_TIME)).any():
        return "For part of an episode it would act as the log never did in such a state."
    return ""
