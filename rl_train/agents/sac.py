"""Soft actor-critic (Haarnoja et al., 2018, arXiv:1812.05905)."""

from dataclasses import KW_ONLY

import tensorflow as tf

from rl_train import specs
from rl_train.agents.defaults import HEAD_START, HELD_EXPLORATION, update_every
from rl_train.agents.soft_agent import WARMUP, SoftAgent
from rl_train.components import Target, TwinCritics
from rl_train.components.networks import Network
from rl_train.components.value_scale import WithOutputLayer
from rl_train.configuration.checks import Rate
from rl_train.configuration.registry import configurable
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables


@configurable
class SAC(SoftAgent):
    """Target critics value the next step. They move by `target_rate` after every update.

    The first `random_steps` actions are uniform. `target_entropy` defaults to minus the number of
    action dimensions. With `normalize_values` the rewards' units do not matter: the temperature is
    then a multiple of their root mean square, and the losses are in the critics' own units.
    """

    _: KW_ONLY
    target_rate: Rate = 0.02

    loop_defaults = HELD_EXPLORATION | {
        "train_eval.num_steps": 160_000,
        "train_eval.num_envs": (8, 4, 2, 1),
        "train_eval.normalize_observations": "auto",
        "Rounds.steps": update_every(4),
        "Rounds.warmup_steps": WARMUP,
        "Rounds.overlap": True,
        "Replay.n_step": 2,
    }
    dataset_defaults = HEAD_START | {"SAC.random_steps": 0}

    def __post_init__(self) -> None:
        self._build("SAC")

    def _build_critics(self) -> tuple[TwinCritics, list[Network]]:
        critic = WithOutputLayer(self.critic) if self.normalize_values else self.critic
        online, copy = (TwinCritics(critic, self.observation_spec, self._size) for _ in range(2))
        self._target = Target(online, copy, self.target_rate)
        return online, [*online.critics, *copy.critics]

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        self._target.initialize()

    def _assess(self, now: Nest, then: Nest) -> tuple[tf.Tensor, tf.Tensor, Nest]:
        return self._critics(now), self._target(then), ()

    def _after_steps(self, measured: Nest, step: tf.Tensor) -> None:
        self._target.update(step)

    def learner_variables(self) -> Variables:
        return super().learner_variables() | specs.named("target/critic", self._target.variables)
