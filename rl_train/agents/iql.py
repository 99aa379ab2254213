"""Implicit Q-learning (Kostrikov et al., 2021, arXiv:2110.06169).

V is an upper expectile of the recorded actions' Q, so no action is valued that was not tried. In a
controller's log an action makes little difference beside the state. So Q is kept as V + A, and the
advantage A has a network and a scale of its own. Both are learned twice, each from half of the
episodes, and only what the halves agree on counts. Their outputs are stacked as [2, B, ...].

The policy moves from the recorded one towards higher advantages, as far as the log has tried. For
discrete actions that is the closed form of equation 7. For continuous ones it follows the gradient
of A, which gains more from a log than weighting does (Park et al., 2024, arXiv:2406.09329).
"""

import math
from dataclasses import KW_ONLY, field

import tensorflow as tf

from rl_train import specs
from rl_train.agents.defaults import OFFLINE, falling_adam
from rl_train.components import Target
from rl_train.components.actor_critic import Twins
from rl_train.components.behaviour import (
    NEVER,
    DiscreteBehaviour,
    GaussianBehaviour,
    behaviour_of,
    with_infinities,
)
from rl_train.components.exploration import best_action
from rl_train.components.networks import MLP, Architecture, Network
from rl_train.components.optimizers import Gradients, Optimizer, UpdateRule
from rl_train.components.schedules import Linear
from rl_train.components.value_scale import PopArt, WithOutputLayer
from rl_train.configuration.checks import BatchSize, Fraction, Positive, Rate
from rl_train.configuration.registry import Default, configurable
from rl_train.errors import UserError
from rl_train.interfaces import Batch, Decision, NeuralAgent, Transition, Update
from rl_train.keys import Keys
from rl_train.specs import Nest, Variables

_RAREST = math.log(0.01)  # An action's chance over the likeliest one's, below which it is untried.
_ACTION_GAIN = 2.0  # It brings a controller's actions to about the size of the other inputs.
_MEMORY = 200  # updates, for the advantages' moments
_TINY = (1e-12, 1e-12, 0.0)
_WILDEST = 30.0  # An error counts as at most this many of the usual size.


def expectile_error(error: tf.Tensor, advantage: tf.Tensor, expectile: float) -> tf.Tensor:
    """From r + γV' − V and Q − V. Where its mean is 0, V is at the optimum of equation 5."""
    return error + (2 * expectile - 1) / (1 - expectile) * tf.nn.relu(advantage)


class _DiscreteImprovement:
    acting = "advantage"

    def __init__(self, agent: "IQL", behaviour: DiscreteBehaviour) -> None:
        self._behaviour = behaviour
        self._advantage = Twins(agent.network, agent.observation_spec, behaviour.count)
        self.networks: dict[str, Network] = {"advantage": self._advantage}

    def assess(self, batch: Batch, outputs: tf.Tensor, trust: tf.Tensor) -> list[tf.Tensor]:
        """Each row's advantage, that of the usual action, and the policy's loss."""
        each, taken = self._advantage(batch.observation), tf.one_hot(batch.action, outputs.shape[1])
        own, usual = (
            tf.reduce_sum(each * chances, 2) for chances in (taken, tf.nn.softmax(outputs))
        )
        return [own, usual, tf.zeros_like(batch.weight)]

    def scores(self, observation: Nest, trust: tf.Tensor) -> tf.Tensor:
        return with_infinities(self._scores(observation, trust))

    def action(self, observation: Nest, trust: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        return best_action(self._scores(observation, trust), mask)

    def _scores(self, observation: Nest, trust: tf.Tensor) -> tf.Tensor:
        logs, each = self._behaviour.log_ratios(observation), self._advantage(observation)
        gains = each - tf.reduce_sum(each * tf.nn.softmax(logs), axis=2, keepdims=True)
        return tf.where(logs > _RAREST, logs + trust * tf.reduce_min(gains, axis=0), NEVER)


class _ContinuousImprovement:
    acting = "shift"

    def __init__(self, agent: "IQL", behaviour: GaussianBehaviour) -> None:
        self._behaviour, self._reach = behaviour, agent.reach
        size, spec = behaviour.actions.size, agent.observation_spec
        self._advantage = Twins(agent.network, (spec, tf.TensorSpec([size])), 1)
        self._shift = agent.network.build(spec, size)
        self.networks: dict[str, Network] = {"advantage": self._advantage, "shift": self._shift}

    def assess(self, batch: Batch, outputs: tf.Tensor, trust: tf.Tensor) -> list[tf.Tensor]:
        mean, std = self._behaviour.mean_and_std(tf.stop_gradient(outputs))
        shift = self._reach * tf.tanh(self._shift(batch.observation))
        moved = mean + std * shift
        # Past a bound the action stays, and its gradient must still be able to bring it back.
        moved += tf.stop_gradient(tf.clip_by_value(moved, -1.0, 1.0) - moved)
        own, usual, new = (
            self._advantage((batch.observation, _ACTION_GAIN * action))[:, :, 0]
            for action in (self._behaviour.actions.to_unit(batch.action), mean, moved)
        )
        gain = tf.reduce_min(new - usual, axis=0)
        return [own, usual, tf.reduce_sum(tf.square(shift), axis=1) / 2 - trust * gain]

    def scores(self, observation: Nest, trust: tf.Tensor) -> None:
        return None

    def action(self, observation: Nest, trust: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        mean, std = self._behaviour.mean_and_std(self._behaviour.network(observation))
        shift = self._reach * tf.tanh(self._shift(observation))
        return self._behaviour.actions.from_unit(mean + std * shift)


@configurable
class IQL(NeuralAgent):
    """Learns from `train_eval.dataset` alone, and improves on the policy that recorded it.

    `boldness` is the inverse temperature, for advantages in their own standard deviations: near 0
    the result is a clone. It is scaled by `agreement`, the correlation between what two halves of
    the log show. A continuous action stays within `reach` standard deviations of the recorded ones
    at that observation.
    """

    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    network: Architecture = field(default_factory=Default(MLP, layer_norm=True))
    optimizer: UpdateRule = field(default_factory=falling_adam(2e-3, 3e-5, clip_norm=10.0))
    learning_rate: Positive | Linear | None = None
    """In place of the optimiser's."""
    batch_size: BatchSize = 256
    discount: Fraction = 0.99
    expectile: Fraction = 0.7
    boldness: Positive = 4.0
    reach: Positive = 1.3
    target_rate: Rate = 0.05

    loop_defaults = OFFLINE
    statistic_names = ("value_loss", "advantage_loss", "behaviour_loss", "q_value", "agreement")

    def __post_init__(self) -> None:
        if not 0.5 <= self.expectile <= 0.95:
            raise UserError(f"IQL.expectile must be from 0.5 to 0.95, not {self.expectile}.")
        spec = self.observation_spec
        self._behaviour = behaviour = behaviour_of(self.network, spec, self.action_spec, "IQL")
        self._improvement: _DiscreteImprovement | _ContinuousImprovement
        if isinstance(behaviour, GaussianBehaviour):
            self._improvement = _ContinuousImprovement(self, behaviour)
        else:
            self._improvement = _DiscreteImprovement(self, behaviour)
        self._value, copy = (Twins(WithOutputLayer(self.network), spec, 1) for _ in range(2))
        self._target = Target(self._value, copy, self.target_rate)
        self._scale = PopArt([*self._value.critics, *copy.critics])
        # The mean square of the errors that A predicts. Then, for the part of A that is due to the
        # action, its mean square and the mean of the halves' product.
        self._moments = tf.Variable(tf.zeros([3]))
        self._networks = {"behaviour": behaviour.network, "value": self._value}
        self._networks |= self._improvement.networks
        self._optimizers = {
            name: Optimizer(self.optimizer, network.variables, self.learning_rate)
            for name, network in self._networks.items()
        }

    def initialize(self, keys: Keys) -> None:
        for name, network in self._networks.items():
            network.initialize(keys.fold(name))
        self._behaviour.initialize(keys)
        self._target.initialize()
        self._scale.initialize()
        for optimizer in self._optimizers.values():
            optimizer.initialize()
        self._moments.assign([1.0, 1.0, 0.0])

    def act(
        self,
        observation: Nest,
        keys: Keys,
        step: tf.Tensor,
        *,
        explore: bool = False,
        mask: tf.Tensor | None = None,
    ) -> Decision:
        return Decision(self._improvement.action(observation, self._units()[2], mask))

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor | None:
        return self._improvement.scores(observation, self._units()[2])

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        self._behaviour.observe(transition.action)

    def gradients(self, batch: Batch, keys: Keys) -> tuple[dict[str, Gradients], Update]:
        size, agreement, trust = self._units()
        half = (batch.index if batch.episode is None else batch.episode) % 2
        own_half = tf.one_hot(half, 2, axis=0)
        before, after = (
            self._scale.values(self._target(each)[:, :, 0])
            for each in (batch.observation, batch.next_observation)
        )
        target = tf.cast(batch.reward, tf.float32) + batch.discount * after
        surprise = self._scale.in_outputs(target - before)
        with tf.GradientTape(persistent=True) as tape:
            outputs = self._behaviour.network(batch.observation)
            advantage, usual, policy_loss = self._improvement.assess(batch, outputs, trust)
            values = self._scale.values(self._value(batch.observation)[:, :, 0])
            errors = self._scale.in_outputs(target - values)
            leads = self._scale.in_outputs(before - values) + size * advantage
            errors = expectile_error(errors, tf.stop_gradient(leads), self.expectile)
            missed = tf.clip_by_value(surprise / size, -_WILDEST, _WILDEST) - advantage
            row_losses = {
                "behaviour": self._behaviour.losses(outputs, batch.action),
                "value": tf.reduce_sum(own_half * tf.square(errors), axis=0),
                "advantage": tf.reduce_sum(own_half * tf.square(missed), axis=0),
                "shift": policy_loss,
            }
            losses = {n: tf.reduce_mean(batch.weight * row_losses[n]) for n in self._networks}
        gradients = {
            name: tape.gradient(losses[name], network.variables)
            for name, network in self._networks.items()
        }
        target, surprise, errors = (
            tf.reduce_sum(own_half * x, 0) for x in (target, surprise, errors)
        )
        first, second = tf.unstack(advantage - usual)
        moments = [surprise**2, (first**2 + second**2) / 2, first * second]
        gradients["scales"] = self._scale.measure(target, batch.reward)
        gradients["scales"]["moments"] = tf.reduce_mean(moments, axis=1)
        statistics = {f"{name}_loss": losses[name] for name in ("value", "advantage", "behaviour")}
        statistics |= {"q_value": tf.reduce_mean(target), "agreement": agreement}
        return gradients, Update(errors, statistics)

    def apply(self, gradients: dict[str, Gradients], step: tf.Tensor) -> None:
        for name, optimizer in self._optimizers.items():
            optimizer.apply(gradients[name], step)
        self._target.update(step)
        self._scale.update(gradients["scales"])
        self._moments.assign_add((gradients["scales"]["moments"] - self._moments) / _MEMORY)

    def policy_variables(self) -> Variables:
        acting = self._improvement.acting
        state = {"behaviour": self._behaviour.variables, acting: self._networks[acting].variables}
        return specs.named("", state | {"moments": self._moments})

    def learner_variables(self) -> Variables:
        acting = ("behaviour", self._improvement.acting)
        state = {
            **{n: network.variables for n, network in self._networks.items() if n not in acting},
            "target/value": self._target.variables,
            "values": self._scale.transform | self._scale.running,
            "optimizer": {name: each.variables for name, each in self._optimizers.items()},
        }
        return specs.named("", state)

    def _units(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """A's unit in V's, the halves' correlation, and the inverse temperature in A's units."""
        errors, square, product = tf.unstack(tf.stop_gradient(self._moments) + _TINY)
        agreement = tf.nn.relu(product / square)
        return tf.sqrt(errors), agreement, self.boldness * agreement * tf.math.rsqrt(square)
