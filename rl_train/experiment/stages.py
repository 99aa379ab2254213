"""Progressive training: a chain of ordinary runs, each warm-started from the one before."""

import contextlib
import json
from collections.abc import Callable, Sequence

from rl_train.diagnostics.advice import for_stage
from rl_train.errors import warn
from rl_train.experiment import restart_checks
from rl_train.experiment.running import Experiment, Runnable, Summary
from rl_train.loop.display import Display
from rl_train.loop.settings import Stage
from rl_train.loop.warm_start import WarmStart
from rl_train.storage import files
from rl_train.storage.run_folder import Row, RunFolder, locked

OpenStage = Callable[[Stage, int], contextlib.AbstractContextManager[Experiment]]
"""Builds a stage that ends at the given step."""

# A stage counts these from its own start; the run as a whole adds them up.
_ADDED_UP = ("updates", "episodes", "wall_time", "cumulative_regret", "uniform_regret")


class StagedExperiment(Runnable):
    def __init__(
        self,
        stages: Sequence[Stage],
        open_stage: OpenStage,
        threads: int,
        is_new: bool,
    ) -> None:
        self._stages, self._open_stage, self._threads = stages, open_stage, threads
        # Building each stage now finds a mistake in the last one before the first has trained.
        self.num_steps, self.provenance = 0, {}
        beginnings, self._probed_steps = [], 0
        for number, stage in enumerate(stages, start=1):
            with open_stage(stage, self.num_steps + stage.num_steps) as experiment:
                if is_new:
                    experiment.trainer.driver.learner.require_update(
                        experiment.num_steps - self.num_steps, f"the num_steps of stage {number}"
                    )
                self.num_steps = experiment.num_steps
                self.description = experiment.description
                own = experiment.provenance
                self.provenance |= {f"{name}, in stage {number}": own[name] for name in own}
                self.ranked_by, self.hosts = experiment.ranked_by, experiment.hosts
                beginnings.append(experiment.beginning)
                self._probed_steps += experiment.trainer.probe.steps
        self.beginning = beginnings[0]

    def run(
        self, folder: RunFolder, seed: int, display: Display, warm_start: WarmStart | None = None
    ) -> Summary:
        with locked(folder.path):
            self._check_hosts_agree(seed)
            folder.remove_leftovers()
            if (header := folder.header()) is None:
                folder.check_unused()
            elif "stages" not in header:
                folder.refuse_if_any(["train_eval.stages: none there"])
            elif folder.is_trained_in() and len(folder.stages()) < header["stages"]:
                self._check_lost_stages(folder, seed)
            own = {
                **self.description,
                "settings": {"train_eval.seed": str(seed)},
                "threads": self._threads,
                "beginning": self.beginning.to_json(),
                "ranked_by": self.ranked_by,
                "provenance": (header or {}).get("provenance", self.provenance),
            }
            if not (header and folder.stages()):
                folder.write_header(
                    own | {"stages": (header or {}).get("stages", len(self._stages))}
                )
            summary, rows, trained = self._run_stages(folder, seed, display, warm_start)
            stored = None if trained else self.hosts.from_chief(folder.usable_summary)
            if stored is None or stored.get("baseline_return") != summary.get("baseline_return"):
                folder.write_header(own | {"stages": len(self._stages)})
                files.write_text(folder.config_path, self.config_for(seed).text())
                stored = self.hosts.from_chief(lambda: self._conclude(folder, summary, rows))
            display.finish(folder, stored, trained)
            return stored

    def _conclude(self, folder: RunFolder, summary: Summary, rows: list[Row]) -> Summary:
        files.write_text(folder.metrics_path, "".join(json.dumps(row) + "\n" for row in rows))
        totals = {
            name: rows[-1][name] for name in (*_ADDED_UP, "suboptimal_arm_rate") if name in summary
        }
        for finding in summary.get("findings", ()):
            finding["advice"] = for_stage(finding["advice"], self._stages[-1])
        return self._write_results(
            folder, summary | totals | restart_checks.accepted_changes(folder)
        )

    def _check_lost_stages(self, folder: RunFolder, seed: int) -> None:
        """A lost stage's settings are lost with it, so only the same command may train it again."""
        lost = folder.stage(len(folder.stages()) + 1).header_path
        config = folder.config_path.read_bytes() if folder.config_path.exists() else b""
        if config != self.config_for(seed).text().encode():
            folder.refuse_if_any([f"{lost} is missing, and config.gin has other settings"])
        warn(f"{lost} is missing, so that stage is trained again.")

    def _run_stages(
        self, folder: RunFolder, seed: int, display: Display, warm_start: WarmStart | None
    ) -> tuple[Summary, list[Row], bool]:
        """The last stage's summary, all rows, and whether anything was trained."""
        begun = len(folder.stages())
        if begun > len(self._stages):
            folder.refuse_if_any([f"train_eval.stages: {begun} there, {len(self._stages)} here"])
        step, trained, stops, counted = 0, False, [], self._probed_steps
        rows: list[Row] = []
        for number, stage in enumerate(self._stages, start=1):
            own = folder.stage(number)
            with self._open_stage(stage, step + stage.num_steps) as experiment:
                experiment.accepts_changes, experiment.draws_curves = self.accepts_changes, False
                finished = experiment.finished_summary(own)
                if finished and finished["steps"] > experiment.num_steps:
                    folder.refuse_if_any([f"stage {number} is shorter here"])
                if finished and self.accepts_changes:  # The stages after it build on its results.
                    header = experiment.check_folder(own, seed)
                    own.write_header(
                        restart_checks.renewed(header, experiment.provenance, finished["steps"])
                    )
                if not finished:
                    # If it has lost only its summary, it has its last checkpoint.
                    if number < begun and experiment.num_steps not in own.checkpointer.steps():
                        folder.refuse_if_any(
                            [f"stage {number} is longer here, and the next has begun"]
                        )
                    # A refusal must lose nothing, and a follower must not think the run is over.
                    experiment.check_folder(own, seed)
                    folder.summary_path.unlink(missing_ok=True)
                    display.say(f"Stage {number} of {len(self._stages)}")
                    trained = True
                shown = Display() if finished else _WithoutSummary(display)
                summary = experiment.run(own, seed, shown, warm_start)
                counted += summary.get("simulator_steps", 0)
                counted += experiment.trainer.probe.steps if finished else 0
            if "stopped_early" in summary:
                stops.append(f"stage {number}: {summary['stopped_early']}")
            step = summary["steps"]
            rows += _continued(own.rows(), rows[-1] if rows else {})
            warm_start = WarmStart(own.path, "latest", keep_step=True)
        summary = summary | {"simulator_steps": counted}
        return summary | ({"stopped_early": "; ".join(stops)} if stops else {}), rows, trained


def _continued(rows: list[Row], before: Row) -> list[Row]:
    """A stage's rows, with totals that count from the start of the whole run."""
    for row in rows:
        row |= {
            name: row[name] + before[name] for name in _ADDED_UP if name in row and name in before
        }
        if "suboptimal_arm_rate" in row and "suboptimal_arm_rate" in before:
            # A stage that only repeats a table's rows has no rate of its own.
            is_scored = row["uniform_regret"] > before["uniform_regret"]
            share = before["step"] / row["step"] if is_scored else 1
            row["suboptimal_arm_rate"] += share * (
                before["suboptimal_arm_rate"] - row["suboptimal_arm_rate"]
            )
    return rows


class _WithoutSummary(Display):
    def __init__(self, display: Display) -> None:
        self.start, self.update = display.start, display.update  # type: ignore[method-assign]
        self.say, self.close = display.say, display.close  # type: ignore[method-assign]
        self.row, self.evaluation = display.row, display.evaluation  # type: ignore[method-assign]
