"""The outer loop, the same for every agent: run a chunk, check it, log, evaluate, checkpoint."""

import contextlib
import dataclasses
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import tensorflow as tf

from rl_train.distributed.hosts import Hosts
from rl_train.errors import Interrupted, UserError, warn
from rl_train.loop.allowance import CURVE, RULE, SCORE, STOP, Allowance
from rl_train.loop.display import Display
from rl_train.loop.metrics import Totals, metrics_row
from rl_train.loop.settings import Checkpoints
from rl_train.loop.signature import Signature
from rl_train.loop.time_limits import EndlessEpisodes
from rl_train.loop.trainer import Trainer
from rl_train.loop.warm_start import WarmStart
from rl_train.runtime import caller, compilation_cache, signals
from rl_train.storage import migrations, selection
from rl_train.storage.checkpoints import REPLAYS_KEPT, Checkpoint, Checkpointer, Parts, Unreadable
from rl_train.storage.figure_names import EVAL_SUCCESS, EVALUATION
from rl_train.storage.metrics_log import MetricsLog
from rl_train.storage.run_folder import Row, RunFolder
from rl_train.storage.stored_run import StoredRun

CHUNK_SECONDS = 0.25
"""How long a chunk aims to run, and so how soon Ctrl-C is heard. It never changes a result."""


@dataclass
class Progress:
    """What the outer loop must remember over a restart."""

    wall_time: float = 0.0
    timed_steps: int = 0
    timed_seconds: float = 0.0
    logged: Totals = field(default_factory=dict)
    """The totals at the last logging step, where the current window starts."""
    last_row: Row | None = None
    num_rows: int = 0
    """Up to `last_row`; 0 in a checkpoint that did not count them."""
    warm_start: Row | None = None
    """Where the first weights came from, and which did not carry over."""
    spent: int = 0
    """What evaluation has been charged, where the run shares out its steps."""
    simulator_steps: int = 0


class Loop:
    """Every host runs it. Whatever comes from a clock, a disk or an evaluation is the chief's."""

    def __init__(
        self, trainer: Trainer, folder: RunFolder, seed: int, display: Display, counted: int = 0
    ) -> None:
        """`counted` are the simulator's steps under earlier commands that the trainer knows of."""
        self._counted = counted
        self._trainer = trainer
        self._plan, self._hosts = trainer.plan, trainer.hosts
        self._every = trainer.plan.intervals
        self._folder = folder
        self._seed = seed
        self._display = display
        self._progress = Progress()
        self._step = 0
        self._saved_step: int | None = None
        self._chunk_steps = 0
        self._endless = EndlessEpisodes(trainer.env, self._plan)

    def run(self, stop: threading.Event, warm_start: WarmStart) -> Row:
        """Trains from where the folder left off to `num_steps`. Returns the closing figures."""
        self._rows = self._resume(warm_start)
        self._trainer.open_ledger(self._step - self._trainer.driver.own_steps, self._progress.spent)
        self._folder.summary_path.unlink(missing_ok=True)
        self._started = time.monotonic() - self._progress.wall_time
        self._saved_at = time.monotonic()
        self._log = MetricsLog(self._folder, self._rows) if self._hosts.is_chief else None
        self._saver = ThreadPoolExecutor(1)
        self._writing = self._saver.submit(lambda: None)
        with contextlib.closing(self._log) if self._log else contextlib.nullcontext(), self._saver:
            # With the first step saved too, a run that has rows and no checkpoint has lost it.
            self._save(and_wait=True)
            end = self._plan.rounded(self._plan.num_steps)
            self._display.start(self._step, end, resumed=self._was_restored)
            first, last = map(self._plan.rounded, self._plan.profile_steps or (0, 0))
            self._train(min(first, end), stop)
            if self._step < min(last, end):
                with tf.profiler.experimental.Profile(str(self._folder.tensorboard_path)):
                    self._train(min(last, end), stop)
            self._train(end, stop)
            self._save(and_wait=True)
            stopped_early = self._reason_to_stop() if self._step < end else None
            return self._hosts.from_chief(self._close) | {"stopped_early": stopped_early}

    def _train(self, end: int, stop: threading.Event) -> None:
        while self._step < end and not self._reason_to_stop():
            if self._hosts.any(stop.is_set()):
                self._save(and_wait=True)
                raise Interrupted(
                    f"Saved and stopped at step {self._step:,}. The same command goes on."
                )
            self._run_chunk(end)
            self._attend_to_intervals()
            compilation_cache.save()
            caller.give_way()
            self._endless.check(self._trainer.driver.metrics)
            self._display.update(self._step, self._rows)

    def _reason_to_stop(self) -> str | None:
        return self._plan.reason_to_stop(self._rows)

    def _resume(self, warm_start: WarmStart) -> list[Row]:
        """Restores the newest checkpoint, if there is one, and returns the rows up to it."""
        self._trainer.initialize(self._seed)
        rows = self._folder.rows()
        checkpoint = checkpoint_to_resume(self._folder, bool(rows), self._hosts)
        self._was_restored = checkpoint is not None
        if checkpoint is None:
            if warm_start.source_dir:
                self._warm_start(warm_start)
            else:
                self._trainer.driver.learner.begin_with_recorded()
            self._trainer.ensure_update()
            return []
        self._trainer.restore(self._parts_of(checkpoint))
        self._trainer.same_weights.check(checkpoint.step)
        self._progress = progress = Progress(**checkpoint.progress)
        self._trainer.count(max(0, progress.simulator_steps - self._counted))  # After a kill.
        self._step = self._saved_step = checkpoint.step
        return self._hosts.from_chief(
            lambda: rows_up_to(progress.last_row, progress.num_rows, rows, self._folder)
        )

    def _warm_start(self, settings: WarmStart) -> None:
        assert settings.source_dir is not None
        folder, source = StoredRun(settings.source_dir).load(
            settings.checkpoint, ("policy", "learner")
        )
        if not Signature.stored_in(folder).encodes_like(self._trainer.signature):
            raise UserError(
                f"{settings.source_dir} was trained on a table with another encoding or other "
                "classes, so its weights would mean something else here."
            )
        self._step = self._plan.rounded(source.step) if settings.keep_step else 0
        if self._step >= self._plan.num_steps:
            raise UserError(
                f"The source is at step {source.step:,}, and WarmStart.keep_step goes on from "
                "there: train_eval.num_steps must be larger."
            )
        transfer = self._trainer.warm_start(self._parts_of(source), self._seed, self._step)
        origin = {"source_dir": str(settings.source_dir), "step": source.step}
        self._progress.warm_start = origin | {"fresh": transfer.fresh, "widened": transfer.widened}
        heading = f"Warm start from step {source.step:,} of {settings.source_dir}"
        self._display.say("\n".join([heading, *transfer.lines()]))

    def _parts_of(self, checkpoint: Checkpoint) -> Parts:
        wanted = self._trainer.agent.learner_variables()
        return migrations.checkpoint_parts(checkpoint.parts, checkpoint.version, wanted)

    def _run_chunk(self, end: int) -> None:
        plan = self._plan
        to_boundaries = [every - self._step % every for every in filter(None, self._every)]
        steps = min(self._chunk_steps or plan.round_steps, end - self._step, *to_boundaries)
        started = time.perf_counter()
        self._trainer.train(steps)
        self._trainer.driver.metrics.faults.check()
        seconds = time.perf_counter() - started
        if self._chunk_steps:  # The first chunk includes compilation.
            self._progress.timed_steps += steps
            self._progress.timed_seconds += seconds
        # Growth is capped, because steps slow down when warm-up ends.
        fitting = int(steps * CHUNK_SECONDS / seconds)
        wanted = plan.rounded(max(1, min(fitting, 4 * max(steps, self._chunk_steps))))
        self._chunk_steps = self._hosts.from_chief(lambda: wanted)
        self._step += steps

    def _attend_to_intervals(self) -> None:
        logs = self._is_due(self._every.log)
        evaluates = self._is_due(self._every.evaluation) and self._trainer.evaluator is not None
        evaluates = evaluates and self._hosts.from_chief(self._affords_evaluation)
        if logs or evaluates:
            driver = self._trainer.driver
            if 4 * driver.own_steps >= self._plan.budget_steps and driver.totals()["episodes"]:
                self._trainer.require_limited_keys(driver.info.seen)
            row = self._hosts.from_chief(
                self._evaluated_row if evaluates else lambda: self._row(self._totals())
            )
            self._rows.append(row)
            if self._log:
                self._log.append(row)
            self._progress.last_row, self._progress.num_rows = row, len(self._rows)
            if logs:
                self._trainer.driver.start_window()
                self._progress.logged = self._totals()
            if evaluates:
                self._display.evaluation(self._rows[-1])
            # The closing row is shown by `_close`, once it is complete.
            if self._step < self._plan.num_steps and not self._reason_to_stop():
                self._display.row(dict(row))
        if self._hosts.from_chief(lambda: self._is_save_due(has_new_row=logs or evaluates)):
            self._save()

    def _is_save_due(self, has_new_row: bool) -> bool:
        seconds = self._plan.checkpoints.every_seconds
        if is_idle := self._writing.done():
            self._writing.result()  # Raises whatever the write raised.
        is_time = is_idle and seconds and time.monotonic() > self._saved_at + seconds
        metric = self._plan.checkpoints.best_metric
        is_judged = has_new_row and (self._plan.limits or metric in self._rows[-1])
        is_best = is_judged and self._step in self._best_steps()
        return is_time or is_best or self._is_due(self._every.checkpoint)

    def _close(self) -> Row:
        """Completes the last step's row. It changes no state, so a longer run drops it."""
        assert self._log is not None
        if not self._rows or self._rows[-1]["step"] != self._step:
            self._rows.append(self._row(self._totals()))
            self._log.append(self._rows[-1])
        if self._trainer.evaluator and "eval_return" not in self._rows[-1]:
            self._log.amend_last(self._rows, self._evaluate(self._trainer.allowance(SCORE)))
            self._display.evaluation(self._rows[-1])
        self._display.row(dict(self._rows[-1]))
        progress = self._progress
        rate = progress.timed_steps / progress.timed_seconds if progress.timed_steps else None
        return self._rows[-1] | {"steps_per_second": rate, "warm_start": progress.warm_start}

    def _is_due(self, every: int | None) -> bool:
        return every is not None and self._step % every == 0

    def _totals(self) -> Totals:
        timing = {
            "timed_steps": self._progress.timed_steps,
            "seconds": self._progress.timed_seconds,
        }
        return self._trainer.driver.totals() | timing

    def _row(self, totals: Totals) -> Row:
        row = metrics_row(totals, self._progress.logged, self._trainer.env.has_regret)
        row |= self._trainer.driver.info.means()
        return row | {"wall_time": time.monotonic() - self._started}

    def _allowance(self) -> Allowance:
        """A given interval goes by the past alone, so that a longer run has the same rows."""
        trainer, plan = self._trainer, self._plan
        if not (trainer.evaluator and trainer.ledger):
            return Allowance(replay=trainer.replay_cost)
        if self._step >= plan.num_steps and plan.eval_every == "auto":
            return trainer.allowance(SCORE)
        watched = [plan.early_stopping.metric] * plan.early_stopping.is_on
        watched += {plan.checkpoints.best_metric} - {Checkpoints.best_metric}
        purpose = RULE if any(name.startswith(EVALUATION) for name in watched) else CURVE
        return trainer.ledger.during_training(
            purpose, trainer.driver.own_steps, trainer.evaluator.longest, trainer.replay_cost
        )

    def _affords_evaluation(self) -> bool:
        evaluator, plan = self._trainer.evaluator, self._plan
        assert evaluator is not None
        if not evaluator.ledger or plan.eval_every != "auto" or self._step >= plan.num_steps:
            return True
        rows, allowance = [*self._rows, self._row(self._totals())], self._allowance()
        names = ("eval_episode_length", "episode_length")
        known = (row[name] for name in names for row in reversed(rows) if row.get(name))
        likely = next(known, evaluator.longest) + allowance.replay
        return likely <= allowance.steps and allowance.has_room(evaluator.longest)

    def _evaluated_row(self) -> Row:
        trainer, stops = self._trainer, self._plan.reason_to_stop
        assert trainer.evaluator is not None
        row = self._row(self._totals())
        figures = self._evaluate(allowance := self._allowance())
        is_few = figures.get("eval_episodes", STOP.fewest) < STOP.fewest
        if is_few and allowance.purpose is RULE and stops([*self._rows, row | figures]):
            more = trainer.allowance(STOP, kept=1)._replace(replay=allowance.replay)
            if more.has_room(trainer.evaluator.longest):
                figures = self._evaluate(more)  # Luck must not end a run.
        if self._step < self._plan.num_steps and not stops([*self._rows, row | figures]):
            trainer.take_back_copies()
        return row | figures

    def _evaluate(self, allowance: Allowance) -> Row:
        row = self._trainer.evaluate(self._seed, allowance)
        if any(EVAL_SUCCESS in earlier for earlier in self._rows):
            row.setdefault(EVAL_SUCCESS, 0.0)
        return row

    def _best_steps(self) -> list[int]:
        """Among the checkpoints that there are, or are about to be."""
        rule = self._plan.checkpoints
        steps = {*self._folder.checkpointer.steps(), self._saved_step or 0, self._step}
        ranking = rule.best_metric, rule.best_direction
        if limits := self._plan.limits:
            return selection.candidates(self._rows, steps, *ranking, limits, self._plan.num_steps)
        return [] if (best := selection.best_step(self._rows, steps, *ranking)) is None else [best]

    def _save(self, and_wait: bool = False) -> None:
        """Training waits for the copy in memory, and for the write before if that is not done."""
        if self._saved_step != self._step:
            self._writing.result()  # So that only one copy waits in memory.
            # Past this, every host has the checkpoint before, so none is more than one behind.
            self._trainer.same_weights.check(self._step)
            self._saved_step, self._saved_at = self._step, time.monotonic()
            self._progress.wall_time = self._saved_at - self._started
            self._progress.spent = self._trainer.ledger.spent if self._trainer.ledger else 0
            self._progress.simulator_steps = self._trainer.simulator_steps
            progress = dataclasses.asdict(self._progress)
            checkpoint = Checkpoint(self._step, self._trainer.snapshot(), progress)
            best = self._hosts.from_chief(self._best_steps)
            self._writing = self._saver.submit(self._write, checkpoint, best)
        if and_wait:
            self._writing.result()
            self._hosts.wait_for_all()

    @signals.saving()
    def _write(self, checkpoint: Checkpoint, best: list[int]) -> None:
        if self._log:
            self._log.sync()
        self._folder.checkpointer.save(checkpoint)
        keep, replays = self._plan.checkpoints.keep, REPLAYS_KEPT
        # Another host may be a checkpoint behind, or more if it comes back from a mirror. So among
        # several, every checkpoint that is kept can be gone on from.
        if self._hosts.count > 1:
            keep = replays = max(keep, 2)
        self._folder.checkpointer.prune(keep, best, replays)


def checkpoint_to_resume(folder: RunFolder, has_rows: bool, hosts: Hosts) -> Checkpoint | None:
    """The newest that every host can load. None if the run has not begun."""
    checkpointer = folder.checkpointer
    checkpointer.remove_leftovers()
    if checkpoint := checkpointer.resume_point(hosts):
        return checkpoint
    steps = hosts.gather(checkpointer.steps())
    has_trained = has_rows or not all(_is_first(checkpointer, s) for s in steps[hosts.index])
    # A host may have been lost before it saved the first checkpoint, which the others then have.
    if not hosts.any(has_trained):
        checkpointer.discard(checkpointer.steps())
        return None
    if hosts.count == 1:
        problem = f"{folder.path} has been trained in, but has no usable checkpoint."
    else:
        held = (f"host {i} has {', '.join(map(str, s)) or 'none'}" for i, s in enumerate(steps))
        problem = f"No checkpoint is usable on every host: {'; '.join(held)}."
    raise UserError(f"{problem} To start again, choose another --root_dir or delete this one.")


def _is_first(checkpointer: Checkpointer, step: int) -> bool:
    try:
        return bool(checkpointer.load(step).parts["loop"]["first_step"] == step)
    except Unreadable:
        return False


def rows_up_to(last: Row | None, num_rows: int, rows: list[Row], folder: RunFolder) -> list[Row]:
    """`last` is the checkpoint's own copy of its last row, which is free of what the end of a run
    adds. `num_rows` is 0 if the checkpoint did not count them.
    """
    if last is None:
        return []
    earlier = [row for row in rows if row["step"] < last["step"]]
    has_last = any(last.items() <= row.items() for row in rows)
    if len(earlier) + 1 < num_rows or not (has_last or num_rows):
        warn(
            f"{folder.metrics_path} lacks rows from before step {last['step']:,}, as "
            "after a partial copy. Training goes on exactly, but the curves have a gap."
        )
    elif not has_last and any(row["step"] == last["step"] for row in rows):
        warn(f"The rows in {folder.metrics_path} are not those of this run's checkpoint.")
    return [*earlier, last]
