"""The settings of a run: what `train_eval.*` binds."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from rl_train.components.devices import Devices
from rl_train.components.schedules import Share, steps_of
from rl_train.configuration.checks import (
    BatchSize,
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    Unset,
    checked,
)
from rl_train.configuration.registry import REQUIRED, configurable
from rl_train.datasets.episode_dataset import EpisodeDataset
from rl_train.errors import UserError
from rl_train.interfaces import Agent, Bandit, Env
from rl_train.loop.warm_start import WarmStart
from rl_train.replay import Replay
from rl_train.storage.run_folder import Row
from rl_train.storage.selection import Direction, excess, sign_of, signed_scores
from rl_train.vector.worker_envs import Workers

# What 'auto' aims at.
_ROWS = 50
_MOST_STEPS_PER_ROW = 20_000
_ROWS_PER_EVALUATION = 5
_ROWS_PER_CHECKPOINT = 10
_MOST_SHARES = 4  # Of the default length, which a game has for each of its agents.
_EPISODES = 20


@configurable
class EarlyStopping:
    """Stops when `metric` reaches `target`, when it has not improved by more than `min_gain` for
    `patience` steps, or when it has never reached `too_weak` by step `too_weak_after`.
    """

    metric: str = "eval_return"
    direction: Direction = "max"
    target: float | None = None
    patience: Count | None = None
    min_gain: NonNegative = 0.0
    too_weak: float | None = None
    too_weak_after: Count | None = None

    def __post_init__(self) -> None:
        if (self.too_weak is None) != (self.too_weak_after is None):
            raise UserError("Set EarlyStopping.too_weak and .too_weak_after together.")

    @property
    def is_on(self) -> bool:
        return (self.target, self.patience, self.too_weak) != (None, None, None)

    def reason(self, rows: list[Row]) -> str | None:
        """Why to stop at the last row, or None. It reads the rows alone, so a restart agrees."""
        if not self.is_on or not rows or rows[-1].get(self.metric) is None:
            return None
        scores = signed_scores(rows, self.metric, self.direction)
        step, latest = scores[-1]
        sign = sign_of(self.direction)
        if self.target is not None and latest >= sign * self.target:
            return f"{self.metric} reached the target of {self.target:g}"
        improved_at, record = scores[0]
        for at, score in scores:
            if score > record + self.min_gain:
                improved_at, record = at, score
        if self.patience and step - improved_at >= self.patience:
            return f"{self.metric} has not improved since step {improved_at:,}"
        is_judged = self.too_weak_after and step >= self.too_weak_after
        best = max(score for _, score in scores)
        if is_judged and self.too_weak is not None and best < sign * self.too_weak:
            return f"{self.metric} had not reached {self.too_weak:g} by step {step:,}"
        return None


@configurable
class Rounds:
    """The ratio of steps to updates: `updates` after every `steps`, once warm-up is over.

    With a `Share` for `steps`, a shorter run makes more updates for each step.
    """

    steps: Count | Share = 1
    updates: Count = 1
    warmup_steps: CountOrZero | Share = 0
    head_start: CountOrZero = 0
    """The updates on `train_eval.dataset` alone, before the first step."""
    imitation_steps: Count | Share = 1
    """Over these the data set's actions cease to hold the policy back."""
    overlap: bool = False
    """Whether a host environment's next action is chosen before the updates that are due. It then
    steps while they are made. The bits are the same on any number of cores.
    """

    def updates_due(self, step: tf.Tensor) -> tf.Tensor:
        """How many updates a run has made when it has taken `step` steps."""
        steps, warmup = steps_of(self.steps), steps_of(self.warmup_steps)
        return tf.maximum(step // steps - warmup // steps, 0) * self.updates

    def whole_steps(self, num_envs: int) -> int:
        """The fewest steps that end on a whole round and a whole step of every environment."""
        if isinstance(self.steps, Share):
            return num_envs  # It may come to any number, which must not stretch the run.
        return math.lcm(self.steps, num_envs)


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


class Intervals(NamedTuple):
    """In steps, and whole rounds. None is never."""

    log: int
    evaluation: int | None
    checkpoint: int | None


@configurable
class Plan:
    GIN_NAME = "train_eval"

    env: Callable[[], Env] | None = None
    agent: Callable[..., Agent] = REQUIRED
    _: KW_ONLY
    dataset: EpisodeDataset | None = None
    offline: bool = False
    """Whether the agent learns from `dataset` alone. A step is then an update, and an environment
    only evaluates.
    """
    num_steps: Count = Unset(100_000)
    """By default, no more than one pass over a table."""
    budget: Count | None = None
    """What a `Share` is a share of. By default, the `num_steps` that the run began with."""
    seed: CountOrZero = 0
    num_envs: BatchSize | tuple[BatchSize, ...] = 1
    """Of several, the first that divides the budget, so that the run ends on its very step."""
    workers: Workers = field(default_factory=Workers)
    call_back: bool = True
    """Whether the compiled loop calls a host environment, where it can. Without that, Python calls
    TensorFlow at each step, which is slower and gives the same bits.
    """
    normalize_observations: bool | Literal["auto"] = False
    action_masks: bool = True
    """Whether to use those that a Gymnasium environment gives by a method or in `info`."""
    exploration_hold: Count | tuple[Count, ...] = 1
    """An environment's exploration draws the same random numbers for this many steps running.
    Several counts are dealt out among the environments, which pass them on from time to time.
    """
    hold_until: Count | Share | None = None
    """The step from which exploration is no longer held."""
    limits: dict[str, float] | None = None
    """For keys of `info`: the most that the mean of an episode's sum may be."""
    rounds: Rounds = field(default_factory=Rounds)
    replay: Replay = field(default_factory=Replay)
    devices: Devices = field(default_factory=Devices)
    log_every: Count | Literal["auto"] = "auto"
    eval_every: Count | Literal["auto"] | None = "auto"
    eval_episodes: Literal[0, "auto"] | BatchSize = "auto"
    """'auto' is 20, or on a host environment as many of those as the run can afford."""
    eval_env: Callable[[], Env] | None = None
    baseline: Callable[..., Any] | str | Path | None = None
    """The policy to beat: a function of one observation, a loaded policy or a run's folder."""
    evaluation: Evaluation = field(default_factory=Evaluation)
    checkpoint_every: Count | Literal["auto"] | None = "auto"
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    early_stopping: EarlyStopping = field(default_factory=EarlyStopping)
    weight_averaging: Fraction | None = None
    """The decay, for each update, of the average that evaluation and export use."""
    warm_start: WarmStart = field(default_factory=WarmStart)
    stages: tuple[Stage, ...] = ()
    profile_steps: tuple[CountOrZero, ...] = ()
    """(first, last): writes a TensorBoard profile of the steps between."""

    def check_sources(self) -> None:
        """Once the agent's defaults are known."""
        if self.offline and not self.dataset:
            raise UserError(
                "This agent learns from recorded episodes. Give them as train_eval.dataset, an "
                "EpisodeDataset."
            )
        if not (self.env or self.offline):
            more = " To learn from the data set alone, use IQL or BC." * bool(self.dataset)
            raise UserError(
                "train_eval.env is not set. Bind it in the gin file, or add "
                f'--gin_bindings="train_eval.env = ...".{more}'
            )
        if self.limits and (self.dataset or self.devices.hosts > 1):
            other = "train_eval.dataset, which holds no costs" if self.dataset else "Devices.hosts"
            raise UserError(f"train_eval.limits cannot be used with {other}.")
        if self.eval_env and not self.env:
            raise UserError("Give train_eval.eval_env as train_eval.env, which only evaluates.")

    def reason_to_stop(self, rows: list[Row]) -> str | None:
        """With limits, only the evaluations that keep them count."""
        if self.limits and rows:
            if excess(rows[-1], self.limits) > 0:
                return None
            rows = [row for row in rows if excess(row, self.limits) <= 0]
        return self.early_stopping.reason(rows)

    def __post_init__(self) -> None:
        if self.limits:
            self.limits = {
                checked("A key of train_eval.limits", key, str): checked(
                    f"train_eval.limits[{key!r}]", limit, float
                )
                for key, limit in sorted(self.limits.items(), key=str)
            }
        for name in ("num_envs", "exploration_hold"):
            if getattr(self, name) == ():
                raise UserError(f"train_eval.{name} needs at least one count, such as 1.")
        if self.profile_steps and (
            len(self.profile_steps) != 2 or self.profile_steps[0] >= self.profile_steps[1]
        ):
            raise UserError("train_eval.profile_steps must be (first, last), such as (1000, 2000).")

    def fit_to(self, env: Env) -> None:
        """A run steps one batch, or whole games. Unless its length is given, it is longer for
        several agents, and ends before a table's rows repeat.
        """
        if simulator := env.row_simulator:
            copies = -(-self.env_count // simulator.size) if simulator.are_agents else 1
            self.num_envs = copies * simulator.size
            if simulator.are_agents and isinstance(self.num_steps, Unset):
                self.num_steps = self.num_steps * min(simulator.size, _MOST_SHARES)
        rows = env.rows_before_repeat if isinstance(env, Bandit) else None
        # A run that began with the full default goes on to it.
        if rows and isinstance(self.num_steps, Unset) and self.budget != self.num_steps:
            # An evaluation plays the rows that come next, so the last one needs some too.
            kept = 0 if self.eval_env else min(self.episode_count, rows // 2)
            self.num_steps = min(int(self.num_steps), rows - kept)
            self.num_steps = max(1, self.num_steps - self.num_steps % self.round_steps)

    @property
    def env_count(self) -> int:
        counts = self.num_envs if isinstance(self.num_envs, tuple) else (self.num_envs,)
        return next((count for count in counts if not self.budget_steps % count), counts[0])

    @property
    def episode_count(self) -> int:
        """The most that an evaluation plays."""
        return _EPISODES if self.eval_episodes == "auto" else self.eval_episodes

    @property
    def round_steps(self) -> int:
        return self.rounds.whole_steps(self.env_count)

    @property
    def budget_steps(self) -> int:
        return self.budget or self.num_steps

    @property
    def intervals(self) -> Intervals:
        """They change nothing that is learned, so 'auto' follows `num_steps` as it is now."""
        row = self.rounded(min(max(1, self.num_steps // _ROWS), _MOST_STEPS_PER_ROW))
        log = row if self.log_every == "auto" else self.rounded(self.log_every)

        def steps(every: int | Literal["auto"] | None, rows: int) -> int | None:
            return rows * row if every == "auto" else every and self.rounded(every)

        return Intervals(
            log,
            steps(self.eval_every, _ROWS_PER_EVALUATION),
            steps(self.checkpoint_every, _ROWS_PER_CHECKPOINT),
        )

    def rounded(self, steps: int) -> int:
        return -(-steps // self.round_steps) * self.round_steps
