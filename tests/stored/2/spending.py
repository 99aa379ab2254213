"""An action with an upper bound of 1e9."""

import gymnasium
import numpy as np


class Spending(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(0, 1e9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        return np.float32([0]), float(action[0]) / 1e9, True, False, {}


gymnasium.register("Spending-v0", Spending)
