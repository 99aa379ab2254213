"""The modes that work on another process's checkpoints: evaluating them, and fine-tuning them."""

import contextlib
import json
import shutil
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from rl_train import files, selection
from rl_train.checkpoints import Unreadable
from rl_train.configuration import audit
from rl_train.display import Display
from rl_train.errors import RunWarning, TrainingError, UserError
from rl_train.experiment import Runnable
from rl_train.gin_plan import GinPlan
from rl_train.loop import OnEvaluation
from rl_train.metrics import Row
from rl_train.plan import Plan
from rl_train.player import Player, assign_all
from rl_train.run_folder import RunFolder, locked
from rl_train.stored_run import POLICY_PARTS, StoredRun, acting_weights, read_results
from rl_train.warm_start import WarmStart

FORMAT_VERSION = 1
POLL_SECONDS = 0.2
DEFAULT_EPISODES = 100
"""For a run that was trained with evaluation off."""

_FIGURES = ("eval_return", "eval_return_sd", "cumulative_regret", "suboptimal_arm_rate")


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
        self._open = contextlib.ExitStack()
        self._built_for: Path | None = None

    def evaluate(self, folder: RunFolder, step: int) -> Row:
        """Raises Unreadable if the checkpoint is damaged or has been pruned."""
        weights = acting_weights(folder.checkpointer.load(step, POLICY_PARTS))
        if self._built_for != folder.path:
            self._build(folder)
        assign_all(self.player.agent.policy_variables(), weights)
        assert self.player.evaluator is not None
        row = {"step": step, **self.player.evaluator.evaluate(self.seed, step)}
        self.display.say(_line(f"step {step:,}", row))
        if self._on_evaluation:
            self._on_evaluation(dict(row))
        return row

    def close(self) -> None:
        self._open.close()

    def _build(self, folder: RunFolder) -> None:
        self.close()
        gin_plan = self._open.enter_context(GinPlan.of_run(folder, self._bindings))
        plan = gin_plan.plan
        player = Player(plan, plan.eval_episodes or DEFAULT_EPISODES)
        self.player = self._open.enter_context(contextlib.closing(player))
        idle = audit.ineffective(gin_plan.source)
        audit.object_to({origin: why for origin, why in idle.items() if origin[1]})
        if (
            not self._bindings
            and player.env.fingerprint != (folder.header() or {})["problem"]["data"]
        ):
            raise UserError(f"The environment's data has changed since {folder.path} was trained.")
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
        with _skipping(step):
            results.append(judge.evaluate(folder, step))
    # Stages may differ in their environment, so only the last one's returns are rivals.
    best = selection.best_step(results, last_stage.checkpointer.steps(), "eval_return", "max")
    if best is None:
        raise UserError(f"No checkpoint of {last_stage.path} can be read.")
    judge.display.say(f"The best is step {best:,}.")
    _write_results(judge.run.root.eval_path / "eval_all.jsonl", results)
    return {"results": results, "best_step": best}


def follow(judge: Judge, timeout: float) -> Row:
    root = judge.run.root
    path = root.eval_path / "continuous_eval.jsonl"
    with contextlib.ExitStack() as stack:
        results = None
        for step, folder in _new_checkpoints(judge.run, timeout, judge.display):
            if results is None:  # Only now is there a run's folder to write in.
                stack.enter_context(locked(root.eval_path, doing="evaluating"))
                results = read_results(path)
            if step not in {row["step"] for row in results}:
                with _skipping(step):
                    results.append(judge.evaluate(folder, step))
                    _write_results(path, results)
    return {"results": read_results(path)}


class FineTuner:
    def __init__(
        self,
        experiment: Runnable,
        plan: Plan,
        folder: RunFolder,
        seed: int,
        display: Display,
        on_evaluation: OnEvaluation | None,
    ) -> None:
        self._experiment, self._keeps_step = experiment, plan.warm_start.keep_step
        self._folder, self._seed = folder, seed
        self._display, self._on_evaluation = display, on_evaluation
        self._scratch = folder.path / "scratch"
        self._results_path = folder.path / "finetune.jsonl"

    def follow(self, source: StoredRun, timeout: float) -> Row:
        if source.root.path.resolve() == self._folder.path.resolve():
            raise UserError(
                "Mode continuous_finetune needs a --root_dir other than its --source_dir."
            )
        with locked(self._folder.path):
            self._claim(source)
            results = read_results(self._results_path)
            for step, _ in _new_checkpoints(source, timeout, self._display):
                if step not in {row["source_step"] for row in results}:
                    with _skipping(step):
                        results.append(self._fine_tune(source, step))
                        _write_results(self._results_path, results)
                shutil.rmtree(self._scratch / str(step), ignore_errors=True)
            # What is left is from a killed follower, whose source checkpoint has since been pruned.
            shutil.rmtree(self._scratch, ignore_errors=True)
        return {"results": read_results(self._results_path)}

    def _claim(self, source: StoredRun) -> None:
        """Results of other settings or another source must not be mixed with these."""
        record, path = self._experiment.record_for(self._seed), self._folder.path / "finetune.json"
        length = {
            "train_eval.num_steps": self._experiment.num_steps,
            "source_dir": str(source.root.path),
        }
        if path.exists():
            stored = files.read_json(path, FORMAT_VERSION)
            changed = [
                f"{name}: {stored[name]} there, {now} here"
                for name, now in length.items()
                if stored[name] != now
            ]
            self._folder.refuse_if_any(record.differences(stored["settings"]) + changed)
        elif (
            self._scratch.exists()
            or self._results_path.exists()
            or self._folder.config_path.exists()
        ):
            raise UserError(f"{self._folder.path} is in other use. Choose another --root_dir.")
        files.write_json(
            path, {"format_version": FORMAT_VERSION, "settings": record.identity(), **length}
        )
        files.write_text(self._folder.config_path, record.text())

    def _fine_tune(self, source: StoredRun, step: int) -> Row:
        scratch, start = (
            RunFolder(self._scratch / str(step)),
            WarmStart(source.root.path, step, self._keeps_step),
        )
        try:
            summary = self._experiment.run(
                scratch, self._seed, Display(), draws_curves=False, warm_start=start
            )
        except UserError:
            if step in source.checkpoints():
                raise
            raise Unreadable("It has been pruned.") from None
        figures = {
            name: summary[name] for name in (*_FIGURES, "parameters_sha256") if name in summary
        }
        row = {"source_step": step, "steps": summary["steps"], **figures}
        self._display.say(_line(f"source step {step:,}", row))
        if self._on_evaluation:
            self._on_evaluation(dict(row))
        return row


def _new_checkpoints(
    run: StoredRun, timeout: float, display: Display
) -> Iterator[tuple[int, RunFolder]]:
    """Each checkpoint once, oldest first, until the trainer has finished or is silent too long."""
    seen: set[int] = set()
    if not run.checkpoints():
        display.say(f"Waiting for a checkpoint in {run.root.path}")
    deadline = time.monotonic() + timeout
    while True:
        # Asked first, or a last checkpoint could arrive between the listing and the answer.
        has_finished = run.root.summary() is not None
        if new := [pair for pair in run.checkpoints().items() if pair[0] not in seen]:
            seen.add(new[0][0])
            yield new[0]
            deadline = time.monotonic() + timeout
        elif has_finished:
            display.say("The trainer has finished.")
            return
        elif time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        elif seen:
            display.say(f"No new checkpoint for {timeout:g} s.")
            return
        else:
            raise TrainingError(f"No checkpoint appeared in {run.root.path} within {timeout:g} s.")


@contextlib.contextmanager
def _skipping(step: int) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        warnings.warn(f"Skipped step {step:,}. {error}", RunWarning, stacklevel=1)


def _write_results(path: Path, rows: list[Row]) -> None:
    path.parent.mkdir(exist_ok=True)
    lines = (json.dumps({"format_version": FORMAT_VERSION, **row}) + "\n" for row in rows)
    files.write_text(path, "".join(lines))


def _line(heading: str, row: Row) -> str:
    figures = (f"{name} {row[name]:,.4g}" for name in _FIGURES if row.get(name) is not None)
    return f"{heading}: {', '.join(figures)}"
