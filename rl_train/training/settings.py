"""The settings of a run: what `train_eval.*` binds."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import Literal

import tensorflow as tf

from rl_train.components.devices import Devices
from rl_train.configuration.checks import BatchSize, Count, CountOrZero, Fraction, Positive
from rl_train.configuration.registry import REQUIRED, configurable
from rl_train.errors import UserError
from rl_train.interfaces import Agent, Env
from rl_train.replay import Replay
from rl_train.storage.selection import Direction
from rl_train.training.stopping import EarlyStopping
from rl_train.training.warm_start import WarmStart
from rl_train.vector.worker_envs import Workers


@configurable
class Rounds:
    """The ratio of steps to updates: `updates` after every `steps`, once warm-up is over."""

    steps: Count = 1
    updates: Count = 1
    warmup_steps: CountOrZero = 0

    def updates_due(self, step: tf.Tensor) -> tf.Tensor:
        """How many updates a run has made when it has taken `step` steps."""
        return tf.maximum(step // self.steps - self.warmup_steps // self.steps, 0) * self.updates


@configurable
class Evaluation:
    """An evaluation episode is cut off after `max_episode_steps`; `epsilon` of it is random."""

    max_episode_steps: Count = 10_000
    epsilon: Fraction = 0.0


@configurable
class Checkpoints:
    """Keeps the newest `keep`, and the best by `best_metric`. `every_seconds` saves by the clock,
    beside `train_eval.checkpoint_every`.
    """

    keep: Count = 3
    every_seconds: Positive | None = None
    best_metric: str = "eval_return"
    best_direction: Direction = "max"


@configurable
class Stage:
    """`num_steps` more steps, with these lines of gin laid over the experiment."""

    num_steps: Count = REQUIRED
    bindings: tuple[str, ...] = ()


@configurable
class Plan:
    GIN_NAME = "train_eval"

    env: Callable[[], Env] = REQUIRED
    agent: Callable[..., Agent] = REQUIRED
    _: KW_ONLY
    num_steps: Count = 100_000
    seed: CountOrZero = 0
    num_envs: BatchSize = 1
    workers: Workers = field(default_factory=Workers)
    normalize_observations: bool = False
    exploration_hold: Count = 1
    """An environment's exploration draws the same random numbers for this many steps running."""
    rounds: Rounds = field(default_factory=Rounds)
    replay: Replay = field(default_factory=Replay)
    devices: Devices = field(default_factory=Devices)
    log_every: Count = 1_000
    eval_every: Count | None = 10_000
    eval_episodes: Literal[0] | BatchSize = 10
    eval_env: Callable[[], Env] | None = None
    evaluation: Evaluation = field(default_factory=Evaluation)
    checkpoint_every: Count | None = 50_000
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    early_stopping: EarlyStopping = field(default_factory=EarlyStopping)
    weight_averaging: Fraction | None = None
    """The decay, for each update, of the average that evaluation and export use."""
    warm_start: WarmStart = field(default_factory=WarmStart)
    stages: tuple[Stage, ...] = ()
    profile_steps: tuple[CountOrZero, ...] = ()
    """(first, last): writes a TensorBoard profile of the steps between."""

    def __post_init__(self) -> None:
        if self.profile_steps and (
            len(self.profile_steps) != 2 or self.profile_steps[0] >= self.profile_steps[1]
        ):
            raise UserError("train_eval.profile_steps must be (first, last), such as (1000, 2000).")

    @property
    def round_steps(self) -> int:
        """The fewest steps that end on a whole round and a whole step of every environment."""
        return math.lcm(self.rounds.steps, self.num_envs)

    def rounded(self, steps: int) -> int:
        return -(-steps // self.round_steps) * self.round_steps
