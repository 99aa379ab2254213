"""Which policy a finished run hands over, and a score for it that the choice has not flattered."""

from rl_train.errors import warn
from rl_train.loop.evaluation import held_out_seed
from rl_train.loop.trainer import Trainer
from rl_train.storage import selection
from rl_train.storage.checkpoints import Unreadable
from rl_train.storage.run_folder import Row, RunFolder
from rl_train.storage.stored_run import POLICY_PARTS, acting_weights

_SECOND_LOOK = 1 << 49


def recommend(trainer: Trainer, folder: RunFolder, seed: int, last_row: Row) -> Row:
    """`recommended_step`. Where scores had a say in it, also its figures on new episodes."""
    rule, last = trainer.plan.checkpoints, last_row["step"]
    ranking = rule.best_metric, rule.best_direction
    steps, episodes = folder.checkpointer.steps(), trainer.plan.eval_episodes
    step = selection.recommended_step(folder.rows(), steps, *ranking, episodes)
    is_by_return = ranking == selection.BY_RETURN
    if not trainer.evaluator or (step == last and is_by_return and not last_row["stopped_early"]):
        return {"recommended_step": step}
    weights = None
    try:
        if step != last:
            weights = acting_weights(folder.checkpointer.load(step, POLICY_PARTS))
    except Unreadable as error:
        warn(f"{error} The run recommends its last policy.")
        step = last
    if weights and is_by_return:
        # Its record may have been luck, or from a time when a curriculum was easier.
        again = trainer.evaluate_weights(weights, step, seed, seed ^ _SECOND_LOOK)
        if again["eval_return"] <= last_row["eval_return"]:
            step, weights = last, None
    figures = trainer.evaluate_weights(weights, step, seed, held_out_seed(seed))
    return {"recommended_step": step, "eval_seed": held_out_seed(seed), **figures}
