"""Settings that were changed although this agent, environment or plan never reads them."""

from collections.abc import Iterator
from typing import Any

from rl_train.agents import LinUCB
from rl_train.components import wrappers
from rl_train.configuration.registry import is_own, settings_of
from rl_train.interfaces import Bandit
from rl_train.loop.setup import Setup
from rl_train.samplers import Once, Rollout

_Idle = tuple[Any, tuple[str, ...], str]
"""A configurable object, some of its settings, and why they have no effect."""

_BOOTSTRAPPING = ("discount", "double", "target_every", "target_rate")


def idle_settings(setup: Setup) -> dict[str, str]:
    """Why each has no effect, by gin name. One at its default is left out: `config.gin` has all."""
    return {
        f"{owner.GIN_NAME}.{setting}": reason
        for owner, settings, reason in _candidates(setup)
        for setting in settings
        if getattr(owner, setting) != getattr(type(owner), setting, None)
    }


def _candidates(setup: Setup) -> Iterator[_Idle]:
    plan, agent, core = setup.plan, setup.agent, wrappers.core(setup.agent)
    name = wrappers.name_of(agent)
    if isinstance(setup.env, Bandit):
        reason = "a bandit's decision has no next step"
        yield plan.replay, ("n_step",), reason
        if is_own(core):
            yield core, tuple(key for key in _BOOTSTRAPPING if key in settings_of(core)), reason
        if plan.eval_env is None:
            yield plan.evaluation, ("max_episode_steps",), reason
    if agent.discount == 0:
        yield plan.replay, ("n_step",), f"{name} has a discount of 0"
    if isinstance(agent.sampler, Once):
        reason = f"{name} learns from every step once, and keeps no replay"
        yield plan.replay, ("capacity",), reason
        if plan.round_steps == plan.env_count:
            yield plan.replay, ("n_step",), reason
    if isinstance(agent.sampler, Rollout):
        reason = f"{name} learns from whole rollouts"
        yield plan.replay, ("capacity",), reason
        yield plan.rounds, ("steps",), reason
    if is_own(core) and not core.state_spec:
        about_memory = (key for key in ("sequence_length", "burn_in") if key in settings_of(core))
        yield core, tuple(about_memory), f"{name}'s network has no memory"
    if (
        is_own(core)
        and getattr(core, "learning_rate", None)
        and is_own(rule := vars(core)["optimizer"])
    ):
        yield rule, ("learning_rate",), f"{name}.learning_rate takes its place"
    if type(core) is LinUCB:
        yield plan, ("exploration_hold",), "LinUCB draws no random numbers"
    if not agent.learns:
        reason = f"{name} learns nothing"
        yield plan.replay, tuple(settings_of(plan.replay)), reason
        yield plan.rounds, ("updates", "warmup_steps"), reason
        yield plan, ("normalize_observations",), reason
    if not setup.evaluator:
        yield plan, ("baseline",), "the run plays no evaluation episodes"
    if plan.offline:
        reason = f"{name} learns from the data set alone, with one update a step"
        yield plan.replay, ("capacity",), reason
        yield plan.rounds, ("steps", "updates", "warmup_steps"), reason
    if not plan.dataset:
        yield plan.rounds, ("head_start", "imitation_steps"), "train_eval.dataset is not set"
    if plan.early_stopping.patience is None:
        yield plan.early_stopping, ("min_gain",), "EarlyStopping.patience is not set"
    if not plan.early_stopping.is_on:
        reason = "none of EarlyStopping.target, .patience and .too_weak is set"
        yield plan.early_stopping, ("metric", "direction"), reason
    if plan.warm_start.source_dir is None:
        yield plan.warm_start, ("checkpoint",), "WarmStart.source_dir is not set"
