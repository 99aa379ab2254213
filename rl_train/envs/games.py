"""Atari's games, and MinAtar's miniatures of them (Young and Tian, 2019)."""

from dataclasses import KW_ONLY
from typing import Any, Literal

import gymnasium
import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import Count, CountOrZero, Fraction
from rl_train.configuration.registry import configurable
from rl_train.envs.gym_adapter import GymAdapter, StackFrames
from rl_train.errors import UserError, did_you_mean, import_extra
from rl_train.interfaces import HostEnv
from rl_train.specs import Nest

FRAME_SKIP = 4


@configurable
class Atari(GymAdapter):
    """Atari 2600 games from the Arcade Learning Environment, with the standard preprocessing.

    A step is four frames. It shows the brighter of the last two in grey at 84×84, stacked with
    the three before. Rewards are the game's own points, and losing a life does not end an episode.

    `sticky_actions` is the chance that a frame repeats the last action (Machado et al., 2018).
    An episode starts with up to `noop_max` idle frames.
    """

    game: str = "Pong"
    _: KW_ONLY
    sticky_actions: Fraction = 0.25
    noop_max: CountOrZero = 0
    max_episode_steps: Count = 27_000

    stacks_frames = True

    def __post_init__(self) -> None:
        import_extra("cv2", "atari", "Atari").setNumThreads(0)
        ale = import_extra("ale_py", "atari", "Atari")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
        games = [name[4:-3] for name in gymnasium.registry if name.startswith("ALE/")]
        if self.game not in games:
            raise UserError(f"Atari has no game {self.game!r}.{did_you_mean(self.game, games)}")
        self.name = self.game
        self._open()
        self.known_time_limit = self.max_episode_steps

    def _make(self, **more: Any) -> Any:
        env: Any = gymnasium.make(
            f"ALE/{self.game}-v5",
            disable_env_checker=True,
            obs_type="grayscale",
            frameskip=1,
            repeat_action_probability=self.sticky_actions,
            max_num_frames_per_episode=FRAME_SKIP * self.max_episode_steps,
            **more,
        )
        if self.noop_max and "NOOP" not in env.unwrapped.get_action_meanings():
            raise UserError(f"{self.game} has no idle action, so Atari.noop_max must be 0.")
        return StackFrames(gymnasium.wrappers.AtariPreprocessing(env, self.noop_max, FRAME_SKIP), 4)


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
