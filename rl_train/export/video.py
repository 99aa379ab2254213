"""A GIF or video of one greedy episode."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.errors import UserError
from rl_train.interfaces import Bandit, HostEnv, TensorEnv
from rl_train.keys import Keys
from rl_train.loop.setup import Setup
from rl_train.runtime import global_random
from rl_train.specs import Nest
from rl_train.storage import files
from rl_train.vector import host_envs, tensor_envs
from rl_train.vector.host_checks import CheckedEnv
from rl_train.vector.rounds import Round
from rl_train.vector.row_checks import CheckedRows

FRAMES_PER_SECOND = 25
MAX_FRAMES = 1_000


@global_random.borrowed()
def write_video(setup: Setup, seed: int, step: int, path: Path) -> int:
    """Returns the number of frames."""
    import imageio.v3 as imageio

    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # gym opens a window even for an array.
    env = setup.eval_env
    frames: Any = []
    if not isinstance(env, Bandit):
        episode = (_host_episode if isinstance(env, HostEnv) else _tensor_episode)(
            env, _Greedy(setup, step), seed
        )
        shown = itertools.takewhile(lambda frame: frame is not None, episode)
        frames = list(
            itertools.islice(shown, min(MAX_FRAMES, setup.plan.evaluation.max_episode_steps + 1))
        )
    if not frames:
        raise UserError(f"{env.name or type(env).__name__} has nothing to show in a video.")
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix.lower()
    gif = {"duration": 1000 / FRAMES_PER_SECOND, "loop": 0}
    mp4 = {"fps": FRAMES_PER_SECOND, "macro_block_size": 2, "ffmpeg_log_level": "error"}
    options: dict[str, Any] = gif if suffix == ".gif" else mp4
    content: Any = imageio.imwrite("<bytes>", frames, extension=suffix, **options)
    with files.replacing(path) as partial:
        partial.write_bytes(content)
    return len(frames)


class _Greedy:
    """Plays one episode."""

    def __init__(self, setup: Setup, step: int) -> None:
        self._actor, self._step = setup.player, tf.constant(step, tf.int64)
        rows = setup.eval_env.row_simulator
        self._state = self._actor.initial_state(rows.size if rows else 1)

    def __call__(self, observation: Nest, keys: Keys) -> tf.Tensor:
        decision = self._actor.act(observation, self._state, keys.fold("act"), self._step)
        self._state = decision.state
        return decision.action


def _host_episode(env: HostEnv, act: _Greedy, seed: int) -> Iterator[np.ndarray | None]:
    with global_random.fixed(), global_random.fixed_entropy():
        env.start_rendering()
    if env.row_simulator:
        yield from _round(CheckedRows(env), act, seed)
        return
    checked = CheckedEnv(env)
    observation, ended = checked.reset(host_envs.evaluation_seed(seed, 0)), False
    for time in itertools.count():
        yield env.render()
        if ended:
            return
        batch = host_envs.stack([observation])
        action = act(batch, Keys(seed).fold(tf.constant([time])))
        observation, _, terminated, truncated = checked.step(action.numpy()[0])
        ended = terminated or truncated


def _round(rows: CheckedRows, act: _Greedy, seed: int) -> Iterator[np.ndarray | None]:
    """The game, or the first row's episode."""
    played = Round(rows, seed, range(1))
    yield rows.env.render()
    while played.counts.any():
        keys = Keys(seed).fold(tf.range(rows.size)).fold(played.time)
        played.step(act(rows.observation, keys).numpy())
        yield rows.env.render()


def _tensor_episode(env: TensorEnv, act: _Greedy, seed: int) -> Iterator[np.ndarray | None]:
    state = tensor_envs.initial_state(env, Keys(seed).fold("evaluation start"), 1)["env"]
    ended = False
    for time in itertools.count(1):
        yield env.render(tf.nest.map_structure(lambda rows: rows.numpy()[0], state))
        if ended:
            return
        keys = Keys(seed).fold(tf.constant([time]))
        action = act(env.observe(state), keys)
        state, _, terminated = tensor_envs.step(env, state, action, keys)
        ended = bool(terminated[0]) or time == env.max_episode_steps
