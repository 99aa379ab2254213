"""The evaluating modes: eval, eval_all and continuous_eval."""

import contextlib
import warnings
from collections.abc import Sequence
from pathlib import Path

from rl_train import selection
from rl_train.checkpoints import Unreadable
from rl_train.configuration import audit
from rl_train.configuration.cycles import refusing_cycles
from rl_train.display import Display
from rl_train.errors import RunWarning, UserError
from rl_train.gin_plan import GinPlan
from rl_train.loop import OnEvaluation
from rl_train.metrics import Row
from rl_train.modes.following import (
    new_checkpoints,
    result_line,
    skipping,
    write_results,
)
from rl_train.player import Player, assign_all
from rl_train.run_folder import RunFolder, locked
from rl_train.signature import Signature
from rl_train.stored_run import POLICY_PARTS, RESULT_KEYS, StoredRun, acting_weights, read_results

DEFAULT_EPISODES = 100
"""For a run that was trained with evaluation off."""


class Judge:
    """Evaluates a run's checkpoints, with one compiled player for each stage."""

    def __init__(
        self,
        run: StoredRun,
        bindings: Sequence[str],
        seed: int | None,
        display: Display,
        on_evaluation: OnEvaluation | None,
    ) -> None:
        self.run, self.display = run, display
        self._bindings, self._seed, self._on_evaluation = bindings, seed, on_evaluation
        self.overrides = [*bindings, *([] if seed is None else [f"--seed={seed}"])]
        """How these evaluations differ from the run's own."""
        self._open = contextlib.ExitStack()
        self._built_for: Path | None = None

    def evaluate(self, folder: RunFolder, step: int) -> Row:
        """Raises Unreadable if the checkpoint is damaged or has been pruned."""
        weights = acting_weights(folder.checkpointer.load(step, POLICY_PARTS))
        if self._built_for != folder.path:
            self._build(folder)
        assign_all(self.player.agent.policy_variables(), weights)
        assert self.player.evaluator is not None
        figures = self.player.evaluator.evaluate(self.player.plan.seed, step, self.seed)
        row = {"step": step, **figures, "overrides": self.overrides}
        self.display.say(result_line(f"step {step:,}", row))
        if self._on_evaluation:
            self._on_evaluation(dict(row))
        return row

    def close(self) -> None:
        self._open.close()

    def _build(self, folder: RunFolder) -> None:
        self.close()
        gin_plan = self._open.enter_context(GinPlan.of_run(folder, self._bindings))
        plan = gin_plan.plan
        header = folder.whole_header()
        data = header.get("eval_data") if plan.eval_env else header["problem"]["data"]
        # With the training environment left unbuilt, a binding that reaches only it is refused.
        plan.env, plan.eval_env = plan.eval_env or plan.env, None
        with refusing_cycles():
            episodes = plan.eval_episodes or DEFAULT_EPISODES
            player = Player(plan, episodes, Signature.stored_in(folder))
        self.player = self._open.enter_context(contextlib.closing(player))
        idle = audit.ineffective(gin_plan.source)
        given = {binding.strip() for binding in self._bindings}
        audit.object_to({origin: why for origin, why in idle.items() if origin[1] in given})
        names_other_data = any(
            each.parameter in ("env", "eval_env", "path", "builtin", "label", "features")
            for each in gin_plan.source.bindings
            if each.argument in given
        )
        if data not in (None, player.env.fingerprint) and not names_other_data:
            warnings.warn(
                f"The data of {player.env.name or type(player.env).__name__} has changed since "
                f"{folder.path} was trained. These results are for the data as it is now.",
                RunWarning,
                stacklevel=1,
            )
        self.seed = plan.seed if self._seed is None else self._seed
        self._built_for = folder.path


def evaluate_one(judge: Judge, which: str | int, video: str | Path | None) -> Row:
    from rl_train.shipping.video import check_video_path, write_video

    path = None if video is None else check_video_path(video)
    folder, step = judge.run.find(which)
    try:
        row = judge.evaluate(folder, step)
    except Unreadable as error:
        raise UserError(f"{error} Name another with --checkpoint.") from None
    if path:
        frames = write_video(judge.player, judge.seed, step, path)
        judge.display.say(f"Wrote {frames:,} frames to {path}")
    return row


def evaluate_all(judge: Judge) -> Row:
    last_stage, _ = judge.run.find("latest")
    results = []
    for step, folder in judge.run.checkpoints().items():
        with skipping(step):
            results.append(judge.evaluate(folder, step))
    # Stages may differ in their environment, so only the last one's returns are rivals.
    best = selection.best_step(results, last_stage.checkpointer.steps(), "eval_return", "max")
    if best is None:
        raise UserError(f"No checkpoint of {last_stage.path} can be read.")
    judge.display.say(f"The best is step {best:,}.")
    write_results(judge.run.root.eval_path / "eval_all.jsonl", results)
    return {"results": results, "best_step": best}


def follow(judge: Judge, timeout: float) -> Row:
    root = judge.run.root
    path = root.eval_path / "continuous_eval.jsonl"
    with contextlib.ExitStack() as stack:
        results = None
        for step, folder in new_checkpoints(judge.run, timeout, judge.display):
            if results is None:  # Only now is there a run's folder to write in.
                stack.enter_context(locked(root.eval_path, doing="evaluating"))
                results = read_results(path, RESULT_KEYS)
                if results and results[0]["overrides"] != judge.overrides:
                    raise UserError(
                        f"{path} holds results with the overrides {results[0]['overrides']}. "
                        "Give the same, or move that file away."
                    )
            if step not in {row["step"] for row in results}:
                with skipping(step):
                    results.append(judge.evaluate(folder, step))
                    write_results(path, results)
    return {"results": read_results(path)}
