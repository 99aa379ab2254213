"""Mode continuous_finetune: a warm-started scratch run for each checkpoint of a source."""

import shutil
from pathlib import Path
from typing import Any

from rl_train.errors import UserError
from rl_train.experiment import restart_checks
from rl_train.experiment.running import Runnable
from rl_train.loop.display import Display
from rl_train.loop.settings import Plan
from rl_train.loop.warm_start import WarmStart
from rl_train.run.evaluating import FIGURES, new_checkpoints, result_line, skipping, write_results
from rl_train.storage import files, migrations, provenance
from rl_train.storage.checkpoints import Unreadable
from rl_train.storage.figure_names import info_figures
from rl_train.storage.migrations import FORMAT_VERSION
from rl_train.storage.run_folder import Row, RunFolder, StoredDefaults, locked
from rl_train.storage.stored_run import StoredRun, read_results

_HEADER = "finetune.json"


def beginning_of(folder: RunFolder) -> StoredDefaults:
    if not (path := folder.path / _HEADER).exists():
        return StoredDefaults()
    return StoredDefaults.from_json(_stored(path).get("beginning"), path)


def _stored(path: Path) -> dict[str, Any]:
    return migrations.run_header(files.read_json(path, FORMAT_VERSION), path.parent)


class FineTuner:
    def __init__(
        self, experiment: Runnable, plan: Plan, folder: RunFolder, seed: int, display: Display
    ) -> None:
        self._experiment, self._keeps_step = experiment, plan.warm_start.keep_step
        self._folder, self._seed, self._display = folder, seed, display
        experiment.draws_curves = False
        self._scratch = folder.path / "scratch"
        self._results_path = folder.path / "finetune.jsonl"

    def follow(self, source: StoredRun, timeout: float) -> Row:
        if source.root.path.resolve() == self._folder.path.resolve():
            raise UserError(
                "Mode continuous_finetune needs a --root_dir other than its --source_dir."
            )
        with locked(self._folder.path):
            self._claim(source)
            results = read_results(self._results_path, ("source_step",))
            for step, _ in new_checkpoints(source, timeout, self._display):
                if step not in {row["source_step"] for row in results}:
                    with skipping(step):
                        results.append(self._fine_tune(source, step))
                        write_results(self._results_path, results)
                shutil.rmtree(self._scratch / str(step), ignore_errors=True)
            # What is left is from a killed follower, whose source checkpoint has since been pruned.
            shutil.rmtree(self._scratch, ignore_errors=True)
        return {"results": read_results(self._results_path)}

    def _claim(self, source: StoredRun) -> None:
        """Results of other settings or another source must not be mixed with these."""
        config, path = self._experiment.config_for(self._seed), self._folder.path / _HEADER
        length = {
            "train_eval.num_steps": self._experiment.num_steps,
            "source_dir": str(source.root.path),
        }
        data, now = self._experiment.description["problem"]["data"], self._experiment.provenance
        beginning, stored = self._experiment.beginning, {}
        if path.exists():
            stored = _stored(path)
            if not stored.keys() >= {"settings", *length}:
                raise UserError(f"{path} is damaged: it lacks the run's settings.")
            changed = [
                f"{name}: {stored[name]} there, {now} here"
                for name, now in length.items()
                if stored[name] != now
            ]
            began = StoredDefaults.from_json(stored.get("beginning"), path)
            changed += began.differences(beginning)
            if stored.get("data", data) != data:
                changed.append("the environment's data")
            self._folder.refuse_if_any(config.differences(stored["settings"]) + changed)
            changed = provenance.changes_since(stored, now)
            if changed and not self._experiment.accepts_changes:
                raise provenance.refusal(changed, f"{self._folder.path} began")
            beginning = began
        elif any(map(Path.exists, (self._scratch, self._results_path, self._folder.config_path))):
            raise UserError(f"{self._folder.path} is in other use. Choose another --root_dir.")
        step = max(source.checkpoints(), default=0)
        held = restart_checks.renewed(stored, now, step) | {"beginning": beginning.to_json()}
        held |= {"settings": config.identity(), **length, "data": data}
        files.write_json(path, held | {"format_version": FORMAT_VERSION})
        files.write_text(self._folder.config_path, config.text())

    def _fine_tune(self, source: StoredRun, step: int) -> Row:
        scratch = RunFolder(self._scratch / str(step))
        start = WarmStart(source.root.path, step, self._keeps_step)
        try:
            summary = self._experiment.run(scratch, self._seed, Display(), start)
        except UserError:
            if step in source.checkpoints():
                raise
            raise Unreadable("It has been pruned.") from None
        figures = {
            name: summary[name] for name in (*FIGURES, "parameters_sha256") if name in summary
        }
        row = {"source_step": step, "steps": summary["steps"], **figures, **info_figures(summary)}
        self._display.say(result_line(f"source step {step:,}", row))
        self._display.evaluation(row)
        return row
