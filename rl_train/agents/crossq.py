"""CrossQ (Bhatt et al., 2024, arXiv:1902.05605): a soft actor-critic with no target network.

The critics are batch-normalised, and see this step's rows and the next step's as one batch. The
gradient must flow through the moments of both halves: without the next step's, values diverge.
"""

from dataclasses import KW_ONLY, field
from typing import cast

import tensorflow as tf

from rl_train import specs
from rl_train.agents.defaults import HEAD_START, HELD_EXPLORATION, falling_adam
from rl_train.agents.soft_agent import SoftAgent
from rl_train.components import TwinCritics
from rl_train.components.networks import MLP, Architecture, Network
from rl_train.components.networks.batch_norm import BatchNormalized, BatchNormNetwork
from rl_train.components.optimizers import UpdateRule
from rl_train.components.schedules import Share
from rl_train.configuration.checks import CountOrZero, Positive
from rl_train.configuration.registry import Default, configurable
from rl_train.interfaces import Transition
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables

_WARMUP = Default(Share, "warmup", fraction=0.05, at_most=2_000)
_ACTOR_STRIDE = 3
_OBSERVATION_GAIN = 2 / 3  # So that a few actions are not lost among many inputs.


def symlog(values: tf.Tensor) -> tf.Tensor:
    """sign(x) log(1 + |x|) (Hafner et al., 2023). It keeps a rare spike from ruling a layer."""
    return tf.sign(values) * tf.math.log(1 + tf.abs(values))


@configurable
class CrossQ(SoftAgent):
    """The most return for each step of a continuous task, where steps are dearer than updates.

    Its settings mean what SAC's do, but `target_entropy` defaults to minus half the number of
    action dimensions. Each hidden layer of `critic` is batch-normalised.
    """

    _: KW_ONLY
    actor: Architecture = field(
        default_factory=Default(MLP, "actor", layers=(128, 128), layer_norm=True)
    )
    critic: Architecture = field(default_factory=Default(MLP, "critic", layers=(256, 256)))
    # With no target network to damp them, values swing under Adam's usual momentum.
    optimizer: UpdateRule = field(
        default_factory=falling_adam(1e-3, 5e-5, clip_norm=10.0, beta_1=0.5)
    )
    # A policy that narrows at once leads the critics to actions that they know nothing of.
    initial_temperature: Positive = 0.2
    random_steps: CountOrZero | Share = field(default_factory=_WARMUP)

    _entropy_each = -0.5
    loop_defaults = HELD_EXPLORATION | {
        "train_eval.num_steps": 100_000,
        "train_eval.num_envs": 1,
        "train_eval.normalize_observations": "auto",
        "train_eval.hold_until": Default(Share, "hold", fraction=0.15, at_most=6_000),
        # An update a step from 100,000 steps on, and up to four in a shorter run.
        "Rounds.steps": Default(Share, "round", fraction=4e-5, at_most=4),
        "Rounds.updates": 4,
        "Rounds.warmup_steps": _WARMUP,
        "Rounds.overlap": True,
        "Replay.n_step": 2,
    }
    dataset_defaults = HEAD_START | {"CrossQ.random_steps": 0}

    def __post_init__(self) -> None:
        self._build("CrossQ")
        self._reward_range = specs.zero_variable([2])  # It includes the 0 that follows an end.

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        specs.clear(self._reward_range)

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        super().observe(transition, step)
        seen = tf.concat([self._reward_range, tf.cast(transition.reward, tf.float32)], axis=0)
        self._reward_range.assign([tf.reduce_min(seen), tf.reduce_max(seen)])

    def _possible(self, values: tf.Tensor) -> tf.Tensor:
        """No more than the best reward for ever, or an early error could feed on itself."""
        if self.discount == 1:
            return values
        return tf.clip_by_value(values, *tf.unstack(self._reward_range / (1 - self.discount)))

    def _build_critics(self) -> tuple[TwinCritics, list[Network]]:
        critics = TwinCritics(BatchNormalized(self.critic), self.observation_spec, self._size)
        self._twins = cast(list[BatchNormNetwork], critics.critics)
        return critics, critics.critics

    def _seen(self, observation: Nest) -> Nest:
        return tf.nest.map_structure(
            lambda leaf: _OBSERVATION_GAIN * symlog(leaf) if leaf.dtype.is_floating else leaf,
            observation,
        )

    def _actor_rows(self, rows: tf.Tensor) -> tf.Tensor:
        """A third of every batch costs what the paper's every third batch does, with no branch."""
        return rows[::_ACTOR_STRIDE]

    def _assess(self, now: Nest, then: Nest) -> tuple[tf.Tensor, tf.Tensor, Nest]:
        both = tf.nest.map_structure(lambda *halves: tf.concat(halves, axis=0), now, then)
        outputs, moments = zip(*(twin.on_batch(both) for twin in self._twins), strict=True)
        first, second = tf.split(tf.stack(outputs)[:, :, 0], 2, axis=1)
        return first, second, moments

    def _after_steps(self, measured: Nest, step: tf.Tensor) -> None:
        for twin, moments in zip(self._twins, measured, strict=True):
            twin.after_step(moments)

    def learner_variables(self) -> Variables:
        moments = [twin.moments for twin in self._twins]
        state = {"critic/moments": moments, "reward_range": self._reward_range}
        return super().learner_variables() | specs.named("", state)
