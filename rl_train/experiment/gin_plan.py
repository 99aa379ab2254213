"""From a command, or from a stored run, to a plan and then to something that runs."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rl_train.components import wrappers
from rl_train.configuration import audit, gin_files, python_bindings, registry
from rl_train.configuration.gin_files import Command, Source, Whole, is_python, refusing_cycles
from rl_train.configuration.operative_config import (
    config_as_written,
    config_from_gin,
    follows_budget,
    texts_of,
)
from rl_train.diagnostics.idle_settings import idle_settings
from rl_train.errors import UserError, warn
from rl_train.experiment import layers, stored_plan
from rl_train.experiment.running import Experiment, Runnable
from rl_train.experiment.stages import StagedExperiment
from rl_train.interfaces import Agent
from rl_train.loop.settings import Plan, Stage
from rl_train.loop.trainer import Trainer
from rl_train.runtime import machine
from rl_train.storage.run_folder import RunFolder, StoredDefaults


class GinPlan:
    """A plan, before anything is built. It holds while its block is open."""

    def __init__(self, source: Source, command: Command, began: StoredDefaults) -> None:
        audit.check_names(source)
        self.source, self._command, self._began = source, command, began
        with registry.recording() as self._built:
            self.plan = Plan()
        self.bound_budget = self.plan.budget
        self.plan.budget = self.plan.budget or began.budget
        self._beginning = began
        self._kept_setting: str | None = None

    @classmethod
    @contextlib.contextmanager
    def open(cls, command: Command, began: StoredDefaults | None = None) -> Iterator["GinPlan"]:
        """`began` is that of a run which is to go on."""
        began = began or StoredDefaults()
        with gin_files.configured(command) as source:
            laid = layers.lay(source, began, command.source_dir)
            gin_plan = cls(source, command, began)
            gin_plan._beginning, gin_plan._kept_setting = laid
            yield gin_plan

    @staticmethod
    def glance(command: Command) -> Plan:
        """For the settings that say where a run goes. It lacks the agent's defaults."""
        with gin_files.configured(command):
            return Plan()

    @classmethod
    @contextlib.contextmanager
    def of_run(
        cls,
        folder: RunFolder,
        bindings: Sequence[str] = (),
        needs_env: bool = True,
        agent: Callable[..., Agent] | None = None,
    ) -> Iterator["GinPlan"]:
        """The plan that a stored run was trained with, on its own thread count."""
        if not gin_files.is_configured():
            machine.use_threads(folder.whole_header()["threads"])
        command = stored_plan.command_of(folder, bindings, needs_env, agent)
        with gin_files.configured(command) as source:
            yield cls(source, command, StoredDefaults.of(folder))

    def build(self, threads: int, evaluates: bool = True) -> Runnable:
        threads = machine.use_threads(threads)
        if self._kept_setting:
            warn(
                f"This run began with other defaults than today's, as for {self._kept_setting}, "
                "and keeps the settings that it stored. For today's, choose another --root_dir."
            )
        if self.plan.stages:
            return self._build_stages(threads, evaluates)
        experiment = self._build_one(threads, evaluates)
        try:
            audit.object_to(audit.ineffective(self.source))
        except UserError:
            experiment.close()
            raise
        for message in self._ignored(experiment).values():
            warn(message)
        return experiment

    def _ignored(self, experiment: Experiment) -> dict[str, str]:
        idle = idle_settings(experiment.trainer)
        if not follows_budget(experiment.config.values) and self.bound_budget:
            idle["train_eval.budget"] = "no setting is a Share"
        return audit.ignored(self.source, idle)

    def _build_one(self, threads: int, evaluates: bool) -> Experiment:
        asked = self.plan.num_envs
        with refusing_cycles(), registry.recording() as built:
            trainer = Trainer(self.plan, evaluates, self._beginning)
            config = config_from_gin(self.source, self._built + built)
        rows, counts = trainer.env.row_simulator, asked if isinstance(asked, tuple) else (asked,)
        is_chosen = "train_eval.num_envs" in config.chosen
        if rows and not rows.are_agents and is_chosen and rows.size not in counts:
            trainer.close()
            raise UserError(
                f"train_eval.num_envs is {asked}, but {rows.name} is made as a batch of "
                f"{rows.size}. Leave num_envs out, and choose the size where the batch is made."
            )
        # What a function has made is stored by its name, if gin has one for it.
        for parameter, made in (
            ("env", trainer.simulator),
            ("agent", wrappers.core(trainer.agent)),
        ):
            if is_python(config.values[f"train_eval.{parameter}"]) and registry.is_own(made):
                config.values |= texts_of(python_bindings.of_instance(parameter, made))
        objects = {
            each.name: each.value.value
            for each in self.source.last_bindings()
            if each.is_of_agent and isinstance(each.value, Whole)
            if is_python(config.values.get(each.name, ""))
        }
        folders = self.source.import_folders
        return Experiment(trainer, config, threads, folders, self._beginning, objects)

    def _build_stages(self, threads: int, evaluates: bool) -> StagedExperiment:
        for binding in self.source.bindings:
            if binding.argument and binding.name.endswith("train_eval.num_steps"):
                message = f"{binding.place} has no effect: each Stage has its own num_steps."
                raise audit.NoEffect({binding.argument: message})
        unused: list[dict[audit.Origin, str]] = []
        ignored: list[dict[str, str]] = []
        budget = self.plan.budget or sum(stage.num_steps for stage in self.plan.stages)
        beginning = dataclasses.replace(self._began, budget=budget)
        in_use: set[str] = set()

        @contextlib.contextmanager
        def open_stage(stage: Stage, end: int) -> Iterator[Experiment]:
            own = [*stage.bindings, f"train_eval.num_steps = {end}"]
            command = dataclasses.replace(self._command, bindings=[*self._command.bindings, *own])
            with GinPlan.open(command, beginning) as gin_plan:
                gin_plan.plan.stages = ()
                if gin_plan.plan.devices.hosts != self.plan.devices.hosts:
                    raise UserError("Devices.hosts is the whole run's: a stage cannot change it.")
                with contextlib.closing(gin_plan._build_one(threads, evaluates)) as experiment:
                    # A stage's config.gin is that of an ordinary run.
                    values = experiment.config.values
                    experiment.config.values = {
                        k: v for k, v in values.items() if "Stage." not in k
                    }
                    experiment.config.values["train_eval.stages"] = "()"
                    in_use.update(values)
                    idle = audit.ineffective(gin_plan.source)
                    audit.object_to(idle, among=own)
                    unused.append(idle | audit.overridden(gin_plan.source, by=own))
                    ignored.append(gin_plan._ignored(experiment))
                    yield experiment

        staged = StagedExperiment(self.plan.stages, open_stage, threads, not self._began.defaults)
        staged.config = config_as_written(self.source, in_use)
        # What all stages share need have an effect in only one of them.
        audit.object_to(_in_all(unused))
        for message in _in_all(ignored).values():
            warn(message)
        return staged


def _in_all(reasons: list[dict[Any, str]]) -> dict[Any, str]:
    return {key: why for key, why in reasons[0].items() if all(key in each for each in reasons)}
