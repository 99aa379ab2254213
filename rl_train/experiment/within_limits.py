"""Finds the best of a run's checkpoints that keeps its limits, on episodes that are new.

A run's own evaluations are short, and the best of them that looks to be within a limit is often
just lucky. So the candidates are ranked on the same few episodes, and then tested in that order.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rl_train.comparisons.means import Mean
from rl_train.documents.wording import counted, listed, number
from rl_train.errors import UserError, warn
from rl_train.loop.allowance import SCORE, Allowance
from rl_train.loop.evaluation import held_out_seed
from rl_train.loop.time_limits import TIME_LIMIT_ADVICE
from rl_train.loop.trainer import Trainer
from rl_train.storage import selection
from rl_train.storage.checkpoints import Unreadable
from rl_train.storage.figure_names import EVALUATION, SUM, limited_name
from rl_train.storage.run_folder import Row, RunFolder
from rl_train.storage.stored_run import POLICY_PARTS, acting_weights

_TOLERANCE = 0.1
"""By what share of a limit the true mean may be over it, as far as the episodes can tell."""
# The steps that may be spent, as shares of the run's.
_IN_ALL, _IN_A_GROUP, _FOR_OTHERS = 0.75, 0.005, 0.03
_TO_RANK = 0.25  # Of those in all.
_FEWEST, _MANY, _MOST = 5, 100, 1_000  # Episodes.
_MOST_CANDIDATES = 16
_LENGTH = "eval_episode_length"


@dataclass
class Candidate:
    step: int
    weights: dict[str, np.ndarray]
    limits: Mapping[str, float]
    groups: list[Row] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    costs: list[list[float]] = field(default_factory=list)
    """For each episode, its sum of each limited key."""

    def mean(self, name: str) -> float | None:
        pairs = [(g[name], g["eval_episodes"]) for g in self.groups if g.get(name) is not None]
        values, counts = np.reshape(pairs, [-1, 2]).T
        return float(np.average(values, weights=counts)) if pairs else None

    def bounds(self) -> np.ndarray:
        """[3, limits]: by how much each mean cost is over its limit, inside its 95% interval."""
        means = [Mean.of_returns(costs) for costs in np.transpose(self.costs)]
        low, high = np.transpose([mean.interval() for mean in means])
        values = [np.nan_to_num(low, nan=-np.inf), [mean.value for mean in means]]
        excess = np.array([*values, np.nan_to_num(high, nan=np.inf)]) - [*self.limits.values()]
        return np.where(np.abs(excess) > selection.ROUNDING * self._sizes, excess, 0)

    @property
    def is_surely_over(self) -> bool:
        return len(self.returns) >= _FEWEST and bool((self.bounds()[0] > 0).any())

    @property
    def is_within(self) -> bool:
        _, mean, high = self.bounds()
        is_near = (mean <= 0) & (high <= _TOLERANCE * self._sizes)
        is_cut = any("eval_cut_at" in group for group in self.groups)
        return len(self.returns) >= _FEWEST and bool(is_near.all()) and not is_cut

    def is_settled(self, is_hurried: bool) -> bool:
        """A cost that comes in few episodes takes many to show. And a test that ended as soon as
        it had passed would pass by luck, so it ends early only well within the limits.
        """
        count, (low, mean, high) = len(self.returns), self.bounds()
        is_unlikely = bool((low + mean > 0).any())  # Over by about a standard error.
        is_clear = self.is_surely_over or (
            count >= _MANY and (is_unlikely or bool((high <= 0).all()))
        )
        return is_clear or count >= (_FEWEST if is_hurried else _MOST)

    def figures(self) -> Row:
        names = dict.fromkeys(name for group in self.groups for name in group)
        figures: Row = {name: self.mean(name) for name in names}
        figures |= zip(map(limited_name, self.limits), np.mean(self.costs, 0).tolist(), strict=True)
        figures["eval_episodes"] = count = len(self.returns)
        figures["eval_return_sd"] = float(np.std(self.returns, ddof=1)) if count > 1 else None
        if "eval_cut_at" in names:
            figures["eval_cut_at"] = max(group.get("eval_cut_at", 0) for group in self.groups)
        return figures

    @property
    def _sizes(self) -> np.ndarray:
        return np.abs([*self.limits.values()])


def recommend(trainer: Trainer, folder: RunFolder, seed: int) -> Row:
    """`recommended_step`, its figures, and whether it is `within_limits`: None if nothing tells."""
    plan, evaluator = trainer.plan, trainer.evaluator
    assert plan.limits
    if not evaluator:
        trainer.require_limited_keys(trainer.driver.info.seen)
        step = trainer.driver.step
        return {"recommended_step": step, "limits": plan.limits, "within_limits": None}
    rows, steps = folder.rows(), trainer.driver.own_steps
    length = next(row[_LENGTH] for row in reversed(rows) if _LENGTH in row) * evaluator.width
    room, before = trainer.allowance(SCORE).room * evaluator.width, evaluator.steps
    affordable = min(_IN_ALL * steps, room - _FOR_OTHERS * steps)
    candidates = _candidates(trainer, folder, plan.limits, affordable / length / _FEWEST)
    size = min(max(int(_IN_A_GROUP * steps / length), 1) * evaluator.in_a_round, plan.episode_count)

    def play(candidate: Candidate) -> None:
        room, played = trainer.allowance(SCORE).room, len(candidate.returns)
        allowance = Allowance(
            size * evaluator.longest, room=room, most=size, skipped=plan.episode_count + played
        )
        episodes = held_out_seed(seed) ^ (played + 1) << 32
        row = trainer.evaluate_weights(candidate.weights, candidate.step, seed, episodes, allowance)
        candidate.groups.append(row | {"eval_episodes": len(evaluator.returns)})
        candidate.returns += evaluator.returns.tolist()
        candidate.costs += evaluator.info.costs

    def spent() -> float:
        return evaluator.steps - before

    def has_room() -> bool:
        return trainer.allowance(SCORE).has_room(evaluator.longest)

    rivals = candidates
    while rivals and spent() <= _TO_RANK * max(affordable, 0) and len(rivals[0].returns) < _MANY:
        for candidate in rivals:
            if has_room() or not spent():
                play(candidate)
        rivals = [each for each in rivals if each.groups and not each.is_surely_over]
        if not has_room():
            break
    name = EVALUATION + plan.checkpoints.best_metric.removeprefix(EVALUATION)
    sign = selection.sign_of(plan.checkpoints.best_direction)
    # With no value, the latest comes first, as it does in a tie.
    for chosen in sorted(rivals, key=lambda each: -sign * (each.mean(name) or 0)):
        until = (spent() + affordable) / 2  # Half of what is left.
        while has_room() and not chosen.is_settled(is_hurried=spent() > until):
            play(chosen)
        if chosen.is_within:
            break
    else:
        played = (each for each in candidates if each.groups)
        chosen = min(played, key=lambda each: selection.excess(each.figures(), each.limits))
    _require_costs(trainer, [*rows, *(group for each in candidates for group in each.groups)])
    verdict = {"limits": plan.limits, "within_limits": chosen.is_within}
    return {"recommended_step": chosen.step, **chosen.figures(), **verdict}


def _require_costs(trainer: Trainer, rows: list[Row]) -> None:
    seen = {name for row in rows for name, value in row.items() if value is not None}
    trainer.require_limited_keys({name.removeprefix(EVALUATION) for name in seen})
    for key in trainer.plan.limits or ():
        if trainer.plan.eval_env and limited_name(key) not in seen:
            raise UserError(f"train_eval.eval_env never had {key!r}, which has a limit, in `info`.")


def _candidates(
    trainer: Trainer, folder: RunFolder, limits: dict[str, float], most: float
) -> list[Candidate]:
    """The latest first. Of too many, it takes the last and then those that have scored best."""
    rule, first = trainer.plan.checkpoints, trainer.driver.step - trainer.driver.own_steps
    steps = [step for step in reversed(folder.checkpointer.steps()) if step > first]
    best = selection.best_within(
        folder.rows(), steps, rule.best_metric, rule.best_direction, limits
    )
    chosen = [*dict.fromkeys([steps[0], *best, *steps])][: int(np.clip(most, 1, _MOST_CANDIDATES))]
    candidates: list[Candidate] = []
    for step in sorted(chosen, reverse=True):
        try:
            weights = acting_weights(folder.checkpointer.load(step, POLICY_PARTS))
            candidates.append(Candidate(step, weights, limits))
        except Unreadable as error:
            if not candidates:
                raise
            warn(f"{error} It cannot be recommended.")
    return candidates


def findings(summary: Row) -> list[dict[str, str]]:
    """As a summary holds them."""
    if "limits" not in summary or summary["within_limits"]:
        return []
    if summary["within_limits"] is None:
        title, detail = "The limits were not checked", "The run did not evaluate."
        advice = "--mode=eval gives the policy's costs."
    else:
        costs = [
            f"a mean {key}{SUM} of {number(summary[limited_name(key)])} against {limit:g}"
            for key, limit in summary["limits"].items()
        ]
        title = "No policy was found within the limits"
        episodes = counted(summary["eval_episodes"], "episode")
        detail = f"The nearest has {listed(costs)}, in {episodes}."
        advice = "Train for longer in a new folder, or check that any policy can keep them."
        if "eval_cut_at" in summary:
            detail += " Some were cut off, so their whole cost is not known."
            advice = TIME_LIMIT_ADVICE
        elif selection.excess(summary, summary["limits"]) <= 0:
            detail += " That is too few to show that it is more than luck."
            advice = "A longer run can afford more."
    return [{"name": "not_within_limits", "title": title, "detail": detail, "advice": advice}]
