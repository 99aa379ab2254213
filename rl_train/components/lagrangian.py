"""Keeps any agent within limits, by charging it for each cost at a price that it finds as it goes.

The agent learns from reward - multiplier × cost. The policy that is handed over is greedy, and its
costs are not those of one that explores. So the environments take turns at playing greedily, and
each multiplier follows those episodes alone, by proportional and integral control (Stooke et al.,
2020, arXiv:2007.03964). The control is of its logarithm, and time is a share of the run's budget,
so no units matter.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components.wrappers import Wrapper
from rl_train.interfaces import Agent, Batch, Decision, Transition, Update
from rl_train.keys import Keys
from rl_train.samplers import Rollout
from rl_train.specs import Nest, Variables

_TURNS = 4  # An environment is greedy in one of so many turns.
_SHORTEST_TURN = 64  # In steps. A turn ends with an episode.
_LONGEST_GREEDY = 10_000  # In steps: a greedy policy may go round in circles for ever.

# Each pair is a value at the start of the run and at its end: the agents settle too.
_MEMORY = 0.01, 0.025  # The share of the run over which the greedy episodes' costs are averaged.
_INTEGRAL_GAIN = 16.0, 6.0
_PROPORTIONAL_GAIN = 0.7, 0.5
# A policy may flip between one over the limit and one under it, and should end under it.
_FALL_TO_RISE = 1.0, 0.6
_HIGHEST = 10.0, 1_000.0  # In natural prices, as is the next.
_LOWEST = 0.02
_LARGEST_MOVE = 0.7
# A policy that learns from rollouts drifts until the price is right, and so swings unless it is
# damped. One that learns values goes to the best for each price, and would only follow the noise.
_DAMPING_WITH_REPLAY = 0.35
_MARGIN = 0.02  # How far below its limit a cost is held.


class Multipliers:
    """One for each limit, as a multiple of its natural price: the standard deviation of all
    episodes' returns over that of their costs. With all variables at 0, costs are free.
    """

    def __init__(self, limits: list[float], budget: int, damping: float = 1) -> None:
        self._limits, self._budget, self._damping = np.array(limits, np.float64), budget, damping
        size = len(limits)
        shapes: dict[str, Any] = {
            "value": [size],
            "is_on": [size],
            "integral": [size],
            # Of all episodes' returns and costs.
            "count": [],
            "mean": [1 + size],
            "squares": [1 + size],
            # Of the latest greedy episodes' costs.
            "recent_count": [],
            "recent_sum": [size],
        }
        self.variables = {name: specs.zero_variable(shapes[name], tf.float64) for name in shapes}

    def add_episodes(self, totals: tf.Tensor, counts: tf.Tensor) -> None:
        """`totals` are [B, 1 + limits], the return first. Each row `counts` [B, 1] as 1 or 0."""
        own = self.variables
        count, before = own["count"] + tf.reduce_sum(counts), own["mean"].value()
        mean = before + tf.reduce_sum(counts * (totals - before), 0) / count
        squares = own["squares"] + tf.reduce_sum(counts * (totals - before) * (totals - mean), 0)
        specs.assign([own["count"], own["mean"], own["squares"]], [count, mean, squares])

    def follow(
        self, costs: tf.Tensor, counts: tf.Tensor, steps: tf.Tensor, step: tf.Tensor
    ) -> None:
        """Takes in greedy episodes, the first to end for so many `steps`."""
        own = self.variables
        elapsed, now = (tf.cast(each, tf.float64) / self._budget for each in (steps, step))

        def at_present(ends: tuple[float, float]) -> tf.Tensor:
            return ends[0] * (ends[1] / ends[0]) ** tf.minimum(now, 1)

        kept = tf.exp(-elapsed / at_present(_MEMORY))
        count = kept * own["recent_count"] + tf.reduce_sum(counts)
        total = kept * own["recent_sum"] + tf.reduce_sum(counts * costs, 0)

        spread = tf.sqrt(tf.nn.relu(own["squares"]) / own["count"])
        spread = tf.where(spread > 1e-9 * tf.abs(own["mean"]), spread, 0)  # Less is rounding.
        price = tf.math.divide_no_nan(spread[0], spread[1:])
        # A cost is judged against its limit's size, unless most of that never varies.
        size = tf.minimum(np.abs(self._limits), 2 * spread[1:])
        excess = total / count - (self._limits - _MARGIN * size)
        error = tf.clip_by_value(tf.math.divide_no_nan(excess, size + 0.1 * spread[1:]), -1, 1)

        # Costs are free until a limit is first broken. An agent that has gone far past it is slow
        # to come back, so the multiplier then starts at once from the natural price.
        is_on = tf.maximum(own["is_on"], tf.cast((error > 0) & (price > 0), tf.float64))
        rate = tf.minimum(at_present(_INTEGRAL_GAIN) * elapsed, _LARGEST_MOVE)
        rate *= is_on * tf.where(error < 0, at_present(_FALL_TO_RISE), 1)
        bounds = np.log(_LOWEST), tf.math.log(at_present(_HIGHEST))
        integral = tf.clip_by_value(own["integral"] + rate * error, *bounds)
        factor = tf.exp(integral + self._damping * at_present(_PROPORTIONAL_GAIN) * error)
        value = is_on * price * tf.nn.relu(factor - _LOWEST)
        names = "recent_count", "recent_sum", "is_on", "integral", "value"
        specs.assign([own[name] for name in names], [count, total, is_on, integral, value])


class Lagrangian(Wrapper):
    """`limits` bound the mean of an episode's sum of each of `Transition.costs`.

    An agent with a replay learns from the greedy steps too. For one that learns from its own
    rollouts, they have a weight of 0.
    """

    def __init__(
        self, inner: Agent, limits: Mapping[str, float], num_envs: int, budget: int
    ) -> None:
        super().__init__(inner)
        self._names = tuple(f"{key}_multiplier" for key in limits)
        self.statistic_names = (*inner.statistic_names, *self._names)
        self._is_on_policy = isinstance(self.sampler, Rollout)
        damping = 1 if self._is_on_policy else _DAMPING_WITH_REPLAY
        self._multipliers = Multipliers(list(limits.values()), budget, damping)
        self._open = {
            "totals": specs.zero_variable([num_envs, 1 + len(limits)], tf.float64),
            "turn": specs.zero_variable([num_envs], tf.int64),
            "turn_steps": specs.zero_variable([num_envs], tf.int64),
            "unjudged_steps": specs.zero_variable(dtype=tf.int64),
        }

    def initialize(self, keys: Keys) -> None:
        super().initialize(keys)
        specs.clear([self._multipliers.variables, self._open])

    def after_warm_start(self) -> None:
        super().after_warm_start()
        specs.clear(self._open)

    def act(self, observation: Nest, keys: Keys, step: tf.Tensor, **options: Any) -> Decision:
        decision = super().act(observation, keys, step, **options)
        if not options.get("explore"):
            return decision
        greedy = super().act(observation, keys, step, **options | {"explore": False})
        is_greedy = self._has_greedy_turn() & (self._open["turn_steps"] < _LONGEST_GREEDY)
        action, state = specs.select_rows(
            is_greedy,
            *(
                tf.nest.map_structure(tf.convert_to_tensor, (each.action, each.state))
                for each in (greedy, decision)
            ),
        )
        extras = (decision.extras, is_greedy) if self._is_on_policy else decision.extras
        return Decision(action, extras=extras, state=state)

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        own, ended = self._open, transition.terminated | transition.truncated
        is_cleared = tf.cast(ended, tf.float64)[:, None]
        if tf.is_tensor(transition.is_active):  # An idle row looks like an episode of one step.
            ended &= transition.is_active
        totals = own["totals"] + tf.concat([transition.reward[:, None], transition.costs], 1)
        turn_steps, is_judged = own["turn_steps"] + 1, ended & self._has_greedy_turn()
        steps = own["unjudged_steps"] + ended.shape[0]
        every, greedy = (tf.cast(each, tf.float64)[:, None] for each in (ended, is_judged))
        multipliers, any_judged = self._multipliers, tf.reduce_any(is_judged)
        tf.cond(tf.reduce_any(ended), lambda: multipliers.add_episodes(totals, every), lambda: None)
        tf.cond(
            any_judged, lambda: multipliers.follow(totals[:, 1:], greedy, steps, step), lambda: None
        )
        is_over = ended & (turn_steps >= _SHORTEST_TURN)
        following = {
            "totals": totals * (1 - is_cleared),
            "turn": own["turn"] + tf.cast(is_over, tf.int64),
            "turn_steps": turn_steps * tf.cast(~is_over, tf.int64),
            "unjudged_steps": steps * tf.cast(~any_judged, tf.int64),
        }
        specs.assign(own, following)
        self.inner.observe(transition._replace(reward=self._priced(transition), costs=()), step)

    def prepare(self, rollout: Batch, step: tf.Tensor) -> Nest:
        return super().prepare(rollout, step), rollout.extras[1]

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        update = super().update(batch, keys, step)
        values = zip(self._names, tf.unstack(self._multipliers.variables["value"]), strict=True)
        return Update(update.errors, update.statistics | dict(values))

    def learner_variables(self) -> Variables:
        own = self._multipliers.variables | self._open
        return super().learner_variables() | specs.named("limits", own)

    def _has_greedy_turn(self) -> tf.Tensor:
        turn = self._open["turn"]
        return (turn + np.arange(1, 1 + turn.shape[0])) % _TURNS == 0

    def _priced(self, rows: Batch | Transition) -> tf.Tensor:
        return rows.reward - tf.reduce_sum(rows.costs * self._multipliers.variables["value"], -1)

    def _seen_batch(self, batch: Batch) -> Batch:
        batch = dataclasses.replace(batch, reward=self._priced(batch), costs=())
        if not self._is_on_policy:
            return batch
        extras, is_greedy = batch.extras
        counts = tf.cast(~is_greedy, tf.float32)
        weight = batch.weight * tf.math.divide_no_nan(counts, tf.reduce_mean(counts))
        return dataclasses.replace(batch, extras=extras, weight=weight)
