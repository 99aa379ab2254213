"""A PettingZoo parallel environment as a simulator with a row for each agent."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from rl_train.envs import gym_adapter
from rl_train.errors import UserError
from rl_train.interfaces import RowSimulator, Sight
from rl_train.specs import Nest
from rl_train.vector.host_checks import plain_outcome
from rl_train.vector.row_checks import rows_of


def is_pettingzoo(value: Any, kind: str = "") -> bool:
    """PettingZoo is not imported to find out."""
    bases = (each for each in type(value).__mro__ if each.__module__ == "pettingzoo.utils.env")
    return any(kind in each.__name__ for each in bases)


class ParallelGame(RowSimulator):
    """An agent's row is idle until it joins the game, and once it has left."""

    are_agents = True

    def __init__(self, env: Any) -> None:
        self._env, self.layers = env, [env]
        for layer in self.layers:
            inner = (vars(layer).get(name) for name in ("env", "aec_env"))
            self.layers += filter(is_pettingzoo, inner)
        self.name = getattr(env, "metadata", {}).get("name") or type(self.layers[-1]).__name__
        if is_pettingzoo(env, "AECEnv"):
            raise UserError(
                f"The agents of {self.name} take turns, and a run needs them to act at once. Use "
                "its module's parallel_env(), or convert it with "
                "pettingzoo.utils.aec_to_parallel(env) if it changes only once in a round."
            )
        self._agents = list(getattr(env, "possible_agents", ()))
        if not self._agents:
            raise UserError(f"{self.name} must list all of its agents in possible_agents.")
        self.size = len(self._agents)
        self._row_of = {agent: row for row, agent in enumerate(self._agents)}
        self.observation_space = self._shared("observation_space", "pad_observations_v0")
        self.action_space = self._shared("action_space", "pad_action_space_v0")

    def reset(self, seed: int) -> None:
        result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise UserError(f"{self.name}: {gym_adapter.RESET}.")
        self._observations, self._infos = result
        self._active: list[Any] = []
        self._gone: set[Any] = set()

    def step(self, actions: Nest) -> tuple[Any, Any, Any]:
        result = self._env.step({each: self._action(actions, each) for each in self._env.agents})
        if len(result) != 5 or not all(isinstance(each, Mapping) for each in result[:4]):
            raise UserError(f"{self.name}: {gym_adapter.STEP}, each a dict by agent.")
        self._observations, rewards, terminations, truncations, self._infos = result
        outcomes, remaining = [(0.0, False, False)] * self.size, set(self._env.agents)
        for agent in self._active:
            reward, terminated, truncated = plain_outcome(
                rewards.get(agent, 0.0), terminations.get(agent), truncations.get(agent)
            )
            terminated |= not truncated and agent not in remaining
            outcomes[self._row_of[agent]] = reward, terminated, truncated
            if terminated or truncated:
                self._gone.add(agent)
            if not terminated:
                self._require_observation(agent)
        self._gone &= remaining  # One that has been taken off the list may join again.
        rewards, terminations, truncations = zip(*outcomes, strict=True)
        return rewards, terminations, truncations

    def observe(self) -> Sight:
        seen = {self._row_of[agent]: self._observations.get(agent) for agent in self._active}
        return Sight(None, {row: own for row, own in seen.items() if own is not None})

    def go_on(self) -> np.ndarray:
        self._active = [agent for agent in self._env.agents if agent not in self._gone]
        is_active = np.zeros(self.size, bool)
        for agent in self._active:
            if agent not in self._row_of:
                raise UserError(f"{self.name} has an agent {agent!r} outside its possible_agents.")
            self._require_observation(agent)
            is_active[self._row_of[agent]] = True
        return is_active

    def info_to_log(self, row: int) -> Any:
        return (self._infos or {}).get(self._agents[row])

    def masks(self) -> Any:
        rows = {self._row_of[agent] for agent in self._active}
        infos = (self.info_to_log(row) if row in rows else None for row in range(self.size))
        return [gym_adapter.mask_in(info) for info in infos]

    def render(self) -> Any:
        return self._env.render() if getattr(self._env, "render_mode", "") == "rgb_array" else None

    def _shared(self, kind: str, padding: str) -> Any:
        first, *others = (getattr(self._env, kind)(agent) for agent in self._agents)
        for agent, space in zip(self._agents[1:], others, strict=True):
            if space != first:
                raise UserError(
                    f"The agents of {self.name} share one policy, so they need the same {kind}, "
                    f"but {self._agents[0]!r} has {first!s:.80} and {agent!r} has "
                    f"{space!s:.80}. Pad them to one, as SuperSuit's {padding} does."
                )
        return first

    def _require_observation(self, agent: Any) -> None:
        if self._observations.get(agent) is None:
            raise UserError(f"{self.name} gave no observation for its agent {agent!r}.")

    def _action(self, actions: Nest, agent: Any) -> Nest:
        own = rows_of(actions, self._row_of[agent])
        if isinstance(space := self.action_space, gymnasium.spaces.Discrete):
            return int(own + space.start)
        return own if space.dtype is None else np.asarray(own, space.dtype)
