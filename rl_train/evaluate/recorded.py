"""Judges policies against what a log of episodes has earned, with no simulator."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from rl_train.comparisons.means import Mean
from rl_train.datasets.episode_dataset import EpisodeDataset
from rl_train.datasets.recording import Recording
from rl_train.documents import wording
from rl_train.errors import UserError
from rl_train.evaluate import changes
from rl_train.evaluate.comparison import Comparison, Result
from rl_train.evaluate.fitted_q import judge
from rl_train.playing.controllers import AnyPolicy, Controller
from rl_train.playing.episodes import actions_along
from rl_train.vector.row_checks import rows_of

_FEWEST_EPISODES = 5
_OWN = "A function is judged fairly only if it was not fitted or tuned on these episodes."


def paths_of(dataset: Any) -> list[Path]:
    given = getattr(dataset, "path", None)
    return [each for each in (given if type(given) is tuple else [given]) if isinstance(each, Path)]


def compare(
    policies: dict[str, AnyPolicy], dataset: Any, seed: int, finds_changes: bool
) -> Comparison:
    if not isinstance(dataset, EpisodeDataset):
        raise UserError(f"dataset must be an rl_train.EpisodeDataset, not {dataset!r:.60}.")
    log = dataset.recording
    controllers = [Controller.of(name, policy, log) for name, policy in policies.items()]
    earned = (
        f"{log.name} has {wording.counted(len(log.returns), 'episode')}, which returned "
        f"{wording.number(log.returns.mean())} on average."
    )
    about = [earned] + [_OWN] * (not all(each.plays_side_by_side for each in controllers))
    found = Comparison(str(log.name), about, rival="the logging policy")
    for controller in controllers:
        actions = actions_along(controller, log.observation, log.starts, seed)
        found.results.append(result := _judge(controller, log, actions, seed))
        if finds_changes and changes.is_narrow(log):
            columns = controller.observations.columns(rows_of(log.observation, log.is_step))
            played = log.action[log.is_step], actions[log.is_step]
            result.change = changes.find(columns, *played, log.table_arm_names)
    return found


def _has_learnt(policy: Any, log: Recording) -> np.ndarray:
    """For each episode. It may have read the same table with fewer columns."""
    if not len(learnt := getattr(policy, "_learnt_episodes", ())):
        return np.zeros(len(log.digests), bool)
    encoder, seen = log.table_encoder and policy._signature.encoder, log.observation
    seen = {each.name: seen[each.name] for each in encoder.columns} if encoder else seen
    return np.isin(dataclasses.replace(log, observation=seen).digests, learnt)


def _judge(controller: Controller, log: Recording, actions: np.ndarray, seed: int) -> Result:
    judged = ~_has_learnt(controller.policy, log)
    result = Result(controller.name, episodes=int(judged.sum()))
    if result.episodes < _FEWEST_EPISODES:
        result.obstacle = (
            f"It can be judged on {wording.counted(result.episodes, 'episode')}, and "
            f"{_FEWEST_EPISODES} are needed."
        ) + " It has learnt from the others: record more, or raise held_out." * (not judged.all())
        return result
    estimate = judge(log, actions, judged, seed)
    result.obstacle = estimate.obstacle
    if not result.obstacle:
        result.value = Mean(estimate.value, estimate.error, estimate.count)
        result.difference = Mean(estimate.difference, estimate.difference_error, estimate.count)
    return result
