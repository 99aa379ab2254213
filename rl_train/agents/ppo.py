"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347).

The value network predicts returns in standard deviations, and advantages are standardised, so the
rewards' units do not matter. A rollout has axes [environments, T].
"""

from dataclasses import KW_ONLY, field, replace

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions
from rl_train.agents.defaults import HELD_EXPLORATION, falling_adam
from rl_train.components import Optimizer, value_at
from rl_train.components.distributions import head_for
from rl_train.components.networks import CNN, MLP, Architecture, KerasNetwork, Network
from rl_train.components.networks.recurrent import History, RecurrentNetwork
from rl_train.components.normalization import (
    NORMALIZER,
    Moments,
    Normalizer,
    is_picture,
    is_quantity,
)
from rl_train.components.optimizers import Gradients, UpdateRule
from rl_train.components.penalties import PENALTIES, PenaltyCap
from rl_train.components.schedules import Linear, Share
from rl_train.configuration.checks import BatchSize, Count, Fraction, NonNegative, Positive
from rl_train.configuration.registry import Default, configurable
from rl_train.interfaces import Batch, Decision, NeuralAgent, Update
from rl_train.keys import Keys
from rl_train.samplers import Rollout
from rl_train.specs import Nest, Variables

_SWAMPED = 100.0
"""How many times the size of a rollout's returns the deviation of all returns so far may be."""


def advantages(
    rollout: Batch, values: tf.Tensor, next_values: tf.Tensor, gae_lambda: float
) -> tf.Tensor:
    """Generalised advantage estimation (equations 11 and 12), on [environments, T].

    At a time limit the last step bootstraps from its own next observation. At a true end its
    discount is 0. Neither lets a later episode's errors through.
    """
    errors = tf.cast(rollout.reward, tf.float32) + rollout.discount * next_values - values
    decays = tf.where(rollout.ended, 0.0, rollout.discount * gae_lambda)
    summed = tf.scan(
        lambda later, now: now[0] + now[1] * later,
        (tf.transpose(errors), tf.transpose(decays)),
        tf.zeros_like(errors[:, 0]),
        reverse=True,
    )
    return tf.transpose(summed)


def clipped_objective(ratio: tf.Tensor, advantage: tf.Tensor, clip: float) -> tf.Tensor:
    """Equation 7, for each row."""
    return tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)


@configurable
class PPO(NeuralAgent):
    """After `rollout_length` steps of every environment, it makes `epochs` passes over them, each
    in `minibatches` updates.

    The policy and the value each have a `network`. A GRU serves both, and learns from pieces of
    `sequence_length` steps. `initial_std` is for continuous actions, whose bounds lie at ±1.
    """

    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    network: Architecture = field(default_factory=Default(MLP, activation="tanh"))
    optimizer: UpdateRule = field(
        default_factory=falling_adam(1.5e-3, 3e-5, clip_norm=0.5, epsilon=1e-5)
    )
    learning_rate: Positive | Linear | None = None
    """In place of the optimiser's."""
    rollout_length: BatchSize = 64
    epochs: Count = 6
    minibatches: Count = 8
    sequence_length: BatchSize = 16
    discount: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    clip: Positive = 0.2
    entropy_weight: NonNegative | Linear = field(
        default_factory=Default(
            Linear, "entropy", start=0.02, end=0.0, steps=Default(Share, "entropy", fraction=0.65)
        )
    )
    value_weight: NonNegative = 0.5
    initial_std: Positive = 0.7
    normalize_observations: bool = True

    loop_defaults = HELD_EXPLORATION | {
        "train_eval.num_steps": 512_000,
        "train_eval.num_envs": 32,
        # Held noise finds distant rewards, but biases the policy gradient, so it stops early.
        "train_eval.hold_until": Default(Share, "hold", fraction=0.3),
    }
    # Its own statistics would start afresh with the first rollout.
    dataset_defaults = {  # noqa: RUF012
        "Rounds.head_start": 1_500,
        "train_eval.normalize_observations": "auto",
        "PPO.normalize_observations": False,
        "PPO.initial_std": 0.3,
        "entropy/Linear.start": 0.005,
    }
    statistic_names = (
        "policy_loss",
        "value_loss",
        "entropy",
        "approx_kl",
        "clip_fraction",
        "explained_variance",
    )

    def __post_init__(self) -> None:
        self._head = head_for(Actions.of(self.action_spec), self.initial_std)
        self._normalizer = Normalizer(self.observation_spec, self._is_normalized)
        self._returns, self._penalties = Moments(()), PenaltyCap()
        spec, width = self._normalizer.spec, self._head.num_outputs
        self._networks = {"policy": self.network.build(spec, width + self._has_memory)}
        if self._has_memory:
            self.state_spec = self._recurrent.state_spec
        else:
            self._networks["value"] = self.network.build(spec, 1)
        pieces = self.sequence_length if self._has_memory else None
        self.sampler = Rollout(self.rollout_length, self.epochs, self.minibatches, pieces)
        weights = {name: network.variables for name, network in self._networks.items()}
        self._parameters = specs.named("", weights | {"head": self._head.variables})
        self._optimizer = Optimizer(self.optimizer, self._parameters, self.learning_rate)

    def initialize(self, keys: Keys) -> None:
        for name, network in self._networks.items():
            network.initialize(keys.fold(name))
            _start_near_uniform(network, 0 if name == "value" else self._head.num_outputs)
        for part in (self._head, self._normalizer, self._returns, self._penalties, self._optimizer):
            part.initialize()

    def act(
        self,
        observation: Nest,
        keys: Keys,
        step: tf.Tensor,
        *,
        explore: bool = False,
        mask: tf.Tensor | None = None,
        state: Nest = (),
    ) -> Decision:
        outputs, next_state = self._policy(self._normalizer(observation), state)
        if not explore:
            return Decision(self._head.action(self._head.mode(outputs, mask)), state=next_state)
        choice = self._head.sample(outputs, mask, keys)
        log_probability = self._head.log_probability(outputs, mask, choice)
        extras = {"choice": choice, "log_probability": log_probability, "state": state}
        extras |= {} if mask is None else {"mask": mask}
        return Decision(self._head.action(choice), extras=extras, state=next_state)

    def prepare(self, rollout: Batch, step: tf.Tensor) -> Nest:
        now, later, state = specs.merge_axes(
            (rollout.observation, rollout.next_observation, rollout.extras["state"])
        )
        rewards, extras = specs.merge_axes((rollout.reward, rollout.extras))
        self._penalties.add(rewards, lambda: self._is_typical(now, state, extras))
        rollout = replace(rollout, reward=self._penalties(rollout.reward))
        # The statistics stand still while a rollout is played and while it is learned from.
        self._normalizer.add(now)
        self._normalizer.renew()
        self._forget_avoided_penalties(rollout)
        values, state = self._value(self._normalizer(now), state)
        next_values, _ = self._value(self._normalizer(later), state)
        values, next_values = (
            tf.reshape(self._returns.restore(each), rollout.reward.shape)
            for each in (values, next_values)
        )
        advantage = advantages(rollout, values, next_values, self.gae_lambda)
        returns = advantage + values
        self._returns.add(tf.reshape(returns, [-1]))
        self._returns.renew()
        spread, total = tf.math.reduce_std(advantage), tf.math.reduce_std(returns)
        explained = tf.where(total > 0, 1 - tf.square(tf.math.divide_no_nan(spread, total)), 0.0)
        each = tf.ones_like(advantage)
        return rollout.extras | {
            "advantage": tf.math.divide_no_nan(advantage - tf.reduce_mean(advantage), spread),
            "return": self._returns.normalize(returns),
            "explained_variance": explained * each,
            "entropy_weight": value_at(self.entropy_weight, step) * each,
        }

    def gradients(self, batch: Batch, keys: Keys) -> tuple[Gradients, Update]:
        inputs, rows = self._normalizer(batch.observation), batch.extras
        if batch.imitation is not None:
            return self._cloning_gradients(inputs, batch.action)
        if self._has_memory:
            inputs, rows = History(inputs, rows["state"][:, 0], batch.ended), specs.merge_axes(rows)

        def mean(each: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(tf.reshape(batch.weight, [-1]) * each)

        with tf.GradientTape() as tape:
            outputs, values = self._outputs(inputs)
            mask = rows.get("mask")
            log_probability = self._head.log_probability(outputs, mask, rows["choice"])
            # The bound keeps the ratio finite, and lies far outside any clip range.
            log_ratio = tf.minimum(log_probability - rows["log_probability"], 20.0)
            ratio, errors = tf.exp(log_ratio), rows["return"] - values
            policy_loss = -mean(clipped_objective(ratio, rows["advantage"], self.clip))
            value_loss = mean(tf.square(errors))
            entropy = mean(self._head.entropy(outputs, mask))
            loss = (
                policy_loss + self.value_weight * value_loss - rows["entropy_weight"][0] * entropy
            )
        statistics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": mean(ratio - 1 - log_ratio),
            "clip_fraction": mean(tf.cast(tf.abs(ratio - 1) > self.clip, tf.float32)),
            "explained_variance": rows["explained_variance"][0],
        }
        update = Update(tf.reshape(errors, batch.reward.shape), statistics)
        return tape.gradient(loss, self._parameters), update

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        self._optimizer.apply(gradients, step)
        self._penalties.count_update()

    def policy_variables(self) -> Variables:
        state = {
            "policy": self._networks["policy"].variables,
            "head": self._head.variables,
            f"{NORMALIZER}/own": self._normalizer.transforms,
        }
        return specs.named("", state)

    def learner_variables(self) -> Variables:
        state = {
            "value": {} if self._has_memory else self._networks["value"].variables,
            "returns": self._returns.running | self._returns.transform,
            f"{NORMALIZER}/own": self._normalizer.running,
            PENALTIES: self._penalties.variables,
            "optimizer/ppo": self._optimizer.variables,
        }
        return specs.named("", state)

    def _cloning_gradients(self, inputs: Nest, action: tf.Tensor) -> tuple[Gradients, Update]:
        with tf.GradientTape() as tape:
            losses = self._head.cloning_loss(self._networks["policy"](inputs), action)
            loss = tf.reduce_mean(losses)
        gradients = tape.gradient(loss, self._parameters, unconnected_gradients="zero")
        return gradients, Update(losses, dict.fromkeys(self.statistic_names, loss))

    def _is_typical(self, observation: Nest, state: Nest, extras: Nest) -> tf.Tensor:
        """Whether each choice was at least as likely as the policy's average one."""
        outputs, _ = self._policy(self._normalizer(observation), state)
        return extras["log_probability"] >= -self._head.entropy(outputs, extras.get("mask")) - 1e-5

    def _forget_avoided_penalties(self, rollout: Batch) -> None:
        """On the scale of a huge penalty, the value's errors drown all other rewards. So once
        episodes end without one, the returns' statistics start again from what is earned now.
        """
        zeros = tf.zeros_like(rollout.discount)
        earned = tf.cast(advantages(rollout, zeros, zeros, 1.0), tf.float64)
        mean, square = tf.reduce_mean(earned), tf.reduce_mean(earned**2)
        is_swamped = (square > 0) & (self._returns.variance() > _SWAMPED**2 * square)
        was_penalty = self._returns.running["mean"] < mean
        is_due = self._penalties.is_on() & is_swamped & was_penalty & tf.reduce_any(rollout.ended)
        tf.cond(is_due, lambda: self._returns.restart(mean, square), lambda: None)

    def _is_normalized(self, leaf: tf.TensorSpec) -> bool:
        convolves = isinstance(getattr(self.network, "encoder", self.network), CNN | KerasNetwork)
        applies = is_quantity(leaf) and not (convolves and is_picture(leaf))
        return self.normalize_observations and applies

    @property
    def _has_memory(self) -> bool:
        return self.network.is_recurrent

    @property
    def _recurrent(self) -> RecurrentNetwork:
        network = self._networks["policy"]
        assert isinstance(network, RecurrentNetwork)
        return network

    def _outputs(self, inputs: Nest) -> tuple[tf.Tensor, tf.Tensor]:
        """The policy's outputs, and the value in standard deviations of the returns."""
        outputs = self._networks["policy"](inputs)
        if self._has_memory:
            return outputs[:, :-1], outputs[:, -1]
        return outputs, self._networks["value"](inputs)[:, 0]

    def _policy(self, inputs: Nest, state: Nest) -> tuple[tf.Tensor, Nest]:
        if not self._has_memory:
            return self._networks["policy"](inputs), ()
        outputs, state = self._recurrent.step(inputs, state)
        return outputs[:, :-1], state

    def _value(self, inputs: Nest, state: Nest) -> tuple[tf.Tensor, Nest]:
        if not self._has_memory:
            return self._networks["value"](inputs)[:, 0], ()
        outputs, state = self._recurrent.step(inputs, state)
        return outputs[:, -1], state


def _start_near_uniform(network: Network, policy_outputs: int) -> None:
    """Hidden layers that keep their inputs' scale, a policy with no preference, and values of 0."""
    for name, variable in network.variables.items():
        if name.startswith("output/"):
            variable.assign(
                variable * np.float32(0.03 * (np.arange(variable.shape[-1]) < policy_outputs))
            )
        elif name.endswith("/bias"):
            variable.assign(tf.zeros_like(variable))
        elif name.endswith("/kernel") and not name.startswith("cell/"):
            variable.assign(2 * variable)
