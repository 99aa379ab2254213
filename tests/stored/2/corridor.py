"""A user's own environment, as it was when release 2 trained on it. Never edit it."""

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-2, 2, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fee=0.1, api_key=None):
        self.fee = fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-0.5, 0.5), 0
        return self._observation(), {}

    def step(self, action):
        self.place += (0.3 if action else -0.3) + self.np_random.uniform(-0.1, 0.1)
        self.time += 1
        is_out = bool(abs(self.place) > 1)
        return self._observation(), self.place - self.fee, is_out, self.time >= 12, {}

    def _observation(self):
        return np.float32([self.place, self.time / 12])


def make():
    return Corridor(fee=0.2)


def with_fee(fee):
    return lambda: Corridor(fee=fee)


if "Corridor-v0" not in gymnasium.registry:
    gymnasium.register("Corridor-v0", "corridor:Corridor")
