"""What agents and environments implement, and the records that pass between them.

Tensors have a leading batch axis, written B.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from rl_train.keys import Keys
from rl_train.runtime.global_random import Generators
from rl_train.samplers import Once, Sampler, Transitions
from rl_train.specs import Nest, Variables
from rl_train.tables.encoder import Encoder

Figures = dict[str, float | str]
"""From one episode's `info`. In place of a value that cannot be used, the words that say why."""


class Transition(NamedTuple):
    """One step of each environment. `next_observation` is the one before any reset."""

    observation: Nest
    action: tf.Tensor
    reward: tf.Tensor
    next_observation: Nest
    terminated: tf.Tensor
    truncated: tf.Tensor
    costs: Nest = ()
    """With limits, [B, limits] float64: the step's values of `Env.limited_info_keys`."""
    is_active: Nest = ()
    """Where rows may be idle, [B] bool. An idle row holds a truncated copy of another's step."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Rows to learn from. A row's target is `reward + discount * value(next_observation)`.

    In a rollout or a batch of sequences, every B is [sequences, T].
    """

    observation: Nest
    action: tf.Tensor
    reward: tf.Tensor
    """[B] float64."""
    next_observation: Nest
    discount: tf.Tensor
    """[B] float32: the agent's discount, or 0 where the episode terminated."""
    weight: tf.Tensor
    """[B] float32: each row's factor in the loss."""
    index: tf.Tensor
    """[B] int32: where the replay keeps each row."""
    next_mask: tf.Tensor | None = None
    """[B, actions] bool: the actions allowed at `next_observation`, if not all are."""
    ended: tf.Tensor | None = None
    """[B] bool: whether the episode ended at `next_observation`, truly or on its time limit."""
    extras: Nest = ()
    """Each row's `Decision.extras`."""
    costs: Nest = ()
    """Each row's `Transition.costs`, summed and discounted as its `reward` is."""
    steps: tf.Tensor | None = None
    """[B] int32: how many steps `reward` sums, where that can be more than one."""
    episode: tf.Tensor | None = None
    """[B] int32, for an agent that learns offline: the number of each row's episode, or of its part
    of a long one.
    """
    imitation: tf.Tensor | None = None
    """[B] float32, in a batch with rows of `train_eval.dataset`: how much to heed each action. It
    is 0 for the agent's own rows, and for the others it falls from 1 as the run goes on.
    """

    def map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> "Batch":
        """The batch with `function` applied to each of its tensors."""
        given = {name: part for name, part in vars(self).items() if part is not None}
        return Batch(**tf.nest.map_structure(function, given))


@dataclass(frozen=True)
class Decision:
    action: tf.Tensor
    probability: tf.Tensor | None = None
    """[B]: the total probability of choosing `action`, or None where it has no closed form."""
    extras: Nest = ()
    """Tensors [B, ...] that acting knew and learning needs. They come back as `Batch.extras`."""
    state: Nest = ()
    """For an agent with a `state_spec`: its memory after this observation."""


@dataclass(frozen=True)
class Update:
    errors: tf.Tensor
    """[B]: how far off each row's prediction was."""
    statistics: dict[str, tf.Tensor]
    """A scalar for each of the agent's `statistic_names`."""


class Agent(ABC):
    """Chooses actions and learns from batches. Built as `agent(observation_spec, action_spec)`.

    `act` and `update` are compiled by XLA. `step` is an int64 scalar: the steps taken so far.
    """

    batch_size: int | None = None
    """A short way to choose the `sampler`."""

    discount: float = 1.0

    state_spec: Nest = ()
    """One row of its memory. With one, `act` must take `state`: zeros as an episode starts."""

    loop_defaults: ClassVar[Mapping[str, Any]] = {}
    """What it wants of the loop, by gin name, such as `{"Replay.n_step": 3}`."""

    dataset_defaults: ClassVar[Mapping[str, Any]] = {}
    """Laid over those and its own where `train_eval.dataset` gives it a head start."""

    learns: bool = True
    """Whether `update` is called at all."""

    statistic_names: tuple[str, ...] = ("loss",)
    """What `update` reports. Each is logged, and training stops if one is not finite."""

    @functools.cached_property
    def sampler(self) -> Sampler:
        """How it is fed. Unless it is set, `Transitions(batch_size)`, or `Once()` without one."""
        return Once() if self.batch_size is None else Transitions(self.batch_size)

    @abstractmethod
    def initialize(self, keys: Keys) -> None:
        """Puts every variable in its starting state, as a function of one key."""

    @abstractmethod
    def act(
        self,
        observation: Nest,
        keys: Keys,
        step: tf.Tensor,
        *,
        explore: bool = False,
        mask: tf.Tensor | None = None,
    ) -> Decision:
        """An action for each row. `keys` is [B]; `mask` is [B, actions], True where allowed."""

    @abstractmethod
    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        """Learns from one batch. `keys` is one key."""

    def prepare(self, rollout: Batch, step: tf.Tensor) -> Nest:
        """With a `Rollout` sampler: sees the whole of one, and returns its rows' new `extras`."""
        return rollout.extras

    def scores(self, observation: Nest, dtype: tf.DType | None = None) -> tf.Tensor | None:
        """[B, actions], if the greedy action is the one with the highest score. Export asks for
        float32 where it must, and tells near-ties from faults by them.
        """
        return None

    def after_warm_start(self) -> None:  # noqa: B027
        """Works out again any state that follows from what a warm start has just loaded."""

    def observe(self, transition: Transition, step: tf.Tensor) -> None:  # noqa: B027
        """Sees each step once, before the updates that follow it, beside any sampled batches. The
        steps of a data set come first, in large batches.
        """

    @abstractmethod
    def policy_variables(self) -> Variables:
        """All that `act` reads."""

    def learner_variables(self) -> Variables:
        """All other state: critics, target networks and the optimisers' moments."""
        return {}


class NeuralAgent(Agent):
    """An update in two halves, so that gradients can be averaged over devices between them."""

    @abstractmethod
    def gradients(self, batch: Batch, keys: Keys) -> tuple[Nest, Update]:
        """The gradients of a loss that is a mean over rows. `keys` is [B]. Changes nothing."""

    @abstractmethod
    def apply(self, gradients: Nest, step: tf.Tensor) -> None:
        """Steps the optimisers and moves the targets."""

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        gradients, update = self.gradients(batch, keys.fold(tf.range(batch.reward.shape[0])))
        self.apply(gradients, step)
        return update


class Env(ABC):
    """All that the package reads from an environment is declared here or in a subclass below. The
    rarer members have long names, so that a user's own attributes do not fall on them.
    """

    observation_spec: Nest
    action_spec: Nest
    """One spec, or tuples and dicts of them. `step` gets its action in the same form."""

    name: str | None = None
    """What plots and summaries call it, if not its class."""

    fingerprint: str | None = None
    """A digest of any outside data. A run is continued only on the data that it started with."""

    has_regret: bool = False
    """Whether each action's expected reward is known."""

    stacks_frames: bool = False
    """Whether the observation's last axis holds the latest frames, oldest first, with an episode's
    first frame repeated at its start. The replay then stores each frame once.
    """

    known_time_limit: int | None = None
    """The most steps in an episode, if the environment applies a limit itself."""

    first_action_number: int = 0
    """What the agent's action 0 is called in a loaded policy and an export."""

    startup_warnings: Sequence[str] = ()
    """Shown once in a run, however many copies it makes."""

    logged_info_keys: tuple[str, ...] | None = None
    """The keys of `info` to log beside `is_success`. None if there is no `info`."""

    limited_info_keys: tuple[str, ...] = ()
    """The keys of `train_eval.limits`, which the run sets on each copy."""

    wrapped_gym_env: Any = None
    """The Gymnasium or gym environment inside, for the probe and `check_env` to look into."""

    row_simulator: "RowSimulator | None" = None
    """If many rows are stepped at once. The rest then describes one row, and this steps all."""

    simulator_factory: Callable[..., Any] | None = None
    """The user's function that made the simulator inside. A restart compares its code."""

    arm_features_are_context: bool = False
    """Whether the agent is to take an observation's `arm_features` as any other key."""

    table_encoder: Encoder | None = None
    """For a table: from raw columns to the observation."""

    table_arm_names: list[str] | None = None
    """For a table: the name of each action."""

    table_is_matrix: bool = False
    """Whether a table's columns come as one array of numbers, as an image's pixels do."""

    def encode_with(self, encoder: Encoder, arms: list[str]) -> None:
        """With a `table_encoder`: takes over another table's, to judge an agent trained there."""
        raise NotImplementedError


class TensorEnv(Env):
    """An environment as pure, batched functions in TensorFlow ops.

    The loop resets finished episodes and applies `max_episode_steps`.
    """

    max_episode_steps: int | None = None

    @abstractmethod
    def reset(self, keys: Keys) -> Nest:
        """A starting state for each of the [B] keys."""

    @abstractmethod
    def observe(self, state: Nest) -> Nest:
        """What the agent sees of a state."""

    @abstractmethod
    def step(self, state: Nest, action: tf.Tensor, keys: Keys) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        """The next state, the reward [B], and whether the episode terminated [B]."""

    def render(self, state: Nest) -> np.ndarray | None:
        """An RGB image of one state, given in NumPy with no batch axis; None if there is none."""
        return None


@dataclass(frozen=True, kw_only=True)
class Draw:
    """A batch of bandit decisions. The agent sees the context and its own arm's reward."""

    context: Nest
    expected_rewards: tf.Tensor
    """[B, arms] float64. Only the metrics see them."""
    rewards: tf.Tensor
    """[B, arms] float64: what each arm pays if it is chosen."""


class Bandit(Env):
    """An environment of one-step episodes whose expected rewards are known."""

    has_regret = True

    rows_before_repeat: int | None = None
    """For a table: the decisions after which rows repeat, and no longer count towards regret."""

    def initial_state(self, keys: Keys) -> Nest:
        """Whatever the seed fixes for the whole run, such as weights or an order of rows."""
        return ()

    @abstractmethod
    def draw(self, state: Nest, steps: tf.Tensor, keys: Keys) -> tuple[Nest, Draw]:
        """The next state, and the decisions numbered `steps` ([B] int64, consecutive).

        A decision must depend only on the initial state, its own number and its own key. Then
        agents meet the same contexts at any batch size.
        """


class HostEnv(Env):
    """One environment that is stepped from Python, with NumPy values.

    A restart replays the open episode's seed and actions, so an episode should depend on no more.
    """

    forgets_at_reset: bool = False
    """Whether a seeded reset surely leaves nothing behind, so that a copy can serve many seeds."""

    unseeded_generators: Generators | None = None
    """Those that the constructor made with no seed. The run finds them, and seeds each episode."""

    @abstractmethod
    def reset(self, seed: int) -> Nest:
        """The first observation of an episode."""

    @abstractmethod
    def step(self, action: Nest) -> tuple[Nest, float, bool, bool]:
        """The next observation, the reward, `terminated` and `truncated`."""

    def expected_rewards(self) -> np.ndarray:
        """With `has_regret`: what each action would pay now, on average."""
        raise NotImplementedError

    def info_to_log(self) -> Any:
        """With `logged_info_keys`: the `info` of the latest step."""
        return None

    def mask_outside_observation(self) -> Any:
        """The actions that are allowed now, if the simulator tells them in another way."""
        return None

    def put_masks_in_observation(self, is_wanted: bool) -> None:
        """Called before training, with whether the agent is to get those masks."""

    def start_evaluating(self) -> None:
        """Called on a copy that only evaluates. Its rewards are then in the task's own units."""

    def start_rendering(self) -> None:
        """Called before `reset` if the episode will be rendered."""

    def render(self) -> np.ndarray | None:
        """An RGB image of the present state; None if there is none."""
        return None

    def close(self) -> None:
        """Releases whatever the environment holds."""


class Sight(NamedTuple):
    """Observations as a simulator gives them. A row that is in neither part is as it was."""

    batch: Nest | None
    rows: Mapping[int, Nest]
    """They take the place of the batch's."""


class RowSimulator(ABC):
    """Steps `size` rows at once: a batch of episodes, or the agents of one game.

    A row may be idle for a step, as while it is reset. Its action and results then mean nothing.
    """

    name: str
    size: int
    observation_space: Any
    action_space: Any
    """Both are Gymnasium's, and of one row."""

    layers: Sequence[Any]
    """The library's environment and all that it wraps, from the outside in."""

    are_agents: bool = False
    """Whether the rows play one episode together, whose return is the mean of theirs."""

    time_limit: int | None = None

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Begins every row's episode."""

    @abstractmethod
    def step(self, actions: Nest) -> tuple[Any, Any, Any]:
        """For each row, the reward, `terminated` and `truncated`."""

    @abstractmethod
    def go_on(self) -> np.ndarray:
        """Moves past a reset, or a step that has ended a row or had an idle one. Returns [size]
        bool: the rows that act next. With none, a `reset` is due.
        """

    @abstractmethod
    def observe(self) -> Sight:
        """After `step`, what that led to. After `go_on`, what to act on next."""

    @abstractmethod
    def masks(self) -> Any:
        """For each row of `observe`, the allowed actions if they are not in it, or None."""

    @abstractmethod
    def info_to_log(self, row: int) -> Any:
        """After `step`, its `info`."""

    def start_evaluating(self) -> None:  # noqa: B027
        """As for a `HostEnv`."""

    @abstractmethod
    def render(self) -> np.ndarray | None:
        """An RGB image of the game, or of the first row."""


class VectorEnv(ABC):
    """B rows of episodes that are stepped together from Python, with NumPy values.

    A row whose episode ends begins the next in the same step, unless it `has_idle_rows`. The arrays
    that it gives may be shared, so do not write to them. Whoever made it closes it.
    """

    single_env: Env
    """Describes one row: its specs, and all else that `Env` declares."""

    observation: Nest
    """[B, ...]: what to act on next."""

    has_idle_rows: bool = False
    """Whether a row may sit steps out between its episodes. Nothing is learned from those."""

    stand_ins: np.ndarray
    """With `has_idle_rows`, [B] int32: for the next step, each row's own number, or if it is idle
    that of a row that is not. An idle row's observation must still be one that can be acted on.
    """

    final_figures: Sequence[Figures] = ()
    """Of the episodes that the latest step ended, in the order of their rows."""

    @abstractmethod
    def initialize(self, seed: int) -> None:
        """Begins every row's first episode."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Transition:
        """One step of every row. Rewards are float64. An `InfoTally` for each row makes its `costs`
        and `final_figures` from its `info`.
        """

    def expected_rewards(self) -> np.ndarray:
        """With `has_regret`, [B, actions] float64: what each would pay now, on average."""
        raise NotImplementedError

    @abstractmethod
    def snapshot(self) -> dict[str, np.ndarray]:
        """What a checkpoint needs of the open episodes, under names that start with `episode/`."""

    @abstractmethod
    def restore(self, arrays: dict[str, np.ndarray]) -> np.ndarray:
        """After `initialize`. Returns [B] bool: the rows that had to begin a new episode."""

    def lost_counters(self, arrays: dict[str, np.ndarray]) -> Sequence[str]:
        """The names of the simulators' numbers that `restore` did not bring back."""
        return ()
