"""The modes that evaluate checkpoints, eval, eval_all and continuous_eval, and their results."""

import contextlib
import json
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rl_train import redaction
from rl_train.components import wrappers
from rl_train.configuration import audit
from rl_train.configuration.gin_files import refusing_cycles
from rl_train.errors import TrainingError, UserError, warn
from rl_train.experiment import run_code
from rl_train.experiment.gin_plan import GinPlan
from rl_train.loop.allowance import Allowance
from rl_train.loop.display import Display
from rl_train.loop.setup import Setup, assign_all
from rl_train.loop.signature import Signature
from rl_train.run.arguments import check_video_path
from rl_train.runtime import caller
from rl_train.storage import files, provenance, selection
from rl_train.storage.checkpoints import Unreadable
from rl_train.storage.figure_names import EVAL_SUCCESS, EVALUATION, SUCCESS, info_figures
from rl_train.storage.migrations import FORMAT_VERSION
from rl_train.storage.run_folder import Row, RunFolder, StoredDefaults, locked
from rl_train.storage.stored_run import (
    POLICY_PARTS,
    RECOMMENDED,
    RESULT_KEYS,
    StoredRun,
    acting_weights,
    read_results,
)

DEFAULT_EPISODES = 100
"""For a run that was trained with evaluation off."""
POLL_SECONDS = 0.2
FIGURES = (
    "eval_return",
    "eval_return_sd",
    "eval_cut_at",
    "cumulative_regret",
    "suboptimal_arm_rate",
)


class CheckpointEvaluator:
    """Evaluates a run's checkpoints, with one compiled setup for each stage."""

    def __init__(
        self, run: StoredRun, bindings: Sequence[str], seed: int | None, display: Display
    ) -> None:
        self.run, self.display = run, display
        self._bindings, self._seed = bindings, seed
        shown = redaction.masked({str(n): line for n, line in enumerate(bindings)}).values()
        self.overrides = [*shown, *([] if seed is None else [f"--seed={seed}"])]
        """How these evaluations differ from the run's own."""
        self.refuses_changes = False
        self._open = contextlib.ExitStack()
        self._built_for: Path | None = None

    def evaluate(self, folder: RunFolder, step: int, like: Row | None = None) -> Row:
        """Raises Unreadable if the checkpoint is damaged or has been pruned. It plays the episodes
        of the summary `like`, unless the user gave a seed or their number.
        """
        weights = acting_weights(folder.checkpointer.load(step, POLICY_PARTS))
        if self._built_for != folder.path:
            self._build(folder)
        assign_all(self.setup.agent.policy_variables(), weights)
        assert self.setup.evaluator is not None
        info = self.setup.evaluator.info
        logged = self._logged(folder)
        info.expects_success |= info.saw_success or SUCCESS in logged
        info.expected_sums |= info.seen | logged
        plan, like = self.setup.plan, like or {}
        self.seed = next(s for s in (self._seed, like.get("eval_seed"), plan.seed) if s is not None)
        most = like.get("eval_episodes", math.inf) if plan.eval_episodes == "auto" else math.inf
        figures = self.setup.evaluator.evaluate(plan.seed, step, self.seed, Allowance(most=most))
        row = {"step": step, **figures, "overrides": self.overrides}
        self.display.say(result_line(f"step {step:,}", row))
        self.display.evaluation(row)
        return row

    def close(self) -> None:
        self._open.close()

    def _logged(self, folder: RunFolder) -> set[str]:
        """An episode that lacks a key counts as 0, if the trainer's rows show others with it."""
        if self.setup.eval_env.logged_info_keys is not None:
            with contextlib.suppress(UserError):  # The checkpoints are of use without the rows.
                names = {name for row in folder.rows() for name in row if row[name] is not None}
                return {name.removeprefix(EVALUATION) for name in names}
        return set()

    def _build(self, folder: RunFolder) -> None:
        self.close()
        gin_plan = self._open.enter_context(GinPlan.of_run(folder, self._bindings))
        plan = gin_plan.plan
        header, name = folder.whole_header(), run_code.EVAL_ENV if plan.eval_env else run_code.ENV
        # With the training environment left unbuilt, a binding that reaches only it is refused.
        plan.env, plan.eval_env = plan.eval_env or plan.env, None
        if not plan.env:
            raise UserError(
                f"{folder.path} was trained with no environment. Judge it with rl_train.evaluate."
            )
        with refusing_cycles():
            episodes = plan.episode_count or DEFAULT_EPISODES
            setup = Setup(plan, episodes, StoredDefaults.of(folder), Signature.stored_in(folder))
        self.setup = self._open.enter_context(contextlib.closing(setup))
        given = {binding.strip() for binding in self._bindings}
        audit.object_to(audit.ineffective(gin_plan.source), among=given)
        now = run_code.of_env(name, plan.env, setup.env, setup.probe)
        now |= run_code.code_of(plan.agent, wrappers.core(setup.agent))
        bound = {each.parameter for each in gin_plan.source.bindings if each.argument in given}
        is_other_task = bound - {"eval_episodes", "epsilon", "info_metrics"}
        changed = provenance.changes_since(
            header, provenance.code_alone(now) if is_other_task else now
        )
        is_own_table = name == run_code.ENV and not is_other_task
        if is_own_table and header["problem"]["data"] != setup.env.fingerprint:
            changed.append(f"the data of {setup.env.name or type(setup.env).__name__}")
        if changed and self.refuses_changes:
            raise provenance.refusal(changed, f"{folder.path} was trained")
        if changed:
            warn(
                f"This has changed since {folder.path} was trained: {provenance.listed(changed)}. "
                "These results are for how it is now."
            )
        self._built_for = folder.path


def evaluate_one(evaluator: CheckpointEvaluator, which: str | int, video: str | Path | None) -> Row:
    from rl_train.export.video import write_video

    path = None if video is None else check_video_path(video)
    folder, step = evaluator.run.find(which)
    # On the episodes that gave the summary its figure.
    summary = evaluator.run.root.usable_summary() if which == RECOMMENDED else None
    try:
        row = evaluator.evaluate(folder, step, summary)
    except Unreadable as error:
        raise UserError(f"{error} Name another with --checkpoint.") from None
    if path:
        frames = write_video(evaluator.setup, evaluator.seed, step, path)
        evaluator.display.say(f"Wrote {frames:,} frames to {path}")
    return row


def evaluate_all(evaluator: CheckpointEvaluator) -> Row:
    last_stage, _ = evaluator.run.find("latest")
    results = []
    for step, folder in evaluator.run.checkpoints().items():
        with skipping(step):
            results.append(evaluator.evaluate(folder, step))
    if any(EVAL_SUCCESS in row for row in results):
        results = [row | {EVAL_SUCCESS: row.get(EVAL_SUCCESS, 0.0)} for row in results]
    # Stages may differ in their environment, so only the last one's returns are rivals.
    steps, by = last_stage.checkpointer.steps(), ""
    best = selection.best_step(results, steps, "eval_return", "max")
    if best is None:
        raise UserError(f"No checkpoint of {last_stage.path} can be read.")
    rule = evaluator.setup.plan.checkpoints
    name = EVALUATION + rule.best_metric.removeprefix(EVALUATION)
    if name in info_figures(results[-1]):
        chosen = selection.best_step(results, steps, name, rule.best_direction)
        best, by = (best, by) if chosen is None else (chosen, f", by {name}")
    if limits := evaluator.setup.plan.limits:
        name, direction = (name, rule.best_direction) if by else ("eval_return", "max")
        best = selection.best_within(results, steps, name, direction, limits)[0]
        is_within = any(
            selection.excess(row, limits) <= 0 for row in results if row["step"] == best
        )
        by += ", of those within the limits here" if is_within else ", but it is over the limits"
    evaluator.display.say(f"The best is step {best:,}{by}.")
    write_results(evaluator.run.root.eval_path / "eval_all.jsonl", results)
    return {"results": results, "best_step": best}


def follow(evaluator: CheckpointEvaluator, timeout: float, accept_changes: bool) -> Row:
    root = evaluator.run.root
    evaluator.refuses_changes = not accept_changes  # Its results join those of earlier commands.
    path = root.eval_path / "continuous_eval.jsonl"
    with contextlib.ExitStack() as stack:
        results = None
        for step, folder in new_checkpoints(evaluator.run, timeout, evaluator.display):
            if results is None:  # Only now is there a run's folder to write in.
                stack.enter_context(locked(root.eval_path, doing="evaluating"))
                results = read_results(path, RESULT_KEYS)
                if results and results[0]["overrides"] != evaluator.overrides:
                    raise UserError(
                        f"{path} holds results with the overrides {results[0]['overrides']}. "
                        "Give the same, or move that file away."
                    )
            if step not in {row["step"] for row in results}:
                with skipping(step):
                    results.append(evaluator.evaluate(folder, step))
                    write_results(path, results)
    return {"results": read_results(path)}


def new_checkpoints(
    run: StoredRun, timeout: float, display: Display
) -> Iterator[tuple[int, RunFolder]]:
    """Each checkpoint once, oldest first, until the trainer has finished or is silent too long."""
    seen: set[int] = set()
    if not run.checkpoints():
        display.say(f"Waiting for a checkpoint in {run.root.path}")
    deadline = time.monotonic() + timeout
    while True:
        # Asked first, or a last checkpoint could arrive between the listing and the answer.
        has_finished = run.root.summary_path.exists()
        if new := [pair for pair in run.checkpoints().items() if pair[0] not in seen]:
            seen.add(new[0][0])
            yield new[0]
            deadline = time.monotonic() + timeout
        elif has_finished:
            display.say("The trainer has finished.")
            return
        elif time.monotonic() < deadline:
            caller.give_way(time.sleep, POLL_SECONDS)
        elif seen:
            display.say(f"No new checkpoint for {timeout:g} s.")
            return
        else:
            raise TrainingError(f"No checkpoint appeared in {run.root.path} within {timeout:g} s.")


@contextlib.contextmanager
def skipping(step: int) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        warn(f"Skipped step {step:,}. {error}")


def write_results(path: Path, rows: list[Row]) -> None:
    path.parent.mkdir(exist_ok=True)
    lines = (json.dumps({"format_version": FORMAT_VERSION, **row}) + "\n" for row in rows)
    files.write_text(path, "".join(lines))


def result_line(heading: str, row: Row) -> str:
    names = (*FIGURES, *info_figures(row))
    figures = (f"{name} {row[name]:,.4g}" for name in names if row.get(name) is not None)
    return f"{heading}: {', '.join(figures)}"
