"""What DQN and C51 share: ε-greedy play on a network's action values, and a target network."""

import dataclasses
import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field

import tensorflow as tf

from rl_train import specs
from rl_train.actions import DiscreteActions
from rl_train.agents.defaults import HEAD_START, HELD_EXPLORATION, falling_adam, update_every
from rl_train.components import Target, exploration
from rl_train.components.exploration import Ladder
from rl_train.components.networks import MLP, Architecture, Network
from rl_train.components.networks.recurrent import History, RecurrentNetwork
from rl_train.components.optimizers import Gradients, Optimizer, UpdateRule
from rl_train.components.schedules import Linear, Share
from rl_train.configuration.checks import BatchSize, Count, CountOrZero, Fraction, Positive, Rate
from rl_train.configuration.registry import Default
from rl_train.interfaces import Batch, Decision, NeuralAgent, Update
from rl_train.keys import Keys
from rl_train.samplers import Sequences
from rl_train.specs import Nest, Variables


@dataclass(eq=False)
class QAgent(NeuralAgent):
    """Every `target_every` steps the target network moves `target_rate` of the way to the online
    one: a rate of 1 is a hard copy, and a small rate at every step is a soft target.

    With `double` the online network picks the next action (van Hasselt et al., 2016). With
    `dueling` the network gives a state's value and each action's advantage (Wang et al., 2016).

    A GRU learns from `batch_size` sequences of `sequence_length` steps, each after `burn_in` more
    that start from the memory as it was stored. It sees the last action beside the observation
    (Kapturowski et al., 2019).
    """

    observation_spec: Nest
    action_spec: Nest
    _: KW_ONLY
    network: Architecture = field(default_factory=Default(MLP, layers=(96, 96), layer_norm=True))
    optimizer: UpdateRule = field(default_factory=falling_adam(1e-3, 2e-5, clip_norm=10.0))
    learning_rate: Positive | Linear | None = None
    """In place of the optimiser's."""
    epsilon: Fraction | Linear | Ladder = field(
        default_factory=Default(
            Linear, "epsilon", start=1.0, end=0.005, steps=Default(Share, "epsilon", fraction=0.45)
        )
    )
    batch_size: BatchSize = 128
    discount: Fraction = 0.99
    double: bool = True
    dueling: bool = True
    target_every: Count | Share = field(
        default_factory=Default(Share, "target", fraction=0.00125, at_most=2_000)
    )
    target_rate: Rate = 1.0
    sequence_length: BatchSize = 16
    burn_in: CountOrZero = 4

    statistic_names = ("loss", "q_value")
    loop_defaults = HELD_EXPLORATION | {
        "train_eval.num_steps": 320_000,
        "train_eval.num_envs": (16, 8, 4),
        "train_eval.normalize_observations": "auto",
        "Rounds.steps": update_every(8),
        "Rounds.warmup_steps": Default(Share, "warmup", fraction=0.02, at_most=2_000),
        "Rounds.overlap": True,
        "Replay.n_step": 3,
    }
    dataset_defaults = HEAD_START | {"epsilon/Linear.start": 0.2}

    def _build(self, network: Architecture, outputs_each: int) -> None:
        name = type(self).__name__
        self._num_actions = DiscreteActions.of(self.action_spec, name).count
        exploration.check_epsilon(name, self.epsilon)
        self._shape = (self._num_actions + self.dueling, outputs_each)
        inputs = self.observation_spec
        if self.network.is_recurrent:
            inputs = (inputs, tf.TensorSpec([self._num_actions]))
        self._online, copy = (network.build(inputs, math.prod(self._shape)) for _ in range(2))
        self._target = Target(self._online, copy, self.target_rate, self.target_every)
        self._optimizer = Optimizer(self.optimizer, self._online.variables, self.learning_rate)
        if isinstance(self._online, RecurrentNetwork):
            # The network's state, and then the last action, one-hot.
            self.state_spec = tf.TensorSpec([self._online.size + self._num_actions])
            self.sampler = Sequences(self.sequence_length, self.burn_in, self.batch_size)

    @abstractmethod
    def _gradients(self, batch: Batch) -> tuple[Gradients, Update]:
        """For single rows, whose observations are whatever the networks take."""

    @abstractmethod
    def _values(self, outputs: tf.Tensor) -> tf.Tensor:
        """[B, actions], from `_outputs`."""

    def _outputs(self, network: Network, observation: Nest) -> tf.Tensor:
        return self._by_action(network(observation))

    def _by_action(self, flat: tf.Tensor) -> tf.Tensor:
        """[B, actions, outputs for each]."""
        outputs = tf.reshape(flat, [-1, *self._shape])
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)

    def _next_outputs(self, observation: Nest, mask: tf.Tensor | None) -> tf.Tensor:
        """The target network's outputs for the best allowed action: [B, outputs for each]."""
        outputs = self._outputs(self._target.network, observation)
        values = self._q_values(observation) if self.double else self._values(outputs)
        return tf.gather(outputs, exploration.best_action(values, mask), batch_dims=1)

    def initialize(self, keys: Keys) -> None:
        self._online.initialize(keys)
        self._target.initialize()
        self._optimizer.initialize()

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
        if isinstance(self._online, RecurrentNetwork):
            memory, last_action = self._split(state)
            flat, memory = self._online.step((observation, last_action), memory)
            values = self._values(self._by_action(flat))
        else:
            values = self._q_values(observation)
        if explore:
            epsilon = self._epsilon(step, values.shape[0])
            decision = exploration.epsilon_greedy(values, epsilon, keys, step, mask)
        else:
            decision = exploration.greedy(values, mask)
        if not self.network.is_recurrent:
            return decision
        next_state = tf.concat([memory, tf.one_hot(decision.action, self._num_actions)], axis=1)
        return dataclasses.replace(decision, extras=state, state=next_state)

    def _epsilon(self, step: tf.Tensor, num_envs: int) -> tf.Tensor:
        return exploration.epsilon_at(self.epsilon, step, num_envs)

    def _split(self, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return state[..., : -self._num_actions], state[..., -self._num_actions :]

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor | None:
        if self.network.is_recurrent:
            return None
        return self._values(self._outputs(self._online, observation))

    def _q_values(self, observation: Nest) -> tf.Tensor:
        """Through `scores` where there are any, since a subclass may override that."""
        if (scores := self.scores(observation)) is not None:
            return scores
        return self._values(self._outputs(self._online, observation))

    def gradients(self, batch: Batch, keys: Keys) -> tuple[Gradients, Update]:
        if not self.network.is_recurrent:
            return self._gradients(batch)
        assert batch.ended is not None
        memory, last_action = self._split(batch.extras)
        now = History((batch.observation, last_action), memory[:, 0], batch.ended)
        # Where each row's next observation lies, as the place of the step that leads to it.
        places = tf.range(batch.ended.shape[1]) + (1 if batch.steps is None else batch.steps) - 1
        places = tf.broadcast_to(places, batch.ended.shape)
        leading = tf.one_hot(tf.gather(batch.action, places, batch_dims=1), self._num_actions)
        later = dataclasses.replace(
            now, next_observation=(batch.next_observation, leading), after=places
        )
        rows = batch.map(specs.merge_axes)
        gradients, update = self._gradients(
            dataclasses.replace(rows, observation=now, next_observation=later)
        )
        return gradients, Update(tf.reshape(update.errors, batch.reward.shape), update.statistics)

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        self._optimizer.apply(gradients, step)
        self._target.update(step)

    def policy_variables(self) -> Variables:
        return specs.named("q", self._online.variables)

    def learner_variables(self) -> Variables:
        state = specs.named("target/q", self._target.variables)
        state["target/period"] = state.pop("target/q/period")  # Its name in checkpoints.
        return state | specs.named("optimizer/q", self._optimizer.variables)
