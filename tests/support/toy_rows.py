"""Batches and games whose every number tells where it came from."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from pettingzoo import ParallelEnv


class Counter(gymnasium.Env):
    """It shows the time, in an array that it writes over, and its `length`. A step pays 1 and costs
    2. An odd length ends truly, and an even one on a time limit. The time bars one action.
    """

    observation_space = spaces.Dict(time=spaces.Box(0, 9, (1,)), length=spaces.Discrete(9))
    action_space = spaces.Discrete(3, start=5)

    def __init__(self, length):
        self.length, self.time = length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time[0] = 0
        return self._seen(), self._info()

    def step(self, action):
        assert self._info()["action_mask"][action - 5]
        self.time += 1
        ended, is_odd = self.time[0] == self.length, self.length % 2 == 1
        info = self._info() | {"cost": 2.0} | ({"is_success": is_odd} if ended else {})
        return self._seen(), 1.0, ended and is_odd, ended and not is_odd, info

    def _seen(self):
        return {"time": self.time, "length": self.length}

    def _info(self):
        return {"action_mask": np.int8(np.arange(3) != self.time[0] % 3)}


def counters(mode=AutoresetMode.NEXT_STEP, kind=SyncVectorEnv, wrapper=lambda env: env):
    makers = [partial(lambda length: wrapper(Counter(length)), length) for length in (1, 2, 6)]
    options = {"context": "fork"} if kind is AsyncVectorEnv else {"copy": False}
    return kind(makers, autoreset_mode=mode, **options)


class Leavers(ParallelEnv):
    """Agent `n` earns `n` a step, less a half for action 0. The first ends truly after 1 step and
    the second on a time limit after 4. The third joins after 2 and plays 1. It gives NaN for all
    that are absent.
    """

    metadata = {"name": "leavers"}  # noqa: RUF012
    possible_agents = (1, 2, 3)

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = [1, 2], 0
        return self._seen(self.agents), {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = {1: [2], 2: [2, 3], 3: [2], 4: []}[self.time]
        rewards = {n: n - (actions[n] == 0) / 2 if n in actions else np.nan for n in (1, 2, 3)}
        terminations = {n: n != 2 and n not in self.agents for n in (1, 2, 3)}
        infos = {n: {"cost": 1.0} for n in (1, 2, 3)}
        return (
            self._seen([*actions, *self.agents]),
            rewards,
            terminations,
            {2: self.time == 4},
            infos,
        )

    def _seen(self, present):
        return {n: np.float32([n, self.time if n in present else np.nan]) for n in (1, 2, 3)}
