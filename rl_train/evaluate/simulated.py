"""Compares policies by playing them on the same episodes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.comparisons.means import Mean
from rl_train.configuration.checks import Count, checked
from rl_train.datasets.episode_dataset import EpisodeDataset
from rl_train.documents.wording import counted
from rl_train.errors import UserError, did_you_mean
from rl_train.evaluate import changes
from rl_train.evaluate.comparison import Comparison, Result, free_name
from rl_train.experiment.gin_plan import GinPlan
from rl_train.interfaces import Agent, Bandit, Decision, Env
from rl_train.loop.allowance import MOST_SIDE_BY_SIDE
from rl_train.loop.settings import Evaluation
from rl_train.loop.setup import Setup
from rl_train.playing.controllers import AnyPolicy, Controller, is_import
from rl_train.playing.episodes import Arena, Played, Seeds, actions_along
from rl_train.run.public import command_for
from rl_train.vector import host_envs
from rl_train.vector.probe import Probe

# Apart from each other, and from every seed that a run trains or evaluates with.
EVALUATING, RECORDING = 1 << 50, 1 << 51

_PROBED_STEPS = 20_000  # The probe is as long as in a run of this many.
_STEPS_FOR_CHANGES = 10_000


class _Nobody(Agent):
    """A `Setup` needs an agent. This one fits any environment, and is never asked to play."""

    learns = False

    def __init__(self, observation_spec: Any, action_spec: tf.TensorSpec) -> None:
        self._spec = action_spec

    def act(self, observation: Any, *_: Any, **__: Any) -> Decision:
        rows = tf.nest.flatten(observation)[0].shape[0]
        return Decision(tf.zeros([rows, *self._spec.shape], self._spec.dtype))

    def initialize(self, *_: Any) -> None:
        pass

    def update(self, *_: Any) -> Any:
        pass

    def policy_variables(self) -> Any:
        return {}


@contextlib.contextmanager
def arena_of(
    env: Any, env_kwargs: Any, episodes: int, max_episode_steps: int | None
) -> Iterator[tuple[Arena, Probe]]:
    """The environment is made, probed and evaluated on as in a run."""
    if env is None or isinstance(env, EpisodeDataset):
        raise UserError("Give an environment as env=, or to evaluate from a log, dataset=.")
    settings = {"env": env, "agent": _Nobody, "num_steps": _PROBED_STEPS}
    settings["num_envs"] = MOST_SIDE_BY_SIDE
    settings |= {"eval_env": None, "dataset": None}  # The caller's own gin may bind them.
    if cut := checked("max_episode_steps", max_episode_steps, Count | None):
        settings["evaluation"] = Evaluation(cut)
    with (
        GinPlan.open(command_for(settings, env_kwargs)) as gin_plan,
        contextlib.closing(Setup(gin_plan.plan, episodes)) as setup,
    ):
        if setup.probe.fault:
            raise UserError(setup.probe.fault)
        assert setup.evaluator is not None
        setup.evaluator.max_steps = cut or setup.evaluator.max_steps
        yield Arena.of(setup.evaluator), setup.probe


def name_of(env: Env) -> str:
    return env.name or type(env).__name__


def cut_off(arena: Arena, name: str, played: Played) -> str:
    return (
        f"{played.cut:,} of the {counted(len(played.returns), 'episode')} of {name} had not ended "
        f"after {arena.max_steps:,} steps, and were cut off. max_episode_steps sets that number."
    )


def compare(
    policies: dict[str, AnyPolicy],
    episodes: int,
    seed: int,
    finds_changes: bool,
    *,
    env: Any,
    baseline: AnyPolicy | None,
    env_kwargs: Any,
    max_episode_steps: int | None,
) -> Comparison:
    if episodes < 2:
        raise UserError("An interval needs at least 2 episodes.")
    policies, rival = _with_baseline(policies, baseline)
    with arena_of(env, env_kwargs, episodes, max_episode_steps) as (arena, probe):
        controllers = {
            name: Controller.of(name, each, arena.env) for name, each in policies.items()
        }
        # A bandit goes on from the decisions that were learnt from.
        seeds = Seeds(seed, seed ^ EVALUATING, max(c.learnt_steps for c in controllers.values()))
        keep = _STEPS_FOR_CHANGES * (finds_changes and changes.is_narrow(arena.env))
        played = {
            name: arena.play(controller, seeds, episodes, keep * (name == rival))
            for name, controller in controllers.items()
        }
        place = name_of(arena.env)
        found = Comparison(place, [f"{episodes:,} episodes of {place}, seed {seed}."], rival=rival)
        found.cautions += _cautions(arena.env, probe, seeds.step + episodes)
        for name, own in played.items():
            returns = np.array(own.returns)
            found.results.append(
                result := Result(name, Mean.of_returns(returns), episodes=episodes)
            )
            found.cautions += [cut_off(arena, name, own)] * bool(own.cut)
            if controllers[name].has_been_clipped:
                found.about.append(f"Actions of {name} were clipped to the environment's bounds.")
            if rival is not None and name != rival:
                result.difference = Mean.of_returns(returns - played[rival].returns)
                if played[rival].kept:
                    result.change = _change(controllers[name], played[rival], seed)
    return found


def _with_baseline(
    policies: dict[str, AnyPolicy], baseline: AnyPolicy | None
) -> tuple[dict[str, AnyPolicy], str | None]:
    """And the baseline's name."""
    if baseline is None or (isinstance(baseline, str) and baseline in policies):
        return policies, baseline
    for name in (name for name, policy in policies.items() if policy == baseline):
        return policies, name
    if isinstance(baseline, str) and not (
        is_import(baseline) or Path(baseline).expanduser().exists()
    ):
        raise UserError(
            f"The baseline {baseline!r} is neither one of the policies nor a run's folder."
            f"{did_you_mean(baseline, policies)}"
        )
    name = free_name(str(baseline) if isinstance(baseline, str | Path) else "baseline", policies)
    return policies | {name: baseline}, name


def _cautions(env: Env, probe: Probe, decisions: int) -> Iterator[str]:
    if not probe.repeats:
        yield (
            "A seed does not repeat an episode here. Each policy played from the start of a new "
            "copy, and may have met episodes that it was trained on."
        )
    if isinstance(env, Bandit) and decisions > (env.rows_before_repeat or decisions):
        yield "The table's rows ran out, so a policy may have been scored on rows that it has seen."


def _change(controller: Controller, rival: Played, seed: int) -> changes.Change:
    """On the steps that the rival has played."""
    steps = host_envs.joined(rival.kept)
    starts = np.cumsum([0, *(len(each.reward) for each in rival.kept)])
    actions = actions_along(controller, steps.observation, starts, seed)
    return changes.find(controller.observations.columns(steps.observation), steps.action, actions)
