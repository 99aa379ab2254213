"""What SAC and CrossQ share: a soft actor-critic with a learned temperature (Haarnoja et al., 2018,
arXiv:1812.05905). They differ in how the critics value the next step.

Inside the agent, actions lie in [-1, 1]: they are scaled to the bounds on the way out and back on
the way in. So the entropy target and the critics do not depend on the actions' units. A part
whose bounds are equal is no choice, so the networks and the entropy leave it out.
"""

import dataclasses
import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field

import tensorflow as tf

from rl_train import specs
from rl_train.agents.defaults import falling_adam
from rl_train.components import ContinuousActions, SquashedGaussian, TwinCritics
from rl_train.components.networks import MLP, Architecture, Network
from rl_train.components.optimizers import Gradients, Optimizer, UpdateRule
from rl_train.components.penalties import PENALTIES, CapsPenalties, Penalties, PenaltyCap
from rl_train.components.schedules import Linear, Share, steps_of
from rl_train.components.value_scale import PopArt, ValueScale
from rl_train.configuration.checks import BatchSize, CountOrZero, Fraction, Positive
from rl_train.configuration.registry import Default
from rl_train.errors import UserError
from rl_train.interfaces import Batch, Decision, NeuralAgent, Update
from rl_train.keys import Keys
from rl_train.runtime.xla import materialized
from rl_train.specs import Nest, Variables

WARMUP = Default(Share, "warmup", fraction=0.05, at_most=10_000)
_IMITATION = 8.0


def soft_value(q_values: tf.Tensor, log_density: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """min_i Q_i(s, a) - α log π(a|s) (equation 3), from [2, B] and [B]."""
    return tf.minimum(q_values[0], q_values[1]) - temperature * log_density


@dataclass(eq=False)
class SoftAgent(NeuralAgent, CapsPenalties):
    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    actor: Architecture = field(default_factory=Default(MLP, layer_norm=True))
    critic: Architecture = field(default_factory=Default(MLP, layer_norm=True))
    optimizer: UpdateRule = field(default_factory=falling_adam(2e-3, 1e-4, clip_norm=10.0))
    learning_rate: Positive | Linear | None = None
    """In place of the optimiser's."""
    batch_size: BatchSize = 128
    discount: Fraction = 0.99
    initial_temperature: Positive = 0.1
    target_entropy: float | None = None
    random_steps: CountOrZero | Share = field(default_factory=WARMUP)
    normalize_values: bool = True

    _entropy_each = -1.0
    statistic_names = (
        "critic_loss",
        "actor_loss",
        "temperature_loss",
        "temperature",
        "entropy",
        "q_value",
    )

    def _build(self, name: str) -> None:
        self._actions = ContinuousActions.of(self.action_spec, name)
        self._size = len(self._actions.free)
        if not self._size or (self._actions.low > self._actions.high).any():
            raise UserError(f"{name} needs an action whose lower bound is below its upper bound.")
        self._actor = self.actor.build(self.observation_spec, 2 * self._size)
        self._critics, networks = self._build_critics()
        self._scale = PopArt(networks) if self.normalize_values else ValueScale()
        self.penalties = PenaltyCap() if self.normalize_values else Penalties()
        self._log_temperature = tf.Variable(0.0)
        self._parameters = {
            "actor": self._actor.variables,
            "critic": self._critics.variables,
            "temperature": {"log": self._log_temperature},
        }
        self._optimizers = {
            name: Optimizer(self.optimizer, variables, self.learning_rate)
            for name, variables in self._parameters.items()
        }

    @abstractmethod
    def _build_critics(self) -> tuple[TwinCritics, list[Network]]:
        """And every network whose outputs stand for values."""

    @abstractmethod
    def _assess(self, now: Nest, then: Nest) -> tuple[tf.Tensor, tf.Tensor, Nest]:
        """The critics' [2, B] outputs for this step's and the next step's `(observation, action)`,
        and any means over the batch that `_after_steps` needs.
        """

    @abstractmethod
    def _after_steps(self, measured: Nest, step: tf.Tensor) -> None:
        """Once the optimisers have stepped."""

    def _actor_rows(self, rows: tf.Tensor) -> tf.Tensor:
        """Those of a batch that the actor and the temperature learn from."""
        return rows

    def _possible(self, values: tf.Tensor) -> tf.Tensor:
        """The next step's values, as the targets take them."""
        return values

    def _seen(self, observation: Nest) -> Nest:
        """What the networks get."""
        return observation

    def initialize(self, keys: Keys) -> None:
        self._actor.initialize(keys.fold("actor"))
        self._critics.initialize(keys)
        self._scale.initialize()
        self.penalties.initialize()
        self._log_temperature.assign(math.log(self.initial_temperature))
        for optimizer in self._optimizers.values():
            optimizer.initialize()

    def after_warm_start(self) -> None:
        self._scale.after_warm_start()

    def act(
        self,
        observation: Nest,
        keys: Keys,
        step: tf.Tensor,
        *,
        explore: bool = False,
        mask: tf.Tensor | None = None,
    ) -> Decision:
        policy = self._policy(self._seen(observation))
        if not explore:
            return Decision(self._action(policy.mode()))
        sampled, _ = policy.sample(keys.fold("policy").normal([self._size]))
        random = self._actions.uniform(keys.fold("random"))
        return Decision(tf.where(step < steps_of(self.random_steps), random, self._action(sampled)))

    def gradients(self, batch: Batch, keys: Keys) -> tuple[dict[str, Gradients], Update]:
        noise = tf.unstack(materialized(keys.normal([2, self._size])), axis=1)
        temperature = tf.exp(self._log_temperature) * self._scale.reward_size()
        seen, next_seen = self._seen(batch.observation), self._seen(batch.next_observation)
        taken, reward = self._unit(batch.action), self.penalties(batch.reward)
        next_action, next_log_density = self._policy(next_seen).sample(noise[0])
        with tf.GradientTape(persistent=True) as tape:
            outputs, next_outputs, measured = self._assess((seen, taken), (next_seen, next_action))
            values, next_values = map(self._scale.values, (outputs, next_outputs))
            future = self._possible(soft_value(next_values, next_log_density, temperature))
            target = tf.cast(reward, tf.float32) + batch.discount * tf.stop_gradient(future)
            errors = self._scale.in_outputs(target - values)
            squares = 0.5 * tf.reduce_sum(tf.square(errors), axis=0)
            rows = dataclasses.replace(batch, observation=seen, action=taken).map(self._actor_rows)
            losses, entropy = self._actor_losses(rows, self._actor_rows(noise[1]), temperature)
            losses["critic"] = tf.reduce_mean(batch.weight * squares)
        gradients = {name: tape.gradient(losses[name], self._parameters[name]) for name in losses}
        gradients |= {"values": self._scale.measure(target, reward), "measured": measured}
        statistics = {f"{name}_loss": loss for name, loss in losses.items()}
        statistics |= {"temperature": temperature, "entropy": entropy}
        statistics["q_value"] = tf.reduce_mean(values)
        return gradients, Update(tf.reduce_mean(tf.abs(errors), axis=0), statistics)

    def _actor_losses(
        self, batch: Batch, noise: tf.Tensor, temperature: tf.Tensor
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Equations 7 and 18, and the policy's entropy. The rows are as the networks take them."""
        target_entropy = self._entropy_each * self._size
        if self.target_entropy is not None:
            target_entropy = self.target_entropy
        action, log_density = (policy := self._policy(batch.observation)).sample(noise)
        q_values = self._critics((batch.observation, action))
        rows = {
            "actor": -soft_value(q_values, log_density, self._scale.in_outputs(temperature)),
            "temperature": -self._log_temperature * (log_density + target_entropy),
        }
        if batch.imitation is not None:
            # Q's slope makes its weight free of units, as in TD3+BC (Fujimoto and Gu, 2021).
            rise = tf.abs(q_values[0] - self._critics((batch.observation, batch.action))[0])
            slope = tf.reduce_mean(rise) / (tf.reduce_mean(tf.abs(action - batch.action)) + 1e-6)
            squares = tf.reduce_mean(tf.square(policy.mode() - batch.action), axis=1)
            rows["actor"] += _IMITATION * batch.imitation * tf.stop_gradient(slope) * squares
        losses = {name: tf.reduce_mean(batch.weight * each) for name, each in rows.items()}
        return losses, -tf.reduce_mean(log_density)

    def apply(self, gradients: dict[str, Gradients], step: tf.Tensor) -> None:
        for name, optimizer in self._optimizers.items():
            optimizer.apply(gradients[name], step)
        self._after_steps(gradients.get("measured", ()), step)
        self._scale.update(gradients.get("values", {}))
        self.penalties.count_update()

    def policy_variables(self) -> Variables:
        return specs.named("actor", self._actor.variables)

    def learner_variables(self) -> Variables:
        state = {
            "critic": self._parameters["critic"],
            "temperature": self._parameters["temperature"],
            "values": self._scale.transform | self._scale.running,
            PENALTIES: self.penalties.variables,
            "optimizer": {
                name: optimizer.variables for name, optimizer in self._optimizers.items()
            },
        }
        return specs.named("", state)

    def _prefers(self, observation: Nest, action: tf.Tensor) -> tf.Tensor:
        observation = self._seen(observation)
        taken, greedy = (
            tf.reduce_min(self._critics((observation, each)), axis=0)
            for each in (self._unit(action), self._policy(observation).mode())
        )
        return taken >= greedy

    def _action(self, unit: tf.Tensor) -> tf.Tensor:
        if self._size < self._actions.size:  # A fixed part is the same whichever number it gets.
            places = self._actions.free.searchsorted(range(self._actions.size))
            unit = tf.gather(unit, places % self._size, axis=1)
        return self._actions.from_unit(unit)

    def _unit(self, action: tf.Tensor) -> tf.Tensor:
        unit = self._actions.to_unit(action)
        has_fixed = self._size < self._actions.size
        return tf.gather(unit, self._actions.free, axis=1) if has_fixed else unit

    def _policy(self, observation: Nest) -> SquashedGaussian:
        return SquashedGaussian(self._actor(observation))
