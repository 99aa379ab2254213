"""MinAtar's miniature Atari games (Young and Tian, 2019), which a CPU can finish."""

from typing import Literal

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count, Fraction
from rl_train.configuration.registry import configurable
from rl_train.errors import import_extra
from rl_train.interfaces import HostEnv
from rl_train.specs import Nest


@configurable
class MinAtar(HostEnv):
    """A 10×10 grid with a channel for each kind of object, and the game's minimal action set."""

    game: Literal["asterix", "breakout", "freeway", "seaquest", "space_invaders"] = "breakout"
    sticky_actions: Fraction = 0.1
    max_episode_steps: Count = 10_000

    def __post_init__(self) -> None:
        minatar = import_extra("minatar", "minatar", "MinAtar")
        self._game = minatar.Environment(self.game, self.sticky_actions)
        self._actions = self._game.minimal_action_set()
        self.name, self.known_time_limit = f"MinAtar {self.game}", self.max_episode_steps
        self.observation_spec = tf.TensorSpec(self._game.state_shape(), tf.bool)
        self.action_spec = specs.discrete_spec(len(self._actions))

    def reset(self, seed: int) -> Nest:
        self._game.random.seed(seed)
        self._game.env.random = self._game.random
        self._game.last_action = 0  # Or the episode before could stick to this one.
        self._game.reset()
        self._elapsed = 0
        return self._game.state()

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool]:
        reward, terminated = self._game.act(self._actions[action])
        self._elapsed += 1
        truncated = self._elapsed >= self.max_episode_steps
        return self._game.state(), float(reward), bool(terminated), truncated

    def render(self) -> np.ndarray:
        from matplotlib import colormaps

        state = self._game.state()
        top_channel = (state * np.arange(1, state.shape[2] + 1)).max(axis=2)
        colours = colormaps["magma"](top_channel / state.shape[2], bytes=True)[..., :3]
        return colours.repeat(24, axis=0).repeat(24, axis=1)
