"""The outer loop, the same for every agent: run a chunk, check it, log, evaluate, checkpoint."""

import dataclasses
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rl_train.checkpoints import Checkpoint
from rl_train.display import Display
from rl_train.errors import Interrupted, UserError
from rl_train.metrics import Row, Totals, metrics_row
from rl_train.metrics_log import MetricsLog
from rl_train.run_folder import RunFolder
from rl_train.trainer import Trainer

CHUNK_SECONDS = 0.25
"""How long a chunk aims to run, and so how soon Ctrl-C is heard. It never changes a result."""

OnEvaluation = Callable[[Row], object]


@dataclass
class Progress:
    """What the outer loop must remember over a restart."""

    wall_time: float = 0.0
    timed_steps: int = 0
    timed_seconds: float = 0.0
    logged: Totals = field(default_factory=dict)
    """The totals at the last logging step, where the current window starts."""
    last_row: Row | None = None


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        folder: RunFolder,
        seed: int,
        display: Display,
        on_evaluation: OnEvaluation | None,
    ) -> None:
        self._trainer = trainer
        self._plan = trainer.plan
        self._folder = folder
        self._seed = seed
        self._display = display
        self._on_evaluation = on_evaluation
        self._progress = Progress()
        self._step = 0
        self._saved_step: int | None = None
        self._chunk_steps = 0

    def run(self, stop: threading.Event) -> Row:
        """Trains from where the folder left off to `num_steps`. Returns the closing figures."""
        self._log = MetricsLog(self._folder, self._resume())
        self._started = time.monotonic() - self._progress.wall_time
        try:
            self._folder.summary_path.unlink(missing_ok=True)
            # Saving step 0 too means that a run without a checkpoint has lost it.
            self._save()
            end = self._plan.rounded(self._plan.num_steps)
            self._display.start(self._step, end)
            while self._step < end:
                if stop.is_set():
                    self._save()
                    raise Interrupted(
                        f"Saved and stopped at step {self._step:,}. The same command goes on."
                    )
                self._run_chunk(end)
                self._attend_to_intervals()
                self._display.update(self._step, self._log.rows)
            self._save()
            return self._close()
        finally:
            self._log.close()

    def _resume(self) -> list[Row]:
        """Restores the newest checkpoint, if there is one, and returns the rows up to it."""
        self._trainer.initialize(self._seed)
        checkpointer = self._folder.checkpointer
        checkpointer.remove_leftovers()
        checkpoint, rows = checkpointer.resume_point(), self._folder.rows()
        if checkpoint is None:
            if rows or checkpointer.steps():
                raise UserError(
                    f"{self._folder.path} has been trained in, but has no usable checkpoint. "
                    "To start again, choose another --root_dir or delete this one."
                )
            return []
        self._trainer.restore(checkpoint.parts)
        self._progress = Progress(**checkpoint.progress)
        self._step = self._saved_step = checkpoint.step
        # The checkpoint's own copy of its last row is free of what `_close` adds.
        last = self._progress.last_row
        return [*(row for row in rows if row["step"] < last["step"]), last] if last else []

    def _run_chunk(self, end: int) -> None:
        plan = self._plan
        intervals = filter(None, (plan.log_every, plan.eval_every, plan.checkpoint_every))
        to_boundaries = [every - self._step % every for every in map(plan.rounded, intervals)]
        steps = min(self._chunk_steps or plan.round_steps, end - self._step, *to_boundaries)
        started = time.perf_counter()
        self._trainer.driver.run(steps)
        self._trainer.driver.metrics.check()
        seconds = time.perf_counter() - started
        if self._chunk_steps:  # The first chunk includes compilation.
            self._progress.timed_steps += steps
            self._progress.timed_seconds += seconds
        # Growth is capped, because steps slow down when warm-up ends.
        fitting = int(steps * CHUNK_SECONDS / seconds)
        self._chunk_steps = plan.rounded(max(1, min(fitting, 4 * max(steps, self._chunk_steps))))
        self._step += steps

    def _attend_to_intervals(self) -> None:
        logs = self._is_due(self._plan.log_every)
        evaluates = self._is_due(self._plan.eval_every) and self._trainer.evaluator is not None
        if logs or evaluates:
            totals = self._totals()
            row = self._row(totals) | (self._evaluate() if evaluates else {})
            self._log.append(row)
            self._progress.last_row = row
            if logs:
                self._progress.logged = totals
            if evaluates:
                self._report_evaluation()
        if self._is_due(self._plan.checkpoint_every):
            self._save()

    def _close(self) -> Row:
        """Completes the last step's row. It changes no state, so a longer run drops it."""
        if not self._log.rows or self._log.rows[-1]["step"] != self._step:
            self._log.append(self._row(self._totals()))
        if self._trainer.evaluator and "eval_return" not in self._log.rows[-1]:
            self._log.amend_last(self._evaluate())
            self._report_evaluation()
        progress = self._progress
        rate = progress.timed_steps / progress.timed_seconds if progress.timed_steps else None
        return self._log.rows[-1] | {"steps_per_second": rate}

    def _is_due(self, every: int | None) -> bool:
        return every is not None and self._step % self._plan.rounded(every) == 0

    def _totals(self) -> Totals:
        timing = {
            "timed_steps": self._progress.timed_steps,
            "seconds": self._progress.timed_seconds,
        }
        return self._trainer.driver.totals() | timing

    def _row(self, totals: Totals) -> Row:
        row = metrics_row(totals, self._progress.logged, self._trainer.has_regret)
        return row | {"wall_time": time.monotonic() - self._started}

    def _evaluate(self) -> Row:
        assert self._trainer.evaluator is not None
        return self._trainer.evaluator.evaluate(self._seed, self._step)

    def _report_evaluation(self) -> None:
        if self._on_evaluation:
            self._on_evaluation(dict(self._log.rows[-1]))

    def _save(self) -> None:
        if self._saved_step == self._step:
            return
        self._log.sync()
        self._progress.wall_time = time.monotonic() - self._started
        progress = dataclasses.asdict(self._progress)
        checkpointer = self._folder.checkpointer
        checkpointer.save(Checkpoint(self._step, self._trainer.snapshot(), progress))
        checkpointer.prune(self._plan.checkpoints.keep)
        self._saved_step = self._step
