"""A Gymnasium bandit whose arms have features. Importing this registers it."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Shelf(gymnasium.Env):
    """Four of twelve items are on offer, in any order. The best one suits the visitor's taste."""

    items = np.random.default_rng(0).uniform(-1, 1, (12, 2)).astype(np.float32)
    action_space = spaces.Discrete(4)

    def __init__(self, extras=False):
        parts = {"taste": spaces.Box(-1, 1, (2,)), "arm_features": spaces.Box(-1, 1, (4, 2))}
        if extras:
            parts |= {
                "arm_ids": spaces.Box(0, 11, (4,), np.int64),
                "action_mask": spaces.MultiBinary(4),
            }
        self.observation_space = spaces.Dict(parts)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        offered = self.np_random.permutation(12)[:4]
        parts = {
            "taste": self.np_random.uniform(-1, 1, 2).astype(np.float32),
            "arm_features": self.items[offered],
            "arm_ids": offered,
            "action_mask": (np.arange(4) != self.np_random.integers(4)).astype(np.int8),
        }
        self.shown = {key: parts[key] for key in self.observation_space}
        return self.shown, {}

    def step(self, action):
        assert self.shown.get("action_mask", np.ones(4))[action]
        match = self.shown["arm_features"][action] @ self.shown["taste"]
        return self.shown, float(match + 0.1 * self.np_random.normal()), True, False, {}


gymnasium.register("Shelf-v0", Shelf)
