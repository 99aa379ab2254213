"""What to try for each finding, in the settings that this run's agent has."""

from collections.abc import Iterator
from typing import Any

from rl_train.components import wrappers
from rl_train.components.schedules import Linear, Share
from rl_train.configuration.registry import is_own
from rl_train.interfaces import Agent
from rl_train.training.settings import Plan

_USE_THE_BEST = (
    "Use the best: --checkpoint=best evaluates it with --mode=eval, and exports it with "
    "rl_train.export. In Python, it is load_policy(root_dir, 'best')."
)
_CHECK = "--mode=check_env tests the environment."


def advice(finding: str, plan: Plan, agent: Agent, updates: int) -> str:
    core = wrappers.core(agent)
    longer = f"train_eval.num_steps = {_rounded(3 * plan.num_steps):_}"
    if not updates:
        return f"No update was made. Try {longer}, or a shorter warm-up or rollout."
    if finding == "still_improving":
        return f"Try {longer}. In a new folder, the schedules that follow the budget stretch too."
    slower, explore = list(_slower(core)), list(_more_exploration(plan, core))
    scaled = list(_normalization(plan, core))
    before, bindings, after = {
        "no_reward": ("", [*explore, longer], "A reward for progress helps most."),
        "no_better_than_idle": ("", [*explore, longer], "A reward for progress helps most."),
        "no_better_than_random": ("", [*scaled, longer, *slower], _CHECK),
        "values_diverge": ("", [*_steadier_values(plan, core), *slower, *scaled], ""),
        "worse_than_best": (_USE_THE_BEST, slower, ""),
        "actions_at_bounds": ("", [*scaled, *slower], "The best action may lie past the bounds."),
        "entropy_collapsed": ("", [*_more_entropy(core), *slower], ""),
    }[finding]
    tries = f"Try {', or '.join(bindings)}." if bindings else ""
    return " ".join(filter(None, (before, tries, after)))


def _rounded(steps: int) -> int:
    return int(float(f"{steps:.2g}"))


def _setting(owner: Any, name: str) -> Any:
    """None unless gin can bind it. A schedule counts as its start."""
    value = getattr(owner, name, None) if is_own(owner) else None
    return value.start if isinstance(value, Linear) else value


def _slower(core: Any) -> Iterator[str]:
    rule = _setting(core, "optimizer")
    if rate := _setting(rule, "learning_rate"):
        yield f"{rule.GIN_NAME}.learning_rate = {rate / 4:.1g}"


def _normalization(plan: Plan, core: Any) -> Iterator[str]:
    if _setting(core, "optimizer") is None:
        return
    if not (plan.normalize_observations or _setting(core, "normalize_observations")):
        yield "train_eval.normalize_observations = True"
    if _setting(core, "normalize_values") is False:
        yield f"{core.GIN_NAME}.normalize_values = True"


def _more_entropy(core: Any) -> Iterator[str]:
    if (weight := _setting(core, "entropy_weight")) is not None:
        yield f"{core.GIN_NAME}.entropy_weight = {max(0.02, 3 * weight):.1g}"
    elif _setting(core, "initial_temperature") and (core.target_entropy or -1) < 0:
        yield f"{core.GIN_NAME}.target_entropy = 0"


def _more_exploration(plan: Plan, core: Any) -> Iterator[str]:
    hold = plan.exploration_hold
    longest = max(hold) if isinstance(hold, tuple) else hold
    yield f"train_eval.exploration_hold = {max(16, 2 * longest)}"
    yield from _more_entropy(core)


def _steadier_values(plan: Plan, core: Any) -> Iterator[str]:
    if (_setting(core, "discount") or 0) > 0.99:
        yield f"{core.GIN_NAME}.discount = 0.99"
    if _setting(core, "double") is False:
        yield f"{core.GIN_NAME}.double = True"
    if every := _setting(core, "target_every"):
        every = every.of(plan.budget_steps) if isinstance(every, Share) else every
        yield f"{core.GIN_NAME}.target_every = {max(500, 4 * every):_}"
    elif rate := _setting(core, "target_rate"):
        yield f"{core.GIN_NAME}.target_rate = {min(0.005, rate / 4):.1g}"
