"""What to try for each finding: only settings that this run has, and that bear on the cause."""

import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from rl_train.actions import Actions, ContinuousActions
from rl_train.components import wrappers
from rl_train.components.normalization import is_picture, is_quantity
from rl_train.components.schedules import Linear, Share
from rl_train.configuration.registry import is_own
from rl_train.diagnostics.diagnosis import TITLES, Evidence
from rl_train.interfaces import Bandit, HostEnv
from rl_train.loop.settings import Evaluation, Plan, Stage
from rl_train.loop.trainer import Trainer
from rl_train.storage.run_folder import Row, RunFolder

_USE_THE_BEST = "The run recommends that one, so load_policy and export give it."
_CHECK = "--mode=check_env tests the environment."
_PROGRESS = "A reward for progress helps most."
_LONG_HOLD = 16
_FEW_UPDATES = 1_000  # With fewer, a lower rate only learns less.
_FEW_STEPS_AGENT = "CrossQ"


def note_setting(run: Evidence, trainer: Trainer, seed: int, warm_start: Row | None) -> None:
    """Adds what the rows do not say: how evaluation differs from training, and a table's use."""
    plan, env, step = trainer.plan, trainer.env, trainer.driver.step
    cut = plan.evaluation.max_episode_steps
    is_cut = cut != Evaluation.max_episode_steps and any(s.length >= cut for s in run.scores)
    differs = plan.eval_env or plan.weight_averaging or plan.limits or is_cut
    run.is_evaluated_as_trained = not differs
    kinds = [kind.__name__ for kind in type(wrappers.core(trainer.agent)).__mro__]
    suits = isinstance(Actions.of(env.action_spec), ContinuousActions) and not plan.offline
    if suits and _FEW_STEPS_AGENT not in kinds:
        run.step_seconds = trainer.probe.step_seconds / max(plan.workers.processes, 1)
    if not (isinstance(env, Bandit) and env.rows_before_repeat):
        return
    run.table_rows = env.rows_before_repeat
    if trainer.evaluator and trainer.eval_env.fingerprint != env.fingerprint:
        return
    run.scores_seen_rows = step + plan.episode_count > env.rows_before_repeat
    source = warm_start and RunFolder(warm_start["source_dir"]).header()
    if source and source["problem"]["data"] == env.fingerprint:
        is_same_order = source["settings"]["train_eval.seed"] == str(seed)
        run.scores_seen_rows |= not (is_same_order and trainer.driver.own_steps < step)


def finding(name: str, detail: str, trainer: Trainer, run: Evidence) -> dict[str, str]:
    """As a summary holds it."""
    cure = advice(name, trainer, run)
    return {"name": name, "title": TITLES[name], "detail": detail, "advice": cure}


def advice(finding: str, trainer: Trainer, run: Evidence) -> str:
    plan, core = trainer.plan, wrappers.core(trainer.agent)
    needed, cure = trainer.driver.learner.first_update()
    longer = list(_longer(plan, run, needed))
    if finding == "no_update":
        return f"It comes after {needed:,} steps. Let the run go on for longer, or {cure}."
    if finding == "slow_simulator":
        return (
            f"Try the template few_steps_gym, or in Python the agent {_FEW_STEPS_AGENT}. It learns "
            "more from each step, so it needs fewer."
        )
    if finding == "still_improving":
        return f"Try {longer[0]}. {_about_schedule(core)}".strip()
    slower, scaled = list(_slower(core)), list(_normalization(trainer, core))
    careful = slower if run.rows[-1]["updates"] >= _FEW_UPDATES else []
    explore = [*_longer_hold(plan, run), *_more_exploration(core)]
    is_poor = not (run.last and run.random and run.last.beats(run.random))
    before, bindings, after = {
        "rows_seen_before": (
            "For a score on new rows, give train_eval.eval_env a table that is held out, or train "
            "from scratch with train_eval.num_steps left unset.",
            [],
            "",
        ),
        "no_reward": ("", [*explore, *longer], _PROGRESS),
        "no_better_than_idle": ("", [*explore, *longer], _PROGRESS),
        "no_better_than_baseline": (
            "",
            [*scaled, *longer],
            "To tell a small gain from none, play more episodes with rl_train.evaluate.",
        ),
        "ends_early": (
            "If that ending is a failure, make it cost more than the rest of an episode would, or "
            "pay for each step. If it is the goal, set info['is_success'] there.",
            [],
            "",
        ),
        "greedy_is_worse": (
            "If states that need different actions look alike, no more training will mend the "
            "greedy policy. Add what tells them apart to the observation.",
            list(_memory(core)),
            "If no states look alike, train for longer.",
        ),
        "no_better_than_random": (
            "A random policy may earn that by breaking the limits." * bool(plan.limits),
            [*_self_tuning(core), *scaled, *longer, *careful],
            _about_environment(trainer),
        ),
        "values_diverge": ("", [*_steadier_values(plan, core), *slower, *scaled], ""),
        "worse_than_best": (_USE_THE_BEST, slower, ""),
        "actions_at_bounds": (
            "",
            [*scaled, *slower] if is_poor else [],
            "The best action may lie past the bounds, or the reward may lack a cost for effort.",
        ),
        "entropy_collapsed": ("", [*_more_entropy(core), *slower], ""),
    }[finding]
    tries = f"Try {', or '.join(bindings)}." if bindings else ""
    return " ".join(filter(None, (before, tries, after)))


def for_stage(text: str, last: Stage) -> str:
    """A run in stages refuses `train_eval.num_steps`."""
    longer = f"num_steps = {_rounded(3 * last.num_steps):_} in the last Stage"
    return re.sub(r"train_eval\.num_steps = [\d_]+", longer, text)


def _rounded(steps: int) -> int:
    return int(float(f"{steps:.2g}"))


def _setting(owner: Any, name: str) -> Any:
    """None unless gin can bind it. A schedule counts as its start."""
    value = getattr(owner, name, None) if is_own(owner) else None
    return value.start if isinstance(value, Linear) else value


def _longer(plan: Plan, run: Evidence, first_update: int) -> Iterator[str]:
    steps = _rounded(3 * max(plan.num_steps, first_update))
    if run.table_rows:
        steps = min(steps, run.table_rows - (0 if plan.eval_env else plan.episode_count))
    if run.stopped_early:
        yield "a run without EarlyStopping"
    elif steps > 1.2 * plan.num_steps:
        yield f"train_eval.num_steps = {steps:_}"


def _about_schedule(core: Any) -> str:
    rule = core if _setting(core, "learning_rate") else _setting(core, "optimizer")
    rate = getattr(rule, "learning_rate", None)
    if not isinstance(rate, Linear):
        return ""
    if isinstance(rate.steps, Share):
        return "In a new folder, the schedules that follow the budget stretch too."
    return f"Lengthen the learning rate's schedule of {rate.steps:,} steps to match."


def _about_environment(trainer: Trainer) -> str:
    env = trainer.env
    if isinstance(env, Bandit) and env.rows_before_repeat:
        return "The table may have too few rows, or its columns may say little about the label."
    return _CHECK if isinstance(env, HostEnv) or not is_own(env) else ""


def _slower(core: Any) -> Iterator[str]:
    rule = core if _setting(core, "learning_rate") else _setting(core, "optimizer")
    if rate := _setting(rule, "learning_rate"):
        yield f"{rule.GIN_NAME}.learning_rate = {rate / 4:.1g}"


def _self_tuning(core: Any) -> Iterator[str]:
    """A bandit that explores too much is no better than random."""
    if _setting(core, "alpha") not in (None, "auto") and _setting(core, "optimizer") is None:
        yield f"{core.GIN_NAME}.alpha = 'auto'"
    epsilon = getattr(core, "epsilon", None) if is_own(core) else None
    if isinstance(epsilon, float) and epsilon > 0.5 and _setting(core, "target_every") is None:
        yield f"{core.GIN_NAME}.epsilon = 0.05"


def _normalization(trainer: Trainer, core: Any) -> Iterator[str]:
    if _setting(core, "optimizer") is None:
        return
    is_done = trainer.plan.normalize_observations or _setting(core, "normalize_observations")
    is_table = trainer.env.table_encoder  # Its encoder standardises it.
    leaves = tf.nest.flatten(core.observation_spec)
    if not (is_done or is_table) and any(is_quantity(x) and not is_picture(x) for x in leaves):
        yield "train_eval.normalize_observations = 'auto'"
    if _setting(core, "normalize_values") is False:
        yield f"{core.GIN_NAME}.normalize_values = True"


def _memory(core: Any) -> Iterator[str]:
    if _setting(core, "sequence_length") and not core.state_spec:
        yield f"{core.GIN_NAME}.network = @GRU()"


def _more_entropy(core: Any) -> Iterator[str]:
    if (weight := _setting(core, "entropy_weight")) is not None:
        yield f"{core.GIN_NAME}.entropy_weight = {max(0.02, 3 * weight):.1g}"
    elif _setting(core, "initial_temperature") and (
        core.target_entropy is None or core.target_entropy < 0
    ):
        yield f"{core.GIN_NAME}.target_entropy = 0"


def _more_exploration(core: Any) -> Iterator[str]:
    yield from _more_entropy(core)
    epsilon = _setting(core, "epsilon")
    if isinstance(epsilon, float) and epsilon < 0.3:
        yield f"{core.GIN_NAME}.epsilon = 0.5"


def _longer_hold(plan: Plan, run: Evidence) -> Iterator[str]:
    """A hold as long as an episode plays one action throughout."""
    holds = plan.exploration_hold
    longest = max(holds) if isinstance(holds, tuple) else holds
    hold = max(_LONG_HOLD, 2 * longest)
    if any(score.length > 2 * hold for score in run.scores):
        yield f"train_eval.exploration_hold = {hold}"


def _steadier_values(plan: Plan, core: Any) -> Iterator[str]:
    if (_setting(core, "discount") or 0) > 0.99:
        yield f"{core.GIN_NAME}.discount = 0.99"
    if _setting(core, "double") is False:
        yield f"{core.GIN_NAME}.double = True"
    if every := _setting(core, "target_every"):
        every = every.of(plan.budget_steps) if isinstance(every, Share) else every
        yield f"{core.GIN_NAME}.target_every = {max(500, 4 * every):_}"
    elif rate := _setting(core, "target_rate"):
        yield f"{core.GIN_NAME}.target_rate = {min(0.005, rate / 4):.1g}"
