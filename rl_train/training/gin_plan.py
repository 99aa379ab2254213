"""From gin files to something that runs."""

import contextlib
import dataclasses
import importlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rl_train.configuration import audit, gin_files, registry, stored_config
from rl_train.configuration.cycles import refusing_cycles
from rl_train.configuration.operative_config import config_as_written, config_from_gin
from rl_train.errors import UserError, warn
from rl_train.runtime import global_random, machine
from rl_train.storage.beginning import Beginning
from rl_train.storage.run_folder import RunFolder
from rl_train.training import python_agent
from rl_train.training.experiment import Experiment, Runnable
from rl_train.training.idle_settings import idle_settings
from rl_train.training.settings import Plan, Stage
from rl_train.training.stages import StagedExperiment
from rl_train.training.trainer import Trainer


class GinPlan:
    """A plan read from gin, before anything is built. It holds while its block is open."""

    def __init__(
        self,
        source: gin_files.Source,
        paths: Sequence[Path],
        bindings: Sequence[str],
        beginning: Beginning,
    ) -> None:
        audit.check_names(source)
        self.source, self._paths, self._bindings = source, paths, bindings
        with registry.recording() as self._built:
            self.plan = Plan()
        self.bound_budget = self.plan.budget
        self.plan.budget = self.plan.budget or beginning.budget
        self._beginning = beginning

    @classmethod
    @contextlib.contextmanager
    def open(
        cls,
        paths: Sequence[Path],
        bindings: Sequence[str],
        import_folders: Sequence[str] = (),
        beginning: Beginning | None = None,
    ) -> Iterator["GinPlan"]:
        """`beginning` is that of a run which is to go on."""
        beginning = beginning or Beginning()
        with gin_files.configured(paths, bindings, import_folders, beginning.shipped) as source:
            yield cls(source, paths, bindings, beginning)

    @classmethod
    @contextlib.contextmanager
    def of_run(
        cls,
        folder: RunFolder,
        bindings: Sequence[str] = (),
        needs_env: bool = True,
        agent: python_agent.MakeAgent | None = None,
    ) -> Iterator["GinPlan"]:
        """The plan that a stored run was trained with, on its own thread count. `agent` takes
        the place of the stored one.
        """
        header, is_inside_a_run = folder.whole_header(), gin_files.is_configured()
        if not is_inside_a_run:
            machine.use_threads(header["threads"])
        paths = [folder.config_path]
        lines = stored_config.lost_lines(folder.config_path, header["settings"])
        if agent or "python_agent" in header:
            lines = [*gin_files.text_of(paths.pop()).split("\n"), *lines]
            lines, agent = _from_python(lines, folder, needs_env, agent)
        elif not needs_env:
            env = header["settings"].get("train_eval.env", "").lstrip("@")
            lines = [*gin_files.text_of(paths.pop()).split("\n"), *lines]
            lines = stored_config.without_python_envs(lines, env)
        bindings, beginning = ["\n".join(lines), *bindings], Beginning.of(folder)
        with cls.open(paths, bindings, header["import_folders"], beginning) as gin_plan:
            gin_plan.plan.agent = agent or gin_plan.plan.agent
            yield gin_plan

    def build(self, threads: int, evaluates: bool = True) -> Runnable:
        threads = machine.use_threads(threads)
        if self.plan.stages:
            return self._build_stages(threads, evaluates)
        experiment = self._build_one(threads, evaluates)
        try:
            audit.object_to(audit.ineffective(self.source))
        except UserError:
            experiment.close()
            raise
        _warn_of(self._ignored(experiment).values())
        return experiment

    def _ignored(self, experiment: Experiment) -> dict[str, str]:
        idle = idle_settings(experiment.trainer)
        if not experiment.config.follows_budget() and self.bound_budget:
            idle["train_eval.budget"] = "no setting is a Share"
        return audit.ignored(self.source, idle)

    def _build_one(self, threads: int, evaluates: bool) -> Experiment:
        with refusing_cycles(), registry.recording() as built:
            trainer = Trainer(self.plan, evaluates, self._beginning.is_probed)
            config = config_from_gin(self.source, self._built + built)
        beginning = dataclasses.replace(self._beginning, shipped=self.source.shipped)
        return Experiment(trainer, config, threads, self.source.import_folders, beginning)

    def _build_stages(self, threads: int, evaluates: bool) -> StagedExperiment:
        for binding in self.source.bindings:
            if binding.argument and (binding.selector, binding.parameter) == (
                "rl_train.train_eval",
                "num_steps",
            ):
                message = f"{binding.place} has no effect: each Stage has its own num_steps."
                raise audit.NoEffect({binding.argument: message})
        unused: list[dict[audit.Origin, str]] = []
        ignored: list[dict[str, str]] = []
        budget = self.plan.budget or sum(stage.num_steps for stage in self.plan.stages)
        beginning = Beginning(dict(self.source.earlier), budget, self._beginning.is_probed)

        @contextlib.contextmanager
        def open_stage(stage: Stage, end: int) -> Iterator[Experiment]:
            own = [*stage.bindings, f"train_eval.num_steps = {end}"]
            with GinPlan.open(self._paths, [*self._bindings, *own], (), beginning) as gin_plan:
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
                    idle = audit.ineffective(gin_plan.source)
                    audit.object_to(
                        {origin: why for origin, why in idle.items() if origin[1] in own}
                    )
                    unused.append(idle | audit.overridden(gin_plan.source, by=own))
                    ignored.append(gin_plan._ignored(experiment))
                    yield experiment

        is_new = self.plan.budget == self.bound_budget and not self.source.earlier
        staged = StagedExperiment(
            self.plan.stages, open_stage, config_as_written(self.source), threads, is_new
        )
        # What all stages share need have an effect in only one of them.
        audit.object_to(
            {
                origin: why
                for origin, why in unused[0].items()
                if all(origin in each for each in unused)
            }
        )
        _warn_of(why for name, why in ignored[0].items() if all(name in each for each in ignored))
        return staged


def _from_python(
    lines: list[str], folder: RunFolder, needs_env: bool, agent: python_agent.MakeAgent | None
) -> tuple[list[str], python_agent.MakeAgent | None]:
    """The lines that gin is to read, and the agent if they do not make it."""
    header = folder.whole_header()
    gin_files.register_shipped()
    env = header["settings"].get("train_eval.env", "").lstrip("@")
    about_envs, rest = stored_config.split_off_envs(lines, env)
    with gin_files.on_path([str(Path.cwd()), *header["import_folders"]]), global_random.fixed():
        for line in lines:
            if line.startswith("import "):
                with contextlib.suppress(ImportError):  # It may be the environment's alone.
                    importlib.import_module(line.split()[1])
        record = header.get("python_agent", {})
        is_named = all(map(stored_config.is_readable, rest)) and not python_agent.is_in_main(record)
        if not (agent or is_named):
            agent = python_agent.recall(record, folder.path)
    if not needs_env:
        about_envs = ["train_eval.env = @rl_train.GymEnv"]  # A plan must name one.
    for line in about_envs:
        if not (stored_config.is_readable(line) or line.endswith(gin_files.PYTHON_OBJECT)):
            raise UserError(
                f"{folder.path} was made in Python, and this process lacks what `{line}` names. "
                "Define or import it in Python, and call run_experiment there."
            )
    return [*about_envs, *(stored_config.without_agent(rest) if agent else rest)], agent


def _warn_of(ignored: Iterable[str]) -> None:
    for message in ignored:
        warn(message)
