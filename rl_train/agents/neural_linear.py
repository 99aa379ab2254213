"""Thompson sampling on a learned last layer (Riquelme, Tucker and Snoek, 2018).

A network learns to predict rewards. Its last hidden layer gives the features of a Bayesian linear
regression for each arm, and that regression chooses the arms. Features must stand still for the
regression's sums to hold, so they come from a frozen copy of the network. Each time the copy is
renewed, the regression is fitted again on recent rows. If inputs are normalised, their statistics
are renewed at the same moments. With `arm_features`, all arms share one regression.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import tensorflow as tf

from rl_train import specs
from rl_train.agents.regression import thompson
from rl_train.agents.reward_network import RewardNetworkAgent
from rl_train.agents.ridge import Ridge, with_intercept
from rl_train.components import exploration
from rl_train.components.networks import MLP, Network
from rl_train.components.wrappers import Refitting
from rl_train.configuration.checks import BatchSize, Count, NonNegative, Positive
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError
from rl_train.interfaces import Decision, Transition
from rl_train.keys import Keys
from rl_train.runtime import memory
from rl_train.specs import Nest, Variables

_FEATURES = 64


class _Topped(Network):
    """A linear layer on a network whose own hidden layers cannot be read."""

    def __init__(self, inner: Network, num_outputs: int) -> None:
        self.features = inner
        self._top = MLP(()).build(tf.TensorSpec([_FEATURES]), num_outputs)
        self.variables = specs.named("inner", inner.variables) | self._top.variables

    def initialize(self, keys: Keys) -> None:
        self.features.initialize(keys.fold("inner"))
        self._top.initialize(keys)

    def __call__(self, inputs: Nest) -> tf.Tensor:
        return self._top(self.features(inputs))


@configurable
class NeuralLinear(RewardNetworkAgent, Refitting):
    """`alpha` is the reward noise that the posterior assumes, as in LinTS. Every `refit_every`
    steps the features are renewed and the regression is fitted on the last `window` steps.
    The features are an MLP's last hidden layer, or 64 outputs of any other network.
    """

    _: KW_ONLY
    alpha: NonNegative = 1.0
    prior_weight: Positive = 1.0
    refit_every: Count = 100
    window: BatchSize = 2_000

    def __post_init__(self) -> None:
        super().__post_init__()
        layers = self.network.layers if isinstance(self.network, MLP) else (_FEATURES,)
        if not layers:
            raise UserError("NeuralLinear needs an MLP with at least one hidden layer.")
        width = layers[-1] + 1
        row_size = (
            specs.flat_size(self.observation_spec) + sum(layers) + self._arms.num_outputs * width
        )
        memory.require(16 * self.window * row_size, f"NeuralLinear.window = {self.window:,}")
        self._frozen = self._new_network()
        self._ridge = Ridge(self._arms.num_outputs, width, self.prior_weight)
        self._row_spec = {
            "observation": self.observation_spec,
            "arm": tf.TensorSpec((), tf.int32),
            "reward": tf.TensorSpec((), tf.float64),
        }
        self._recent = specs.zero_variables(specs.batched(self._row_spec, self.window))
        self._normalize: Callable[[Nest], Nest] = lambda observation: observation
        self._renew_normalization: Callable[[], None] | None = None

    def _new_network(self) -> Any:
        if isinstance(self.network, MLP):
            return super()._new_network()
        return _Topped(self.network.build(self._arms.input_spec, _FEATURES), self._arms.num_outputs)

    def normalize_with(self, normalize: Callable[[Nest], Nest], renew: Callable[[], None]) -> None:
        self._normalize, self._renew_normalization = normalize, renew

    def expect_raw(self, spec: Nest) -> None:
        def kept(raw: tf.TensorSpec, seen: tf.TensorSpec) -> tf.TensorSpec:
            is_finer = raw.dtype != seen.dtype and specs.exceeds_float32(raw.dtype)
            return tf.TensorSpec(raw.shape, tf.float64) if is_finer else seen

        rows = tf.nest.map_structure(kept, spec, self.observation_spec)
        self._row_spec["observation"] = rows
        self._recent["observation"] = specs.zero_variables(specs.batched(rows, self.window))

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        specs.assign(self._frozen.variables, self._network.variables)
        self._ridge.initialize()
        specs.clear(self._recent)
        specs.assign(self._recent["arm"], tf.fill([self.window], -1))

    def act(
        self,
        observation: Nest,
        keys: Keys,
        step: tf.Tensor,
        *,
        explore: bool = False,
        mask: tf.Tensor | None = None,
    ) -> Decision:
        features = self._features(self._arms.each(observation))
        means = self._arms.by_arm(self._ridge.means(features))
        if not explore:
            return exploration.greedy(means, mask)
        widths = self._arms.by_arm(self._ridge.widths(features))
        return thompson(means, self.alpha * widths, keys, mask)

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor:
        features = self._features(self._arms.each(observation), dtype or tf.float64)
        return self._arms.by_arm(self._ridge.means(features))

    def after_warm_start(self) -> None:
        # A regression on narrower features does not carry over, but the rows behind it do.
        if not self._ridge.variables["gram"].numpy().any():
            self._refit()
        self._ridge.solve()

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        size = transition.reward.shape[0]
        if size > self.window:
            raise UserError("NeuralLinear.window must be at least train_eval.num_envs.")
        observation, arm, reward = transition[:3]
        rows = (step + tf.range(size, dtype=tf.int64)) % self.window
        specs.scatter(
            self._recent, rows, {"observation": observation, "arm": arm, "reward": reward}
        )
        if self._renew_normalization:  # Until the first refit there is no scale to hold to.
            tf.cond(step < self.refit_every, self._renew_normalization, lambda: None)
        inputs, output = self._arms.played(self._normalize(observation), arm)
        self._ridge.add(self._features(inputs), output, reward)
        is_due = (step + size) // self.refit_every > step // self.refit_every
        tf.cond(is_due, self._refit, lambda: None)

    def policy_variables(self) -> Variables:
        return specs.named("", {"features": self._frozen.variables, "ridge": self._ridge.variables})

    def learner_variables(self) -> Variables:
        network = specs.named("reward", self._network.variables)
        recent = dict(self._recent)
        if self._renew_normalization:
            recent["raw_observation"] = recent.pop("observation")
        return super().learner_variables() | network | specs.named("recent", recent)

    def _refit(self) -> None:
        specs.assign(self._frozen.variables, self._network.variables)
        if self._renew_normalization:
            self._renew_normalization()
        recent = specs.cast_like(self._row_spec, self._recent)
        inputs, output = self._arms.played(self._normalize(recent["observation"]), recent["arm"])
        self._ridge.refit(self._features(inputs), output, recent["reward"])

    def _features(self, inputs: Nest, dtype: tf.DType = tf.float64) -> tf.Tensor:
        return with_intercept(tf.cast(self._frozen.features(inputs), dtype))
