"""Evaluation on a batch or a game, round after round."""

import contextlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components.actor import Actor
from rl_train.loop import host_programs
from rl_train.loop.evaluation import (
    Episodes,
    Evaluator,
    Player,
    Request,
    episode_keys,
    require_finite,
)
from rl_train.loop.settings import Plan
from rl_train.runtime import global_random
from rl_train.specs import Nest
from rl_train.vector import host_envs
from rl_train.vector.copies import Copies
from rl_train.vector.rounds import Round
from rl_train.vector.row_checks import CheckedRows


class RowsEvaluator(Evaluator):
    """A round costs the same however many of its rows count, so an allowance buys whole rounds."""

    def __init__(self, copies: Copies, actor: Actor, episodes: int, plan: Plan) -> None:
        env = copies.envs[0]
        assert env.row_simulator is not None
        self.width = size = env.row_simulator.size
        super().__init__(env, actor, episodes, plan, size)
        self._copies, self.in_a_round = copies, 1 if env.row_simulator.are_agents else size
        flag = tf.TensorSpec((), tf.bool)
        *rows, action = specs.batched([env.observation_spec, flag, self._actions.spec], size)
        self._choose = host_programs.make(
            plan, self._act_on_rows, [*rows, tf.TensorSpec([5], tf.int64)], action
        )

    @contextlib.contextmanager
    def rows(self, run_seed: int, seed: int, first: int = 0) -> Iterator[CheckedRows]:
        """On which to play the episodes from `first` on."""
        with self._copies.to_evaluate(1, prefers_new=False) as ([checked], is_new):
            rows = CheckedRows(checked.env)
            passed = self._place_of(first, run_seed, seed)
            for number in range(0, passed * is_new, self.in_a_round):
                rows.reset(host_envs.evaluation_seed(seed, number))
            yield rows

    @global_random.borrowed()
    def _play(self, request: Request) -> Episodes:
        run_seed, seed, step, player, max_steps, numbers, allowance = request
        logs = len(numbers) == self._episodes and player == Player.AGENT
        numbers = numbers[: int(min(allowance.most, len(numbers)))]
        fewest = -(-allowance.purpose.fewest // self.in_a_round)
        allowance = allowance._replace(purpose=allowance.purpose._replace(fewest=fewest))
        firsts, longest = numbers[:: self.in_a_round], min(max_steps, self.longest)
        times, results, at_bounds = list[int](), [], []
        with self.rows(run_seed, seed, numbers.start + allowance.skipped) as rows:
            while allowance.next_group(times, len(firsts), longest):
                played = Round(rows, seed, range(first := firsts[len(times)], numbers.stop))
                taken = self._play_round(played, [seed, step, first, 0, player], max_steps)
                times.append(played.time)
                results.append(played.results())
                # A game's length is the mean of its agents', and so is this.
                counts = np.full(len(taken), results[-1][1].sum() / len(taken))
                at_bounds.append(self._at_bounds(taken, counts).numpy())
                for figures in played.figures() if logs else ():
                    self.info.add(figures)
        returns, lengths, is_cut = map(np.concatenate, zip(*results, strict=True))
        return Episodes(returns, lengths, is_cut, np.sum(at_bounds, axis=0), sum(times))

    def _play_round(self, played: Round, counters: list[int], max_steps: int) -> np.ndarray:
        """Gives the actions that counted."""
        taken: list[np.ndarray] = []

        def arguments() -> list[Nest]:
            require_finite(observation := played.rows.observation, step=counters[1])
            counters[3] = played.time
            return [observation, played.rows.is_active, np.array(counters)]

        def play(actions: np.ndarray) -> list[Nest] | None:
            taken.append(actions[played.counts])
            played.step(actions)
            return arguments() if played.counts.any() and played.time < max_steps else None

        self._choose.repeat(arguments(), play)
        return np.concatenate(taken)

    def _act_on_rows(
        self, observation: Nest, is_active: tf.Tensor, counters: tf.Tensor
    ) -> tf.Tensor:
        seed, step, first, time, player = tf.unstack(counters)
        rows = first * self.width + tf.range(self.width, dtype=tf.int64)
        action = self._act(observation, episode_keys(seed, rows, time), step, time, player)
        # An agent that joins later starts with no memory.
        specs.assign(self._memory, self._actor.carried(self._memory, ~is_active))
        return tf.cast(action, self._actions.spec.dtype)
