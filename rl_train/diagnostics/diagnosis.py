"""Why a run has not learned: each finding is a function of the evidence, so a restart agrees.

Returns are compared only with each other and with their own noise, so their units do not matter.
"""

import functools
import math
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from rl_train.comparisons.means import Mean
from rl_train.documents.wording import number
from rl_train.storage.figure_names import EVAL_SUCCESS
from rl_train.storage.run_folder import Row

_ROUNDING = 1e-9
_FEWEST_EPISODES = 5
_FEWEST_DECISIONS = 200
_RANDOM_REGRET = 0.9  # Of uniform's.
_DIVERGED = 10  # Times the largest value that the returns bear out.
_MUCH_WORSE = 0.4  # Of the best policy's gain over a random one.
_SLIGHT = 0.1  # Of what the greedy policy loses.
_AT_ONCE = 2  # Steps.
_WITHIN_REACH = 10  # Times the policy's episode: a random one ends as soon, so that is no feat.
_STILL_RISING = 0.12  # Of the whole gain, in the last fifth. A straight line has 0.2.
_SLOW_STEP = 0.001  # Seconds. With a faster one, more updates take more time than they save.


TITLES = {
    "no_update": "No update was made",
    "rows_seen_before": "Scored on rows that it has seen",
    "no_reward": "No reward was ever seen",
    "values_diverge": "Values diverge",
    "ends_early": "It has learned to end its episodes at once",
    "greedy_is_worse": "The greedy policy is much worse than the one that explores",
    "no_better_than_random": "No better than random",
    "no_better_than_idle": "No better than doing nothing",
    "no_better_than_baseline": "No better than your controller",
    "worse_than_best": "The last policy is much worse than the best",
    "actions_at_bounds": "Actions sit at their bounds",
    "entropy_collapsed": "Entropy has collapsed",
    "still_improving": "Still improving at the end",
    "slow_simulator": "Most of the time went on the simulator",
}


class Score(NamedTuple):
    """The returns of some episodes."""

    mean: float
    sd: float | None
    episodes: int
    length: float
    cut_at: int | None = None
    """The step at which some were cut off, if any were."""

    def beats(self, other: "Score", errors: float = 2) -> bool:
        """By more than this many standard errors. One with no `sd` borrows the other's."""
        fallback = self.sd or other.sd or 0.0
        variance = sum(
            (fallback if each.sd is None else each.sd) ** 2 / each.episodes
            for each in (self, other)
        )
        margin = errors * math.sqrt(variance) + _ROUNDING * abs(other.mean)
        return self.mean - other.mean > margin


class Saturation(NamedTuple):
    """Shares of the greedy policy's continuous actions."""

    at_a_bound: float
    at_one_bound: float
    """At the same end every time, for the number of which that is least true."""


@dataclass
class Evidence:
    """What a finished run is judged on: its metric rows, and a few episodes of simple policies."""

    rows: list[Row]
    eval_episodes: int = 0
    discount: float = 0.99
    random: Score | None = None
    idle: Score | None = None
    """Of a policy that always plays 0, or the first allowed action."""
    saturation: Saturation | None = None
    collapsed_entropy: float | None = None
    """Below this, a policy over these actions has as good as no spread."""
    best_step: int | None = None
    """Of an earlier policy that the run recommends for its return."""
    stopped_early: bool = False
    is_evaluated_as_trained: bool = False
    """Whether exploration is all that sets a training episode apart from an evaluation's."""
    table_rows: int | None = None
    """For a bandit on a table, the steps after which its rows repeat."""
    scores_seen_rows: bool = False
    """Whether the closing figures come from rows that the agent had learned from."""
    step_seconds: float = 0.0
    """What the run waits for a step of its simulator, if an agent that needs fewer would suit."""
    steps_per_second: float | None = None

    @functools.cached_property
    def evaluations(self) -> dict[int, Score]:
        """By step."""
        return {
            row["step"]: Score(
                row["eval_return"],
                row["eval_return_sd"],
                max(row.get("eval_episodes", self.eval_episodes), 1),
                row["eval_episode_length"],
            )
            for row in self.rows
            if row.get("eval_return") is not None
        }

    @property
    def last(self) -> Score | None:
        return self.evaluations.get(self.rows[-1]["step"])

    @functools.cached_property
    def training(self) -> dict[int, Score]:
        """By step, the episodes that ended since the row before. Their spread is not logged."""
        counts = (0, *(row["episodes"] for row in self.rows))
        return {
            row["step"]: Score(row["return"], None, row["episodes"] - before, row["episode_length"])
            for row, before in zip(self.rows, counts, strict=False)
            if row["return"] is not None and row["episodes"] > before
        }

    @property
    def scores(self) -> list[Score]:
        """Every return that the run has seen."""
        return [*self.training.values(), *self.evaluations.values(), *filter(None, [self.random])]

    def late(self, name: str) -> float | None:
        """The last value of a figure."""
        return next((row[name] for row in reversed(self.rows) if row.get(name) is not None), None)

    def in_parts(self, scores: dict[int, Score], count: int) -> list[Score]:
        """Pooled over each of `count` equal parts of the run. Empty parts are left out."""
        end = self.rows[-1]["step"]
        # A warm start may have taken up the count of another run.
        gap = self.rows[1]["step"] - self.rows[0]["step"] if len(self.rows) > 1 else end
        start = max(0, self.rows[0]["step"] - gap)
        parts: dict[int, list[Score]] = {}
        for step, score in scores.items():
            parts.setdefault(round(count * (step - start) / (end - start) + 0.25), []).append(score)
        return [pooled(part) for part in parts.values()]


def pooled(scores: list[Score]) -> Score:
    """Where the episodes' own spread is unknown, that of the means stands in for it."""
    weights = [score.episodes for score in scores]
    mean = statistics.fmean([score.mean for score in scores], weights)
    sd = None
    if known := [score.sd**2 for score in scores if score.sd is not None]:
        sd = math.sqrt(statistics.fmean(known))
    elif len(scores) > 1:
        squares = sum(score.episodes * (score.mean - mean) ** 2 for score in scores)
        sd = math.sqrt(squares / (len(scores) - 1))
    length = statistics.fmean([score.length for score in scores], weights)
    return Score(mean, sd, sum(weights), length)


def diagnose(run: Evidence) -> dict[str, str]:
    """Each finding's detail, by its name. Causes come before their effects."""
    slow = _slow_simulator(run)
    return _of_learning(run) | ({"slow_simulator": slow} if slow else {})


def _slow_simulator(run: Evidence) -> str | None:
    """The one finding that goes by a clock, so it gives no figure that would differ next time."""
    if run.step_seconds < _SLOW_STEP or run.step_seconds * (run.steps_per_second or 0) < 0.5:
        return None
    return "The run spent longer waiting for the simulator's steps than learning from them."


def _of_learning(run: Evidence) -> dict[str, str]:
    if run.rows[-1].get("updates") == 0:
        return {"no_update": "The run ended before the agent's first update."}
    if fallen := _worse_than_best(run):  # The run hands over the best, which has learned.
        causes = {"values_diverge": _values_diverge(run), "worse_than_best": fallen}
        return {name: detail for name, detail in causes.items() if detail}
    is_bandit = "cumulative_regret" in run.rows[-1]
    if is_bandit:
        details = {"no_better_than_random": _regret_of_random(run)}
    else:
        details = {"no_reward": _no_reward(run), "values_diverge": _values_diverge(run)}
        # Either of these explains a poor score, and the other findings' advice would not cure it.
        for name, check in (("ends_early", _ends_early), ("greedy_is_worse", _greedy_is_worse)):
            if not any(details.values()) and (detail := check(run)):
                return {name: detail}
    if not (is_bandit or details["no_reward"]):
        details["no_better_than_random"] = _no_better_than_random(run)
        if not details["no_better_than_random"]:
            details["no_better_than_idle"] = _no_better_than_idle(run)
    # A sure policy, or one that steers hard, is no fault while it does well.
    is_poor = any(details.values())
    details["actions_at_bounds"] = _actions_at_bounds(run, is_poor)
    details["rows_seen_before"] = _rows_seen_before(run)
    if is_poor:
        details["entropy_collapsed"] = _entropy_collapsed(run)
    elif not (is_bandit or run.stopped_early):
        details["still_improving"] = _still_improving(run)
    return {name: detail for name in TITLES if (detail := details.get(name))}


def _rows_seen_before(run: Evidence) -> str | None:
    if not run.scores_seen_rows:
        return None
    return (
        f"The table has {run.table_rows:,} rows, not counting copies. The last returns come from "
        "rows that the agent had already played, and may know by heart."
    )


def _regret_of_random(run: Evidence) -> str | None:
    last = run.rows[-1] | {"step": min(run.rows[-1]["step"], run.table_rows or math.inf)}
    earlier = (row for row in reversed(run.rows) if row["step"] <= 0.75 * last["step"])
    first = next(earlier, {})
    steps, regret, uniform = (
        last[name] - first.get(name, 0) for name in ("step", "cumulative_regret", "uniform_regret")
    )
    if steps < _FEWEST_DECISIONS or not 0 < _RANDOM_REGRET * uniform <= regret:
        return None
    which = "new rows" if run.table_rows else "steps"
    return f"Over the last {steps:,} {which}, regret was {regret / uniform:.0%} of uniform's."


def _no_reward(run: Evidence) -> str | None:
    """A constant -1 a step tells as little as 0, unless episodes differ in length."""
    scores = run.scores
    if len(scores) < 2 or sum(score.episodes for score in scores) < _FEWEST_EPISODES:
        return None
    first = scores[0].mean
    if any(not math.isclose(s.mean, first) or (s.sd or 0) > 1e-9 * abs(first) for s in scores):
        return None
    return f"Every episode returned {number(first)}, so nothing tells one action from another."


def _values_diverge(run: Evidence) -> str | None:
    values = [row["q_value"] for row in run.rows if row.get("q_value") is not None]
    # A network's first outputs may be far from small rewards, without any growth.
    if not (values and run.scores) or abs(values[-1]) < 2 * abs(values[0]):
        return None
    horizon = 1 / (1 - run.discount) if run.discount < 1 else 1
    # A value reaches past a time limit, so it may be more than a short episode's return.
    most = max((abs(s.mean) + (s.sd or 0)) * max(1, horizon / s.length) for s in run.scores)
    bonuses = (abs((row.get("temperature") or 0) * (row.get("entropy") or 0)) for row in run.rows)
    most += horizon * max(bonuses)
    if not 0 < _DIVERGED * most < abs(values[-1]):
        return None
    return f"q_value is {values[-1]:.3g}, and the returns bear out about {most:.3g} in size."


def _beats(run: Evidence, rival: Score) -> bool:
    """A few noisy episodes cannot show a gain that training's many do, unless they gainsay it."""
    assert run.last is not None
    if run.last.beats(rival):
        return True
    if not run.training:
        return False
    late = run.in_parts(run.training, 3)[-1]
    late = late._replace(sd=max(each.sd or 0 for each in (late, run.last, rival)))
    agrees = run.last.sd != 0 and not late.beats(run.last, errors=3)
    return agrees and late.beats(rival, errors=2.5)


def _ends_early(run: Evidence) -> str | None:
    """Where every step costs, giving up pays. So does reaching a goal, but that takes some steps,
    and brings no penalty.
    """
    last, random = run.last, run.random
    if not (last and random) or last.mean > 0 or run.late(EVAL_SUCCESS):
        return None
    if not (random.length > 1.1 * last.length and last.beats(random)):
        return None
    is_fined = last.mean / last.length < 1.1 * random.mean / random.length
    if last.length >= _AT_ONCE and not (is_fined and random.length < _WITHIN_REACH * last.length):
        return None
    return (
        f"Its episodes last {last.length:.3g} steps, and a random policy's {random.length:,.1f}. "
        "It returns more only because it pays for fewer steps."
    )


def _greedy_is_worse(run: Evidence) -> str | None:
    """At each of the late evaluations, since one alone may show a policy that has just fallen."""
    if not (run.is_evaluated_as_trained and run.last and run.random and run.training):
        return None
    late = run.in_parts(run.training, 10)[-1]
    late = late._replace(sd=max(each.sd or 0 for each in (late, run.last, run.random)))
    greedy = [run.last, *list(run.evaluations.values())[-2:]]
    # A few dozen random episodes may be ahead by luck, though by little beside the greedy loss.
    is_far = run.random.mean - late.mean > _SLIGHT * (late.mean - run.last.mean)
    if (is_far and run.random.beats(late)) or not all(
        late.beats(each, errors=3) for each in greedy
    ):
        return None
    if late.mean - run.last.mean < _MUCH_WORSE * (late.mean - run.random.mean):
        return None
    # Where chance does as well as training, the greedy policy is blamed only if it gets stuck.
    if not (late.beats(run.random) or run.last.length > 2 * late.length):
        return None
    return (
        f"Training episodes, which explore, return {number(late.mean)}, and greedy ones "
        f"{number(run.last.mean)}. Always taking the best action may catch the policy in a loop."
    )


def _no_better_than_random(run: Evidence) -> str | None:
    if not (run.last and run.random) or _beats(run, run.random):
        return None
    noise = ", which is within the noise" if run.last.mean > run.random.mean else ""
    return (
        f"The last policy returns {number(run.last.mean)} and a random one "
        f"{number(run.random.mean)}{noise}."
    )


def _no_better_than_idle(run: Evidence) -> str | None:
    """Where moves cost and the goal is far, the first thing that an agent learns is to stop."""
    if not (run.last and run.random and run.idle and run.idle.beats(run.random)):
        return None
    waits = run.last.length > 1 and run.last.length >= 0.99 * run.idle.length
    if not waits or run.last.mean > 0 or _beats(run, run.idle):
        return None
    return (
        f"The last policy returns {number(run.last.mean)}, and one that always plays 0 returns "
        f"{number(run.idle.mean)}. It avoids the costs, and has not found a goal."
    )


def no_better_than_baseline(gain: Mean, baseline: float) -> str | None:
    """`gain` is paired by episode."""
    low, high = gain.interval() if gain.count > 1 else (gain.value, gain.value)
    if low > _ROUNDING * abs(baseline):
        return None
    span = f" The difference is {number(low)} to {number(high)}, at 95%." * (gain.count > 1)
    return (
        f"On the same episodes, the policy returns {number(baseline + gain.value)} and your "
        f"controller {number(baseline)}.{span}"
    )


def _worse_than_best(run: Evidence) -> str | None:
    best = run.evaluations.get(run.best_step or -1)
    if not (best and run.last and run.random):
        return None
    # The best of many is partly luck, so it takes more than the usual margin.
    is_real = best.beats(run.last, errors=3) and best.beats(run.random, errors=3)
    if not is_real or best.mean - run.last.mean < _MUCH_WORSE * (best.mean - run.random.mean):
        return None
    return (
        f"It returns {number(run.last.mean)}, and that of step {run.best_step:,} returned "
        f"{number(best.mean)}."
    )


def _actions_at_bounds(run: Evidence, is_poor: bool) -> str | None:
    if run.saturation and run.saturation.at_one_bound >= 0.95:
        return "The last policy plays the same bound, whatever it observes."
    if run.saturation and is_poor and run.saturation.at_a_bound >= 0.8:
        return f"{run.saturation.at_a_bound:.0%} of the last policy's actions are at a bound."
    return None


def _entropy_collapsed(run: Evidence) -> str | None:
    entropy = run.late("entropy")
    if entropy is None or run.collapsed_entropy is None or entropy >= run.collapsed_entropy:
        return None
    return f"The policy's entropy is {entropy:.2g} nats, so it has stopped trying other actions."


def _still_improving(run: Evidence) -> str | None:
    """By evaluations if there are enough, since training's returns rise as exploration fades."""
    # Between two of PPO's rollouts, evaluations repeat themselves.
    steps = {row["updates"]: row["step"] for row in run.rows if row["step"] in run.evaluations}
    policies = {step: run.evaluations[step] for step in steps.values()}
    by_evaluation = len(policies) >= 3
    parts = run.in_parts(policies if by_evaluation else run.training, 10)
    if len(parts) < 3:
        return None
    width = 2 if len(parts) >= 8 else 1
    last, before, late = parts[-1], pooled(parts[-2 * width : -width]), pooled(parts[-width:])
    gain = last.mean - (run.random or parts[0]).mean
    is_record = last.mean - max(part.mean for part in parts[:-1]) > _STILL_RISING / 4 * gain
    # Episodes that have become all alike are at the most that the task gives.
    is_at_ceiling = last.sd == 0 and any(part.sd for part in parts)
    if gain <= 0 or not is_record or is_at_ceiling or not late.beats(before):
        return None
    if late.mean - before.mean < _STILL_RISING * gain:
        return None
    return (
        f"The {'evaluation' if by_evaluation else 'training'} return rose from "
        f"{number(before.mean)} to {number(last.mean)} near the end of the run."
    )
