"""A run's closing figures, the policy that it recommends, and what it has to say of itself."""

import math
from typing import Any

import numpy as np

from rl_train.actions import Actions, DiscreteActions, MultiDiscreteActions, RealActions
from rl_train.diagnostics import diagnosis
from rl_train.diagnostics.advice import finding, note_setting
from rl_train.diagnostics.diagnosis import Evidence, Saturation, Score
from rl_train.errors import TrainingError, message_of, warn
from rl_train.experiment import within_limits
from rl_train.loop.allowance import GLIMPSE, RANDOM, SCORE, SECOND_LOOK, UNLIMITED, Purpose
from rl_train.loop.evaluation import Episodes, Player, held_out_seed
from rl_train.loop.trainer import Trainer
from rl_train.storage import figure_names, selection
from rl_train.storage.checkpoints import Unreadable
from rl_train.storage.run_folder import Row, RunFolder
from rl_train.storage.stored_run import POLICY_PARTS, acting_weights

Summary = dict[str, Any]

_FROM_THE_LAST_ROW = (
    "updates",
    "steps_per_second",
    "wall_time",
    "eval_return",
    "eval_return_sd",
    "eval_episodes",
    "eval_cut_at",
    "cumulative_regret",
    "uniform_regret",
    "suboptimal_arm_rate",
)
# A simple policy plays groups of episodes until it has this many, or has used up its steps.
_ENOUGH_EPISODES = 200
_SHARE_OF_STEPS, _MOST_STEPS = 0.1, 20_000
# It may never end an episode. The cut leaves time to fall well behind the agent, or pull ahead.
_SHORTEST_CUT, _CUT_IN_AGENTS_EPISODES = 2_000, 5
_SECOND_LOOK = 1 << 49


def figures(trainer: Trainer, folder: RunFolder, seed: int, last_row: Row) -> Summary:
    """`last_row` is what the loop returned."""
    rows, recommended = folder.rows(), recommend(trainer, folder, seed, last_row)
    run = _evidence(trainer, rows, seed, last_row, recommended)
    rule, best = trainer.plan.checkpoints, None
    if (rule.best_metric, rule.best_direction) == selection.BY_RETURN and not trainer.plan.limits:
        best = selection.best_step(rows, folder.checkpointer.steps(), *selection.BY_RETURN)
    record = (
        {}
        if best is None
        else {"best_step": best, "best_eval_return": Evidence(rows).evaluations[best].mean}
    )
    if best is not None and best == recommended["recommended_step"] != last_row["step"]:
        run.best_step, scored = best, recommended.get
        run.evaluations[best] = run.evaluations[best]._replace(
            mean=scored("eval_return", 0),
            sd=scored("eval_return_sd"),
            episodes=scored("eval_episodes", run.eval_episodes),
        )
    note_setting(run, trainer, seed, last_row["warm_start"])
    found = {
        "steps": last_row["step"],
        **{name: last_row[name] for name in _FROM_THE_LAST_ROW if name in last_row},
        **_info_figures(trainer, rows, last_row),
        **{name: last_row[name] for name in ("stopped_early", "warm_start") if last_row[name]},
    }
    if "eval_return" in last_row:
        found["last_eval_return"] = last_row["eval_return"]
    if "eval_return" in recommended:
        found.pop("eval_cut_at", None)
    found |= {name: value for name, value in recommended.items() if name != "eval_episode_length"}
    if run.random:
        found["random_return"] = run.random.mean
        found |= {"random_cut_at": run.random.cut_at} if run.random.cut_at else {}
    found |= record
    found["findings"] = within_limits.findings(found) + [
        finding(name, detail, trainer, run)
        for name, detail in (diagnosis.diagnose(run).items() if trainer.agent.learns else ())
    ]
    return found


def _evidence(
    trainer: Trainer, rows: list[Row], seed: int, last_row: Row, recommended: Row
) -> Evidence:
    plan, actions = trainer.plan, Actions.of(trainer.env.action_spec)
    is_last = recommended["recommended_step"] == last_row["step"]
    if is_last and recommended.get("eval_episodes", 0) > last_row.get("eval_episodes", 0):
        rows = [*rows[:-1], rows[-1] | recommended]
    run = Evidence(rows, plan.episode_count, trainer.agent.discount)
    run.stopped_early = bool(last_row["stopped_early"])
    run.steps_per_second = last_row["steps_per_second"]
    run.collapsed_entropy = _collapsed_entropy(actions)
    if trainer.evaluator and run.last and trainer.evaluator.knows_actions:
        try:
            _add_episodes(run, trainer, actions, seed)
        except Exception as error:  # A simulator may choke on actions that no agent has played.
            warn(f"The agent could not be compared with simple policies: {message_of(error)}")
    return run


def _add_episodes(run: Evidence, trainer: Trainer, actions: Actions, seed: int) -> None:
    assert trainer.evaluator is not None
    assert run.last is not None
    cut = max(_SHORTEST_CUT, math.ceil(_CUT_IN_AGENTS_EPISODES * run.last.length))
    run.random = _score(trainer, Player.RANDOM, RANDOM, seed, cut)
    if run.random and run.random.mean < run.last.mean <= 0 and not trainer.env.has_regret:
        run.idle = _score(trainer, Player.IDLE, GLIMPSE, seed, cut)
    allowance, step = trainer.allowance(GLIMPSE), trainer.driver.step
    longest = min(_SHORTEST_CUT, trainer.evaluator.longest)
    if isinstance(actions, RealActions) and allowance.has_room(longest):
        with trainer.acting_with(None):
            played = trainer.evaluator.sample(Player.AGENT, seed, step, _SHORTEST_CUT, allowance)
        shares = played.at_bounds / played.lengths.sum()
        run.saturation = Saturation(shares.sum(axis=0).mean(), shares.max(axis=0).min())


def _score(trainer: Trainer, player: Player, purpose: Purpose, seed: int, cut: int) -> Score | None:
    """None if the run cannot afford an episode."""
    assert trainer.evaluator is not None
    step, allowance = trainer.driver.step, trainer.allowance(purpose)
    if not allowance.has_room(min(cut, trainer.evaluator.longest)):
        return None
    groups: list[Episodes] = []
    steps_left, episodes = min(_SHARE_OF_STEPS * step, _MOST_STEPS), 0
    while not groups or (allowance is UNLIMITED and steps_left > 0 and episodes < _ENOUGH_EPISODES):
        groups.append(trainer.evaluator.sample(player, seed, step, cut, allowance, len(groups)))
        steps_left -= groups[-1].lengths.sum()
        episodes += len(groups[-1].lengths)
    returns, lengths, is_cut = (
        np.concatenate(each) for each in zip(*(g[:3] for g in groups), strict=True)
    )
    if not np.isfinite(returns).all():
        raise TrainingError("A return was NaN or infinite.")
    sd = float(np.std(returns, ddof=1)) if episodes > 1 else None
    cut_at = int(lengths.max()) if is_cut.any() else None
    return Score(float(returns.mean()), sd, episodes, float(lengths.mean()), cut_at)


def _collapsed_entropy(actions: Actions) -> float | None:
    if isinstance(actions, DiscreteActions | MultiDiscreteActions):
        return 0.03 * sum(map(math.log, MultiDiscreteActions(actions.spec).counts))
    # That of a Gaussian whose deviation is 1% of the range.
    return -2.5 * actions.size if isinstance(actions, RealActions) else None


def _info_figures(trainer: Trainer, rows: list[Row], last_row: Row) -> Summary:
    """The last evaluation's, or in a run that has none, the latest from training."""
    names = [name for name in trainer.info_names() if name in last_row]
    if not names:
        return {}
    info = trainer.driver.info
    succeeded = any(row.get(figure_names.EVAL_SUCCESS) for row in rows)
    if info.expects_success and not (info.saw_success or succeeded):
        warn(
            "No training episode has ended with info['is_success'] set, so it is logged as 0. "
            "If the environment has another key for it, list that in GymEnv.info_metrics."
        )
    if trainer.evaluator:
        return {n: last_row[n] for n in names if n.startswith(figure_names.EVALUATION)}
    return {
        name: next((row[name] for row in reversed(rows) if row.get(name) is not None), None)
        for name in names
        if name not in figure_names.IN_RESULTS
    }


def recommend(trainer: Trainer, folder: RunFolder, seed: int, last_row: Row) -> Row:
    """`recommended_step`. Where scores had a say in it, also its figures on new episodes, which the
    choice has not flattered.
    """
    if trainer.plan.limits:
        return within_limits.recommend(trainer, folder, seed)
    rule, last = trainer.plan.checkpoints, last_row["step"]
    ranking = rule.best_metric, rule.best_direction
    steps, episodes = folder.checkpointer.steps(), trainer.plan.episode_count
    step = selection.recommended_step(folder.rows(), steps, *ranking, episodes)
    is_by_return = ranking == selection.BY_RETURN
    # At an interval that the user gave, the last evaluation was as brief as any other.
    is_brief = isinstance(trainer.plan.eval_every, int) and (
        last_row.get("eval_episodes", episodes) < episodes
    )
    is_plain = step == last and is_by_return and not (last_row["stopped_early"] or is_brief)
    if not trainer.evaluator or is_plain:
        return {"recommended_step": step}
    weights = None
    try:
        if step != last:
            weights = acting_weights(folder.checkpointer.load(step, POLICY_PARTS))
    except Unreadable as error:
        warn(f"{error} The run recommends its last policy.")
        step = last
    longest, second_look = trainer.evaluator.longest, trainer.allowance(SECOND_LOOK, kept=1)
    if weights and is_by_return and second_look.has_room(longest):
        # Its record may have been luck, or from a time when a curriculum was easier.
        again = trainer.evaluate_weights(weights, step, seed, seed ^ _SECOND_LOOK, second_look)
        if again["eval_return"] <= last_row["eval_return"]:
            step, weights = last, None
    if not (allowance := trainer.allowance(SCORE)).has_room(longest):
        row = next(each for each in folder.rows() if each["step"] == step)
        own = {k: v for k, v in row.items() if k.startswith(figure_names.EVALUATION)}
        return {"recommended_step": step, **own}
    figures = trainer.evaluate_weights(weights, step, seed, held_out_seed(seed), allowance)
    return {"recommended_step": step, "eval_seed": held_out_seed(seed), **figures}
