"""What surrounds the loop: the folder's lock, holding a restart to its settings, the summary."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from rl_train.components import wrappers
from rl_train.configuration import user_code
from rl_train.configuration.operative_config import OperativeConfig
from rl_train.errors import Interrupted, TrainingError, UserError, message_of, warn
from rl_train.runtime import machine, signals
from rl_train.storage import figure_names, files
from rl_train.storage.run_folder import RunFolder, locked
from rl_train.training.display import Display
from rl_train.training.loop import Loop, OnEvaluation
from rl_train.training.run_code import code_of
from rl_train.training.signature import Signature
from rl_train.training.trainer import Trainer
from rl_train.training.warm_start import WarmStart

Summary = dict[str, Any]

_SUMMARY_FIGURES = (
    "updates",
    "steps_per_second",
    "wall_time",
    "eval_return",
    "eval_return_sd",
    "cumulative_regret",
    "uniform_regret",
    "suboptimal_arm_rate",
)


class Runnable(ABC):
    """An experiment that is ready to run, for any number of seeds."""

    config: OperativeConfig
    num_steps: int
    code: user_code.Digests
    """Of the user's own modules that it runs."""
    ranked_by: dict[str, str] | None = None
    """The `metric` and `direction` of its best checkpoint, if that is a figure from `info`."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """Who plays what, as reports name and group runs."""

    @abstractmethod
    def run(
        self,
        folder: RunFolder,
        seed: int,
        display: Display,
        on_evaluation: OnEvaluation | None = None,
        *,
        draws_curves: bool = True,
        warm_start: WarmStart | None = None,
    ) -> Summary:
        """Trains whatever the folder lacks. `warm_start` takes the place of the plan's."""

    def close(self) -> None:  # noqa: B027
        pass

    def config_for(self, seed: int) -> OperativeConfig:
        config = copy.deepcopy(self.config)
        config.values["train_eval.seed"] = str(seed)
        return config

    def _ranking(self) -> dict[str, Any]:
        """For `run.json`."""
        return {"ranked_by": self.ranked_by} if self.ranked_by else {}

    def _draw_curves(self, folder: RunFolder, seed: int) -> None:
        from rl_train.documents import plots  # Half a second that training need not wait for.

        about = self.description()
        title = f"{about['agent']} on {about['problem']['name']}, seed {seed}"
        plots.save_curves(folder.rows(), title, folder.curves_path)


class Experiment(Runnable):
    def __init__(
        self,
        trainer: Trainer,
        config: OperativeConfig,
        threads: int,
        import_folders: Sequence[str] = (),
    ) -> None:
        self.trainer = trainer
        self.config = config
        self.num_steps = trainer.plan.rounded(trainer.plan.num_steps)
        self._threads = threads
        self._import_folders = list(import_folders)
        self.code = code_of(trainer, config)
        rule = trainer.plan.checkpoints
        self._best = {"metric": rule.best_metric, "direction": rule.best_direction}
        if rule.best_metric in trainer.info_names():
            self.ranked_by = self._best

    def description(self) -> dict[str, Any]:
        env, prefix = self.trainer.env, self.config.values["train_eval.env"].lstrip("@") + "."
        settings = {
            name.removeprefix(prefix): value
            for name, value in self.config.identity().items()
            if name.startswith(prefix)
        }
        name = env.name or type(env).__name__
        return {
            "agent": wrappers.name_of(self.trainer.agent),
            "problem": {"name": name, "settings": settings, "data": env.fingerprint},
        }

    def run(
        self,
        folder: RunFolder,
        seed: int,
        display: Display,
        on_evaluation: OnEvaluation | None = None,
        *,
        draws_curves: bool = True,
        warm_start: WarmStart | None = None,
    ) -> Summary:
        with (
            _explained(folder),
            locked(folder.path),
            signals.stop_requests() as stop,
            contextlib.closing(display),
        ):
            header = self.check_folder(folder, seed)
            summary = self.finished_summary(folder)
            self._warn_of_changes(folder, header, is_finished=summary is not None)
            if summary:
                display.finish(folder, summary, trained=False)
                return summary
            self._warn_of_other_machine(header)
            if (reached := max(folder.checkpointer.steps(), default=0)) > self.num_steps:
                folder.refuse_if_any([f"it is at step {reached:,}, past train_eval.num_steps"])
            header.pop("ranked_by", None)
            header |= {"best": self._best} | self._ranking()
            # A run from release 1 has no digests, and takes today's.
            folder.write_header(header | {"code": self.code | header.get("code", {})})
            files.write_text(folder.config_path, self.config_for(seed).text())
            loop = Loop(self.trainer, folder, seed, display, on_evaluation)
            last_row = loop.run(stop, warm_start or self.trainer.plan.warm_start)
            if draws_curves:
                self._draw_curves(folder, seed)
            summary = self._conclude(folder, seed, last_row)
            display.finish(folder, summary, trained=True)
            if stop.is_set():  # Too late to save any work here, but the caller may have more to do.
                raise Interrupted(f"Stopped once {folder.path} had finished.")
            return summary

    def finished_summary(self, folder: RunFolder) -> Summary | None:
        """None if these settings would train the folder further, or write its summary again."""
        if (summary := folder.usable_summary()) is None:
            return None
        stays_stopped = "stopped_early" in summary and self.trainer.plan.early_stopping.reason(
            folder.rows()
        )
        return summary if stays_stopped or summary["steps"] >= self.num_steps else None

    def close(self) -> None:
        self.trainer.close()

    def check_folder(self, folder: RunFolder, seed: int) -> dict[str, Any]:
        """Checks that the folder is new or is this run's, and returns its header."""
        config = self.config_for(seed)
        header = folder.header()
        if header is None:
            folder.check_unused()
        elif "stages" in header:
            folder.refuse_if_any(["train_eval.stages: none here"])
        if header is None or not folder.is_trained_in():
            return {
                **self.description(),
                "settings": config.identity(),
                **self._machine(),
                "import_folders": self._import_folders,
                "signature": Signature.of(self.trainer.env).to_json(),
                "eval_data": self._eval_data(),
            }
        header = folder.whole_header()
        differences = config.differences(header["settings"])
        if not differences:
            self._keep_stored_columns(Signature.stored_in(folder))
        if header["problem"]["data"] != self.trainer.env.fingerprint:
            differences.append("the environment's data")
        folder.refuse_if_any(differences)
        return header

    def _keep_stored_columns(self, stored: Signature) -> None:
        """Release 1 took a data frame's index for a feature, and a run that began so goes on so."""
        was, now = stored.encoder, Signature.of(self.trainer.env).encoder
        if was and now and {c.name for c in was.columns} > {c.name for c in now.columns}:
            self.trainer.build_again(trained_on=stored)

    def _eval_data(self) -> str | None:
        """The fingerprint of a held-out table."""
        trainer = self.trainer
        return trainer.eval_env.fingerprint if trainer.plan.eval_env and trainer.evaluator else None

    def _warn_of_changes(self, folder: RunFolder, header: Summary, is_finished: bool) -> None:
        """What is no reason to refuse a run, though its results may not be what they seem."""
        user_code.warn_of_edits(
            header.get("code", {}),
            self.code,
            f"{folder.path} began",
            (
                "Its results are from the earlier code."
                if is_finished
                else "It goes on with the new."
            )
            + " To train on the new code alone, choose another --root_dir.",
        )
        held_out = {header.get("eval_data"), self._eval_data()}
        if len(held_out - {None}) > 1:
            warn(f"The data of train_eval.eval_env has changed since {folder.path} began.")
        stored, now = header["signature"], Signature.of(self.trainer.env).to_json()
        if any(stored.get(part) != now[part] for part in ("encoder", "arms")):
            warn(
                f"The table's names or units have changed since {folder.path} began. Its policy "
                "keeps the earlier ones."
            )
        if not folder.summary_path.exists():
            return
        try:
            steps = (folder.summary() or {}).get("steps", 0)
        except UserError as error:
            warn(f"{str(error).rstrip('.')}. It will be written again.")
            return
        if is_finished and folder.last_step() < steps:
            warn(f"{folder.metrics_path} has lost rows: it does not reach step {steps:,}.")
        elif not (is_finished or folder.checkpointer.steps() or folder.last_step()):
            warn(f"{folder.path} has lost its checkpoints and metrics, so it starts again.")

    def _machine(self) -> dict[str, Any]:
        return {"threads": self._threads, "versions": machine.versions()}

    def _warn_of_other_machine(self, header: dict[str, Any]) -> None:
        for name, now in self._machine().items():
            if header[name] != now:
                warn(
                    f"This run began with {name} {header[name]} and goes on with {now}, so its "
                    "bits may differ from an unbroken run's."
                )

    def _info_figures(self, folder: RunFolder, last_row: dict[str, Any]) -> Summary:
        """The last evaluation's, or in a run that has none, the latest from training."""
        names = [name for name in self.trainer.info_names() if name in last_row]
        if not names:
            return {}
        rows, info = folder.rows(), self.trainer.driver.info
        succeeded = any(row.get(figure_names.EVAL_SUCCESS) for row in rows)
        if info.expects_success and not (info.saw_success or succeeded):
            warn(
                "No training episode has ended with info['is_success'] set, so it is logged as 0. "
                "If the environment has another key for it, list that in GymEnv.info_metrics."
            )
        if self.trainer.evaluator:
            return {n: last_row[n] for n in names if n.startswith(figure_names.EVALUATION)}
        return {
            name: next((row[name] for row in reversed(rows) if row.get(name) is not None), None)
            for name in names
            if name not in figure_names.IN_RESULTS
        }

    def _conclude(self, folder: RunFolder, seed: int, last_row: dict[str, Any]) -> Summary:
        about = self.description()
        # Written last: it marks the run as finished.
        return folder.write_summary(
            {
                "agent": about["agent"],
                "env": about["problem"]["name"],
                "seed": seed,
                "steps": last_row["step"],
                **{name: last_row[name] for name in _SUMMARY_FIGURES if name in last_row},
                **self._info_figures(folder, last_row),
                **{
                    name: last_row[name]
                    for name in ("stopped_early", "warm_start")
                    if last_row[name]
                },
                "parameters_sha256": self.trainer.parameters_sha256(),
                **self._machine(),
            }
        )


@contextlib.contextmanager
def _explained(folder: RunFolder) -> Iterator[None]:
    """Adds to a failure what can be gone on from."""
    try:
        yield
    except (TrainingError, OSError, tf.errors.ResourceExhaustedError) as error:
        steps = folder.checkpointer.steps()
        stands = f" The last good checkpoint is at step {steps[-1]:,}." if steps else ""
        raise TrainingError(f"{message_of(error).rstrip('.')}.{stands}") from error
