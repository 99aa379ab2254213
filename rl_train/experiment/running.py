"""What surrounds the loop: the folder's lock, its header and the summary."""

import contextlib
import copy
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from rl_train.components import wrappers
from rl_train.configuration.gin_files import is_python
from rl_train.configuration.operative_config import OperativeConfig, follows_budget
from rl_train.distributed import multi_worker
from rl_train.distributed.hosts import Hosts
from rl_train.errors import Interrupted, TrainingError, UserError, message_of, warn
from rl_train.experiment import baseline, restart_checks, stored_plan
from rl_train.experiment.run_code import provenance_of
from rl_train.experiment.summary import Summary, figures
from rl_train.loop.display import Display
from rl_train.loop.outer import Loop
from rl_train.loop.trainer import Trainer
from rl_train.loop.warm_start import WarmStart
from rl_train.runtime import compilation_cache, machine, signals
from rl_train.storage import files, provenance
from rl_train.storage.provenance import Provenance
from rl_train.storage.run_folder import RunFolder, StoredDefaults, locked

_STEPS = "simulator_steps"


class Runnable(ABC):
    """An experiment that is ready to run, for any number of seeds."""

    config: OperativeConfig
    num_steps: int
    beginning: StoredDefaults
    hosts: Hosts
    provenance: Provenance
    description: dict[str, Any]
    """Who plays what, as reports name and group runs."""
    accepts_changes: bool = False
    """Whether a run goes on though its provenance has changed."""
    draws_curves: bool = True
    ranked_by: dict[str, str] | None = None
    """The `metric` and `direction` of its best checkpoint, if that is a figure from `info`."""

    @abstractmethod
    def run(
        self, folder: RunFolder, seed: int, display: Display, warm_start: WarmStart | None = None
    ) -> Summary:
        """Trains whatever the folder lacks. `warm_start` takes the place of the plan's."""

    def close(self) -> None:  # noqa: B027
        pass

    def config_for(self, seed: int) -> OperativeConfig:
        config = copy.deepcopy(self.config)
        config.values["train_eval.seed"] = str(seed)
        return config

    def _check_hosts_agree(self, seed: int, **facts: Any) -> None:
        facts |= {"the budget": self.beginning.budget, **machine.versions()}
        facts["the environment's data"] = self.description["problem"]["data"]
        multi_worker.check_settings(self.hosts, self.config_for(seed), facts)

    def _write_results(self, folder: RunFolder, summary: Summary) -> Summary:
        if self.draws_curves and folder.last_step():
            from rl_train.documents import plots  # Half a second that training need not wait for.

            title = f"{summary['agent']} on {summary['env']}, seed {summary['seed']}"
            plots.save_curves(folder, title, summary)
        return folder.write_summary(summary)  # Last: it marks the run as finished.


class Experiment(Runnable):
    def __init__(
        self,
        trainer: Trainer,
        config: OperativeConfig,
        threads: int,
        import_folders: Sequence[str],
        beginning: StoredDefaults,
        objects: dict[str, Any],
    ) -> None:
        """`objects` are the agent's settings that gin cannot name."""
        self._python_objects = objects
        self.trainer, self.hosts = trainer, trainer.hosts
        self.config = config
        self.num_steps = trainer.plan.rounded(trainer.plan.num_steps)
        budget, named = trainer.plan.budget_steps, config.chosen | beginning.shipped.keys()
        taken = {k: v for k, v in config.study_identity().items() if k not in named}
        defaults = {k: v for k, v in taken.items() if not is_python(v)} | beginning.defaults
        self.beginning = dataclasses.replace(beginning, defaults=defaults, budget=budget)
        # Stated only where it must be, so that a copy of config.gin suits another num_steps.
        is_stated = follows_budget(config.values) and budget != trainer.plan.num_steps
        config.values["train_eval.budget"] = str(budget if is_stated else None)
        self._threads = threads
        self._import_folders = list(import_folders)
        self.provenance = provenance_of(trainer, objects)
        rule = trainer.plan.checkpoints
        self._best = {"metric": rule.best_metric, "direction": rule.best_direction}
        if rule.best_metric in trainer.info_names():
            self.ranked_by = self._best

        env = trainer.simulator or trainer.env
        prefix = config.values["train_eval.env"].lstrip("@") + "."
        settings = {
            name.removeprefix(prefix): value
            for name, value in config.identity().items()
            if name.startswith(prefix)
        }
        if trainer.plan.limits:  # A looser limit is an easier problem, and no better setting.
            settings["limits"] = repr(trainer.plan.limits)
        name = env.name or type(env).__name__
        problem = {"name": name, "settings": settings, "data": env.fingerprint}
        self.description = {"agent": wrappers.name_of(trainer.agent), "problem": problem}

    def run(
        self, folder: RunFolder, seed: int, display: Display, warm_start: WarmStart | None = None
    ) -> Summary:
        with (
            _explained(folder),
            locked(folder.path),
            signals.stop_requests() as stop,
            contextlib.closing(display),
        ):
            evaluates = self.trainer.evaluator is not None
            self._check_hosts_agree(seed, threads=self._threads, evaluates=evaluates)
            header = self.check_folder(folder, seed)
            folder.remove_leftovers()
            summary = self.finished_summary(folder)
            restart_checks.warn_of_losses(folder, summary is not None)
            counted = max(each.get(_STEPS, 0) for each in (header, folder.usable_summary() or {}))
            self.trainer.count_from(counted)
            if summary and (changed := provenance.changes_since(header, self.provenance)):
                warn(f"Its results are from before this changed: {provenance.listed(changed)}.")
            elif summary and self.trainer.plan.baseline is not None:
                summary = self.hosts.from_chief(functools.partial(self._rejudge, folder, summary))
            if summary:
                display.finish(folder, summary, trained=False)
                return summary
            restart_checks.warn_of_other_machine(header, self._machine())
            if (reached := max(folder.checkpointer.steps(), default=0)) > self.num_steps:
                folder.refuse_if_any([f"it is at step {reached:,}, past train_eval.num_steps"])
            baseline.rehearse(self.trainer, seed)
            header |= {"best": self._best, "eval_episodes": self.trainer.plan.episode_count}
            header |= {"ranked_by": self.ranked_by, "beginning": self.beginning.to_json()}
            header |= {_STEPS: counted} if counted else {}
            header |= {"limits": limits} if (limits := self.trainer.plan.limits) else {}
            folder.write_header(restart_checks.renewed(header, self.provenance, reached))
            files.write_text(folder.config_path, self.config_for(seed).text())
            loop = Loop(self.trainer, folder, seed, display, counted)
            try:
                last_row = loop.run(stop, warm_start or self.trainer.plan.warm_start)
            except BaseException:  # No checkpoint has the latest steps.
                with contextlib.suppress(OSError, UserError, TrainingError):
                    folder.write_header(folder.whole_header() | self._counted())
                raise
            summary = self.hosts.from_chief(lambda: self._conclude(folder, seed, last_row))
            compilation_cache.save()
            display.finish(folder, summary, trained=True)
            # Too late to save any work here, but the caller may have more to do.
            if self.hosts.any(stop.is_set()):
                raise Interrupted(f"Stopped once {folder.path} had finished.")
            return summary

    def finished_summary(self, folder: RunFolder) -> Summary | None:
        """None if these settings would train the folder further, or write its summary again."""
        return self.hosts.from_chief(lambda: self._own_finished_summary(folder))

    def _own_finished_summary(self, folder: RunFolder) -> Summary | None:
        if (summary := folder.usable_summary()) is None:
            return None
        stays_stopped = "stopped_early" in summary and self.trainer.plan.reason_to_stop(
            folder.rows()
        )
        return summary if stays_stopped or summary["steps"] >= self.num_steps else None

    def close(self) -> None:
        self.trainer.close()
        compilation_cache.release()

    def check_folder(self, folder: RunFolder, seed: int) -> dict[str, Any]:
        """Checks that the folder is new or is this run's, and returns its header."""
        config = self.config_for(seed)
        header = restart_checks.stored_header(folder, self.trainer, config, self.beginning)
        changed = header and provenance.changes_since(header, self.provenance)
        if changed and not self.accepts_changes:
            raise provenance.refusal(changed, f"{folder.path} began")
        header = header or {
            **self.description,
            "settings": config.identity(),
            **self._machine(),
            "import_folders": self._import_folders,
            "signature": self.trainer.signature.to_json(),
            **restart_checks.dataset_record(self.trainer),
        }
        if self._python_objects:
            record = stored_plan.remember(self._python_objects, header.get("python_objects", {}))
            header["python_objects"] = record
        return header

    def _machine(self) -> dict[str, Any]:
        return {"threads": self._threads, "versions": machine.versions()}

    def _rejudge(self, folder: RunFolder, summary: Summary) -> Summary:
        """A baseline may be given, or changed, once the run has finished."""
        baseline.rehearse(self.trainer, summary["seed"])
        now = baseline.compared(self.trainer, folder, summary)
        return summary if now == summary else self._write_results(folder, now | self._counted())

    def _conclude(self, folder: RunFolder, seed: int, last_row: dict[str, Any]) -> Summary:
        summary = {
            "agent": self.description["agent"],
            "env": self.description["problem"]["name"],
            "seed": seed,
            **figures(self.trainer, folder, seed, last_row),
            **restart_checks.accepted_changes(folder),
            "parameters_sha256": self.trainer.parameters_sha256(),
            "inner_loop": self.trainer.driver.kind,
            **self._machine(),
            **({"hosts": self.hosts.count} if self.hosts.count > 1 else {}),
        }
        summary = baseline.compared(self.trainer, folder, summary)
        return self._write_results(folder, summary | self._counted())

    def _counted(self) -> Summary:
        return {_STEPS: self.trainer.simulator_steps}


@contextlib.contextmanager
def _explained(folder: RunFolder) -> Iterator[None]:
    """Adds to a failure what can be gone on from."""
    try:
        yield
    except (TrainingError, OSError, tf.errors.ResourceExhaustedError) as error:
        steps = folder.checkpointer.steps()
        stands = f" The last good checkpoint is at step {steps[-1]:,}." if steps else ""
        raise TrainingError(f"{message_of(error).rstrip('.')}.{stands}") from error
