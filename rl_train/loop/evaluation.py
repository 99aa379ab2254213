"""Greedy episodes, on seeds and a random stream that training never touches.

Every episode is played to its end, so short ones count no more than long ones, and every
evaluation of a run starts from the same states.
"""

import contextlib
import enum
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions, RealActions
from rl_train.components import masks
from rl_train.components.actor import Actor
from rl_train.errors import TrainingError, warn
from rl_train.interfaces import Bandit, Env, TensorEnv
from rl_train.keys import Keys
from rl_train.loop import host_programs
from rl_train.loop.allowance import MOST_SIDE_BY_SIDE, UNLIMITED, Allowance, Ledger
from rl_train.loop.settings import Evaluation, Plan
from rl_train.loop.time_limits import LONGEST_TIME_LIMIT, TIME_LIMIT_ADVICE, time_limit
from rl_train.runtime import global_random
from rl_train.runtime.xla import compiled
from rl_train.specs import Nest
from rl_train.storage.figure_names import EVALUATION
from rl_train.storage.run_folder import Row
from rl_train.vector import host_envs, info_metrics, tensor_envs
from rl_train.vector.copies import Copies
from rl_train.vector.host_checks import CheckedEnv

EVALUATION_METRICS = ("eval_return", "eval_return_sd", "eval_episode_length")
_PATIENCE = 110_000  # For an episode that may yet end by itself: a year in steps of 5 minutes.
_LONGEST_REPLAY = 10_000  # Unless an allowance pays for it. It would come at every evaluation.
_MOST_SAMPLED = 200


def held_out_seed(seed: int) -> int:
    """For episodes that no evaluation during the run has played."""
    return seed ^ 1 << 48


class Player(enum.IntEnum):
    """Whose actions are played. It is an input of the one program, so none is compiled anew."""

    AGENT = 0
    RANDOM = 1
    IDLE = 2


class Request(NamedTuple):
    """The episodes with these `numbers` among those of `seed`, or as many as are affordable."""

    run_seed: int
    seed: int
    step: int
    player: Player
    max_steps: int
    numbers: range
    allowance: Allowance = UNLIMITED


class Episodes(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    is_cut: np.ndarray
    at_bounds: np.ndarray
    """For real actions, [2, size]: the steps that each number spent at its low and high bound."""
    steps: Any = ()
    """What they took, in steps of the evaluator's `width`, if not the sum of their lengths."""


class Evaluator(ABC):
    width = 1
    """The rows that each of its steps moves, wanted or not."""
    in_a_round = 1
    """The episodes that it can play for the steps of one."""

    def __init__(
        self, env: Env, actor: Actor, episodes: int, plan: Plan, side_by_side: int
    ) -> None:
        self.env: Any = env
        self._actions = Actions.of(env.action_spec)
        self.knows_actions = type(self._actions) is not Actions
        self._actor = actor
        self._episodes, self._side_by_side = episodes, side_by_side
        self._memory = specs.zero_variables(specs.batched(self._actor.state_spec, side_by_side))
        self._settings = settings = plan.evaluation
        self.info = info_metrics.InfoMeans(env.logged_info_keys or (), env.limited_info_keys)
        # The default is there for episodes that never end, so it yields to those that do.
        self._is_default_cut = settings.max_episode_steps == Evaluation.max_episode_steps
        limit = time_limit(env) if self._is_default_cut else None
        self._first_cut = self.max_steps = max(settings.max_episode_steps, limit or 0)
        self._patience = min(max(plan.num_steps // plan.env_count, _PATIENCE), LONGEST_TIME_LIMIT)
        self._scouted: int | None = None
        """The seed of the run in which a long episode has been followed."""
        self.returns = np.zeros(0)
        """Those of the latest evaluation."""
        self.latest: tuple[int, int] | None = None
        """Its step and seed."""
        self.steps = 0
        """All that it has taken."""
        self.ledger: Ledger | None = None

    @property
    def longest(self) -> int:
        """The most steps that an episode can take."""
        return min(self.max_steps, time_limit(self.env) or self.max_steps)

    def keep_to(self, ledger: Ledger) -> None:
        """Episodes are charged to it, and cut off where it could not afford a whole one."""
        self.ledger = ledger
        if self._is_default_cut and np.isfinite(ledger.ceiling):
            self._first_cut = self.max_steps = ledger.cut(time_limit(self.env), self._patience)

    def evaluate(
        self, run_seed: int, step: int, seed: int | None = None, allowance: Allowance = UNLIMITED
    ) -> Row:
        """`seed` draws other episodes than the run's own, of the same problem."""
        seed = run_seed if seed is None else seed
        request = functools.partial(Request, run_seed, seed, step, Player.AGENT)
        if self._scouted != run_seed:
            self.max_steps = self._first_cut
        self.info.initialize()
        played = self._charged(request(self.max_steps, range(self._episodes), allowance))
        returns, lengths, cut, *_ = played
        if cut.any() and self._is_default_cut and self._scouted != run_seed:
            self._scouted, scout = run_seed, int(cut.argmax())
            if self.ledger and np.isfinite(self.ledger.ceiling):
                warn(
                    f"An evaluation episode had not ended after {self.max_steps:,} steps, so "
                    "eval_return covers only those. A run of this length affords no more, unless "
                    f"you set train_eval.eval_episodes. {TIME_LIMIT_ADVICE}"
                )
            elif not self._charged(request(self._patience, range(scout, scout + 1))).is_cut.any():
                self.max_steps = self._patience
                return self.evaluate(run_seed, step, seed, allowance)
            else:
                warn(
                    f"An evaluation episode had not ended after {self._patience:,} steps, so "
                    f"eval_return covers only the first {self.max_steps:,} of each. If an episode "
                    f"is longer, raise Evaluation.max_episode_steps. {TIME_LIMIT_ADVICE}"
                )
        if not np.isfinite(returns).all():
            raise TrainingError(f"At step {step:,}, an evaluation's return was NaN or infinite.")
        self.returns, self.latest = returns, (step, seed)
        return {
            "eval_return": float(np.mean(returns)),
            "eval_return_sd": float(np.std(returns, ddof=1)) if len(returns) > 1 else None,
            "eval_episode_length": float(np.mean(lengths)),
            **({"eval_episodes": len(returns)} if self.ledger else {}),
            **({"eval_cut_at": self.max_steps} if cut.any() and self._is_default_cut else {}),
            **self.info.means(EVALUATION),
        }

    def sample(
        self, player: Player, seed: int, step: int, cut: int, allowance: Allowance, group: int = 0
    ) -> Episodes:
        """A group of episodes, or all that a limited `allowance` affords, cut off after `cut` steps
        at the latest. Those of group 0 start as an evaluation's do.
        """
        count = max(self._side_by_side, min(self._episodes, MOST_SIDE_BY_SIDE))
        numbers = range(count if allowance is UNLIMITED else _MOST_SAMPLED)
        cut = min(cut, self.max_steps)
        starts = seed + (group << 32)
        return self._charged(Request(seed, starts, step, player, cut, numbers, allowance))

    def _place_of(self, number: int, run_seed: int, seed: int) -> int:
        """Among recorded days, where those that are held out come after the evaluation's own."""
        return number + self._episodes * (seed == held_out_seed(run_seed))

    def _charged(self, request: Request) -> Episodes:
        played, allowance = self._play(request), request.allowance
        self.steps += self.width * (steps := played.steps or int(played.lengths.sum()))
        if self.ledger and np.isfinite(allowance.steps):
            self.ledger.spent += steps + allowance.copies * allowance.replay
        return played

    @abstractmethod
    def _play(self, request: Request) -> Episodes: ...

    def _act(
        self, observation: Nest, keys: Keys, step: tf.Tensor, time: tf.Tensor, player: tf.Tensor
    ) -> tf.Tensor:
        """A finished episode's row is never looked at again, so memory starts only at time 0."""
        size = self._side_by_side
        memory = self._actor.carried(self._memory, tf.fill([size], time == 0))
        decision = self._actor.act(observation, memory, keys.fold("act"), step)
        specs.assign(self._memory, decision.state)
        if not (self.knows_actions or self._settings.epsilon):
            return decision.action
        action, mask = tf.convert_to_tensor(decision.action), masks.mask_of(observation)
        is_random = tf.fill([size], player == Player.RANDOM.value)
        if self._settings.epsilon:
            is_random |= keys.fold("explore").uniform() < self._settings.epsilon
        for chosen, other in (
            (is_random, self._actions.uniform(keys.fold("random"), mask)),
            (tf.fill([size], player == Player.IDLE.value), self._actions.idle(size, mask)),
        ):
            action = specs.select_rows(chosen, tf.cast(other, action.dtype), action)
        return action

    def _at_bounds(self, action: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        """Summed over the rows, each of which `counts` 1 or 0."""
        if not isinstance(self._actions, RealActions):
            return tf.zeros([], tf.float64)
        return tf.reduce_sum(self._actions.at_bounds(action) * counts[:, None, None], axis=0)


def start_keys(env: Env, run_seed: int, seed: int) -> Keys:
    """A bandit's seed defines the problem, so that much is shared with training."""
    is_bandit = isinstance(env, Bandit)
    return Keys(run_seed).fold("problem") if is_bandit else Keys(seed).fold("evaluation start")


def episode_keys(seed: tf.Tensor, episodes: tf.Tensor, time: tf.Tensor) -> Keys:
    return Keys(seed).fold("evaluation").fold(episodes).fold(time)


class TensorEvaluator(Evaluator):
    """Plays all episodes side by side, in one compiled program."""

    def __init__(self, env: TensorEnv | Bandit, actor: Actor, episodes: int, plan: Plan) -> None:
        super().__init__(env, actor, episodes, plan, episodes)
        self._compiled_play = compiled(self._play_all)

    def _play(self, request: Request) -> Episodes:
        run_seed, seed, step, player, max_steps, numbers, _ = request
        keys = start_keys(self.env, run_seed, seed)
        state = tensor_envs.initial_state(self.env, keys, self._episodes)
        played = self._compiled_play(state, np.array([seed, step, player, max_steps]))
        returns, lengths, is_cut, at_bounds = (each.numpy() for each in played[:4])
        return Episodes(returns[numbers], lengths[numbers], is_cut[numbers], at_bounds)

    def _play_all(self, state: Nest, counters: tf.Tensor) -> Episodes:
        seed, step, player, max_steps = tf.unstack(counters)
        episodes = tf.range(self._episodes, dtype=tf.int64)

        def unfinished(time: tf.Tensor, state: Nest, so_far: Episodes) -> tf.Tensor:
            return tf.reduce_any(so_far.is_cut) & (time < max_steps)

        def play_step(time: tf.Tensor, state: Nest, so_far: Episodes) -> Nest:
            keys, open_ = episode_keys(seed, episodes, time), so_far.is_cut
            state, transition, _ = tensor_envs.advance(
                self.env,
                state,
                lambda observation: self._act(observation, keys, step, time, player),
                step + episodes,
                keys.fold("env"),
            )
            more = Episodes(
                so_far.returns + tf.where(open_, transition.reward, 0),
                so_far.lengths + tf.cast(open_, tf.int64),
                open_ & ~(transition.terminated | transition.truncated),
                so_far.at_bounds + self._at_bounds(transition.action, tf.cast(open_, tf.float64)),
            )
            return time + 1, state, more

        zeros, reals = tf.zeros_like(episodes), tf.zeros_like(episodes, tf.float64)
        at_bounds = self._at_bounds(self._actions.idle(self._episodes), reals)
        start = (zeros[0], state, Episodes(reals, zeros, zeros == 0, at_bounds))
        return tf.while_loop(unfinished, play_step, start)[-1]


class HostEvaluator(Evaluator):
    """Plays the episodes in groups, one on each copy that it can have."""

    def __init__(
        self,
        copies: Copies,
        actor: Actor,
        episodes: int,
        plan: Plan,
        side_by_side: int,
    ) -> None:
        super().__init__(copies.envs[0], actor, episodes, plan, side_by_side)
        self._copies = copies
        observation, action = specs.batched(
            [self.env.observation_spec, self._actions.spec], side_by_side
        )
        self._choose = host_programs.make(
            plan, self._act_in_group, [observation, tf.TensorSpec([5], tf.int64)], action
        )

    @global_random.borrowed()
    def _play(self, request: Request) -> Episodes:
        run_seed, seed, _, player, max_steps, numbers, allowance = request
        groups, so_far, longest = [], list[int](), min(max_steps, self.longest)
        with self.copies(run_seed, seed, numbers.start, allowance) as envs:
            while count := allowance.next_group(so_far, len(numbers), longest):
                wanted = numbers[len(so_far) :][:count]
                for first in wanted[:: len(envs)]:
                    group = envs[: wanted.stop - first]
                    groups.append(self._play_group(group, request, first))
                    so_far += groups[-1].lengths.tolist()
                    if len(numbers) == self._episodes and player == Player.AGENT:
                        for env in group:
                            self.info.add(env.figures())
        *each, at_bounds = zip(*(group[:4] for group in groups), strict=True)
        returns, lengths, is_cut = map(np.concatenate, each)
        return Episodes(returns, lengths, is_cut, np.sum(at_bounds, axis=0))

    @contextlib.contextmanager
    def copies(
        self, run_seed: int, seed: int, first: int = 0, allowance: Allowance = UNLIMITED
    ) -> Iterator[list[CheckedEnv]]:
        """Those on which to play the episodes from `first` on."""
        is_paid = self.ledger and np.isfinite(self.ledger.ceiling)
        prefers_new = allowance.replay > _LONGEST_REPLAY and not is_paid
        count = min(self._side_by_side, allowance.copies)
        with self._copies.to_evaluate(count, prefers_new) as (envs, is_new):
            passed = self._place_of(first + allowance.skipped, run_seed, seed)
            for number in range(passed if is_new else 0):
                envs[0].reset(host_envs.evaluation_seed(seed, number))
            yield envs

    def _play_group(self, envs: list[CheckedEnv], request: Request, first: int) -> Episodes:
        """`first` is the number of its first episode."""
        _, seed, step, player, max_steps, *_ = request
        size = len(envs)
        observations = [
            env.reset(host_envs.evaluation_seed(seed, first + index))
            for index, env in enumerate(envs)
        ]
        observations += observations[:1] * (self._side_by_side - size)
        returns, lengths, open_ = np.zeros(size), np.zeros(size, int), [*range(size)]
        played: list[np.ndarray] = []

        def arguments() -> list[Nest]:
            require_finite(batch := host_envs.stack(observations), step)
            return [batch, np.array([seed, step, first, len(played), player])]

        def play(actions: np.ndarray) -> list[Nest] | None:
            played.append(actions[open_])
            for index in open_.copy():
                observation, reward, *endings = envs[index].step(actions[index])
                returns[index] += reward
                lengths[index] += 1
                if any(endings):
                    open_.remove(index)
                else:
                    observations[index] = observation
            return arguments() if open_ and len(played) < max_steps else None

        self._choose.repeat(arguments(), play)
        at_bounds = self._at_bounds(np.concatenate(played), np.ones(lengths.sum()))
        return Episodes(returns, lengths, np.isin(range(size), open_), at_bounds.numpy())

    def _act_in_group(self, observation: Nest, counters: tf.Tensor) -> tf.Tensor:
        seed, step, first, time, player = tf.unstack(counters)
        episodes = first + tf.range(self._side_by_side, dtype=tf.int64)
        action = self._act(observation, episode_keys(seed, episodes, time), step, time, player)
        return tf.cast(action, self._actions.spec.dtype)


def require_finite(batch: Nest, step: int) -> None:
    for name, values in specs.named("observation", batch).items():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise TrainingError(f"At step {step:,}, an evaluation's {name} was NaN or infinite.")
