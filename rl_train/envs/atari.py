"""Atari 2600 games from the Arcade Learning Environment, with the standard preprocessing."""

from dataclasses import KW_ONLY
from typing import Any

import gymnasium

from rl_train.configuration.checks import Count, CountOrZero, Fraction
from rl_train.configuration.registry import configurable
from rl_train.envs.gym_adapter import GymAdapter
from rl_train.envs.gym_wrappers import StackFrames
from rl_train.errors import UserError, did_you_mean, import_extra

FRAME_SKIP = 4


@configurable
class Atari(GymAdapter):
    """A step is four frames. It shows the brighter of the last two in grey at 84×84, stacked with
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
