"""Sets the user's controller beside a run's policy, on the same episodes."""

import numpy as np

from rl_train.comparisons.means import Mean
from rl_train.diagnostics import diagnosis
from rl_train.diagnostics.advice import finding
from rl_train.errors import message_of, warn
from rl_train.experiment.summary import Summary
from rl_train.loop.allowance import SCORE, Allowance
from rl_train.loop.trainer import Trainer
from rl_train.playing.controllers import Controller
from rl_train.playing.episodes import Arena, Seeds
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.stored_run import POLICY_PARTS, acting_weights

_NAME, _FINDING = "baseline", "no_better_than_baseline"


def rehearse(trainer: Trainer, seed: int) -> None:
    """Finds a fault before training, in a whole episode, since a controller may count steps."""
    if trainer.plan.baseline is None or not trainer.evaluator:
        return
    controller = Controller.of(_NAME, trainer.plan.baseline, trainer.evaluator.env)
    # Otherwise an episode might change what training meets.
    if trainer.probe.repeats and not trainer.probe.shares_simulator:
        Arena.of(trainer.evaluator).play(controller, Seeds(seed, seed), 1)


def compared(trainer: Trainer, folder: RunFolder, summary: Summary) -> Summary:
    """The summary of a finished run, with today's baseline in the place of any earlier one."""
    if trainer.plan.baseline is None or not trainer.evaluator or "eval_return" not in summary:
        return summary
    kept = {name: value for name, value in summary.items() if not name.startswith("baseline_")}
    kept["findings"] = [each for each in kept.get("findings", ()) if each["name"] != _FINDING]
    try:
        return kept | _figures(trainer, folder, kept)
    except Exception as error:  # It must not cost the run its results.
        warn(f"The agent could not be compared with the baseline: {message_of(error)}")
        return kept


def _figures(trainer: Trainer, folder: RunFolder, summary: Summary) -> Summary:
    evaluator, seed = trainer.evaluator, summary["seed"]
    assert evaluator is not None
    assert trainer.plan.baseline is not None
    step = summary.get("recommended_step") or summary["steps"]
    seeds = Seeds(seed, summary.get("eval_seed") or seed, step)
    if evaluator.latest != (step, seeds.episodes):  # A summary has only the mean of the returns.
        weights = acting_weights(folder.checkpointer.load(step, POLICY_PARTS))
        as_many = Allowance(most=summary.get("eval_episodes", trainer.plan.episode_count))
        trainer.evaluate_weights(weights, step, seeds.run, seeds.episodes, as_many)
    controller, count = (
        Controller.of(_NAME, trainer.plan.baseline, evaluator.env),
        len(evaluator.returns),
    )
    allowance = trainer.allowance(SCORE._replace(fewest=count), kept=-1)  # The room kept for it.
    played = Arena.of(evaluator).play(controller, seeds, count, allowance=allowance)
    found: Summary = {"baseline_return": float(np.mean(played.returns))}
    if played.cut:
        found["baseline_cut_at"] = evaluator.max_steps
    gain = Mean.of_returns(evaluator.returns[: len(played.returns)] - played.returns)
    detail = diagnosis.no_better_than_baseline(gain, found["baseline_return"])
    if detail and trainer.agent.learns:
        run = diagnosis.Evidence(folder.rows(), stopped_early="stopped_early" in summary)
        found["findings"] = [*summary["findings"], finding(_FINDING, detail, trainer, run)]
    return found
