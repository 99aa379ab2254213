"""The two ways into a run, from gin files and from Python, and what surrounds the loop."""

import contextlib
import copy
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from rl_train import files, machine, signals
from rl_train.configuration import audit, catalog, gin_files, registry
from rl_train.configuration.checks import Count, CountOrZero, checked
from rl_train.configuration.record import Record, record_from_gin, record_from_objects
from rl_train.display import Display, RunDisplay
from rl_train.errors import RunWarning, TrainingError, UserError, message_of
from rl_train.interfaces import Agent, Env
from rl_train.loop import Loop, OnEvaluation
from rl_train.plan import Plan
from rl_train.run_folder import RunFolder, locked
from rl_train.trainer import Trainer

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


def run_experiment(
    gin_files: str | Path | Sequence[str | Path],
    gin_bindings: str | Sequence[str] = (),
    *,
    root_dir: str | Path | None = None,
    seed: int | None = None,
    threads: int | None = None,
    on_evaluation: OnEvaluation | None = None,
    quiet: bool = False,
) -> Summary:
    """Does what `python -m rl_train.run` does, and returns the content of `summary.json`.

    Each gin file is a path or a shipped experiment's name. `root_dir` defaults to
    `runs/<experiment>/seed_<seed>`. `on_evaluation` is called with each evaluation's metric row.
    Gin's global configuration is cleared before and after.
    """
    names = [gin_files] if isinstance(gin_files, str | os.PathLike) else gin_files
    paths = [catalog.find_experiment(name) for name in names]
    bindings = [gin_bindings] if isinstance(gin_bindings, str) else gin_bindings
    with GinPlan.open(paths, bindings) as gin_plan:
        seed = gin_plan.plan.seed if seed is None else checked("The seed", seed, CountOrZero)
        name = "+".join(path.stem for path in paths) or "experiment"
        folder = RunFolder(Path("runs", name, f"seed_{seed}") if root_dir is None else root_dir)
        with contextlib.closing(gin_plan.build(threads_for(folder, threads))) as experiment:
            return experiment.run(folder, seed, Display() if quiet else RunDisplay(), on_evaluation)


def train_eval(
    env: Callable[[], Env] | None = None,
    agent: Callable[..., Agent] | None = None,
    *,
    root_dir: str | Path,
    threads: int | None = None,
    on_evaluation: OnEvaluation | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Summary:
    """Trains `agent(observation_spec, action_spec)` on `env()`, and returns the run's summary.

    `settings` are those that a gin file binds as `train_eval.*`, such as `num_steps` and `seed`.
    """
    given = {name: value for name, value in (("env", env), ("agent", agent)) if value is not None}
    plan = Plan(**given, **settings)  # type: ignore[arg-type]
    folder = RunFolder(root_dir)
    threads = machine.use_threads(threads_for(folder, threads))
    trainer = Trainer(plan)
    record = record_from_objects(plan, trainer.env, trainer.agent)
    with contextlib.closing(Experiment(trainer, record, threads)) as experiment:
        return experiment.run(
            folder, plan.seed, Display() if quiet else RunDisplay(), on_evaluation
        )


def threads_for(folder: RunFolder, asked: int | None) -> int:
    """Large matrix products round differently with the count, so a run keeps its own."""
    if asked is not None:
        return checked("The thread count", asked, Count)
    header = folder.header()
    return header["threads"] if header else machine.DEFAULT_THREADS


class GinPlan:
    """A plan read from gin, before anything is built."""

    def __init__(self, source: gin_files.Source) -> None:
        audit.check_names(source)
        self._source = source
        with registry.recording() as self._built:
            self.plan = Plan()

    @classmethod
    @contextlib.contextmanager
    def open(
        cls, paths: Sequence[Path], bindings: Sequence[str], import_folders: Sequence[str] = ()
    ) -> Iterator["GinPlan"]:
        with gin_files.configured(paths, bindings, import_folders) as source:
            yield cls(source)

    def build(self, threads: int) -> "Experiment":
        threads = machine.use_threads(threads)
        with registry.recording() as built:
            trainer = Trainer(self.plan)
        try:
            audit.check_effects(self._source)
        except UserError:
            trainer.close()
            raise
        record = record_from_gin(self._source, self._built + built)
        return Experiment(trainer, record, threads, self._source.import_folders)


class Experiment:
    """A built trainer and the record of its settings. It can run any number of seeds."""

    def __init__(
        self, trainer: Trainer, record: Record, threads: int, import_folders: Sequence[str] = ()
    ) -> None:
        self.trainer = trainer
        self.record = record
        self._threads = threads
        self._import_folders = list(import_folders)

    def description(self) -> dict[str, Any]:
        """Who plays what, as reports name and group runs."""
        env, prefix = self.trainer.env, self.record.values["train_eval.env"].lstrip("@") + "."
        settings = {
            name.removeprefix(prefix): value
            for name, value in self.record.identity().items()
            if name.startswith(prefix)
        }
        name = env.name or type(env).__name__
        return {
            "agent": type(self.trainer.agent).__name__,
            "problem": {"name": name, "settings": settings, "data": env.fingerprint},
        }

    def run(
        self,
        folder: RunFolder,
        seed: int,
        display: Display,
        on_evaluation: OnEvaluation | None = None,
        draws_curves: bool = True,
    ) -> Summary:
        record = copy.deepcopy(self.record)
        record.values["train_eval.seed"] = str(seed)
        try:
            with locked(folder.path), signals.stop_requests() as stop, contextlib.closing(display):
                self._claim(folder, record)
                plan = self.trainer.plan
                summary = folder.summary()
                if summary and summary["steps"] >= plan.num_steps:
                    display.finish(folder, summary, trained=False)
                    return summary
                files.write_text(folder.config_path, record.text())
                last_row = Loop(self.trainer, folder, seed, display, on_evaluation).run(stop)
                if draws_curves:
                    self._draw_curves(folder, seed)
                summary = self._conclude(folder, seed, last_row)
                display.finish(folder, summary, trained=True)
                return summary
        except (OSError, tf.errors.ResourceExhaustedError) as error:
            raise TrainingError(f"{message_of(error)}. {_what_stands(folder)}") from error
        except TrainingError as error:
            raise TrainingError(f"{error} {_what_stands(folder)}") from None

    def close(self) -> None:
        self.trainer.close()

    def _claim(self, folder: RunFolder, record: Record) -> None:
        """Marks a new folder as this run's, or checks that an old one is."""
        machine_now = {"threads": self._threads, "versions": machine.versions()}
        header = folder.header()
        if header is None:
            origin = {**self.description(), "import_folders": self._import_folders}
            folder.create({"settings": record.identity(), **origin, **machine_now})
            return
        differences = record.differences(header["settings"])
        if header["problem"]["data"] != self.trainer.env.fingerprint:
            differences.append("the environment's data")
        if differences:
            shown = differences[:8] + ["and more"] * (len(differences) > 8)
            raise UserError(
                f"{folder.path} holds a different run. Choose another --root_dir.\n  "
                + "\n  ".join(shown)
            )
        for name, now in machine_now.items():
            if header[name] != now:
                warnings.warn(
                    f"This run began with {name} {header[name]} and goes on with {now}, so its "
                    "bits may differ from an unbroken run's.",
                    RunWarning,
                    stacklevel=1,
                )

    def _draw_curves(self, folder: RunFolder, seed: int) -> None:
        from rl_train import plots  # Half a second that training need not wait for.

        about = self.description()
        title = f"{about['agent']} on {about['problem']['name']}, seed {seed}"
        plots.save_curves(folder.rows(), title, folder.curves_path)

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
                "parameters_sha256": self.trainer.parameters_sha256(),
                "threads": self._threads,
                "versions": machine.versions(),
            }
        )


def _what_stands(folder: RunFolder) -> str:
    steps = folder.checkpointer.steps()
    return f"The last good checkpoint is at step {steps[-1]:,}." if steps else ""
