"""What a worker does. It imports TensorFlow once, and keeps the last experiment compiled."""

import contextlib
import os
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_train import redaction
from rl_train.configuration import catalog, relocation
from rl_train.configuration.audit import NoEffect
from rl_train.configuration.gin_files import Command
from rl_train.errors import RunWarning, TrainingError, UserError, message_of, unfinished
from rl_train.loop.display import Display
from rl_train.runtime import startup
from rl_train.storage import files
from rl_train.storage.run_folder import RunFolder, StoredDefaults
from rl_train.storage.study_folder import Variant
from rl_train.study.gpu_shares import LocalShare

if TYPE_CHECKING:
    from rl_train.experiment.running import Runnable


@dataclass(frozen=True)
class Recipe:
    """All that it takes to build an experiment in another process."""

    gin_file: str
    """As the user gave it, so that a shipped name means each machine's own copy."""
    bindings: tuple[str, ...]
    threads: int
    working_folder: Path
    beginning: StoredDefaults = field(default_factory=StoredDefaults)
    accepts_changes: bool = field(default=False, compare=False)


@dataclass
class Outcome:
    value: Any = None
    error: str | None = None
    is_users: bool = False
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Description:
    recipe: Recipe
    """Without the bindings that have no effect on this experiment."""
    dropped: dict[str, str]
    """Why each of those has none."""
    variant: Variant
    chosen: set[str]
    beginning: StoredDefaults
    binds_budget: bool


class Tasks:
    def __init__(self, gpus: LocalShare | None = None) -> None:
        self._gpus = gpus or LocalShare()
        self._open = contextlib.ExitStack()
        self._built: tuple[Recipe, Runnable] | None = None

    def ready(self) -> Outcome:
        startup.import_tensorflow()
        self._gpus.take()
        import rl_train.experiment.gin_plan  # noqa: F401

        return Outcome()

    def describe(self, recipe: Recipe, name: str) -> Outcome:
        """Builds the experiment without compiling it, to find mistakes before any training."""
        dropped: dict[str, str] = {}
        with reported() as outcome:
            while outcome.value is None:
                try:
                    experiment = self._experiment(recipe)
                except NoEffect as error:
                    if not error.reasons.keys() <= set(recipe.bindings):  # One is a stage's own.
                        raise
                    dropped |= error.reasons
                    kept = tuple(each for each in recipe.bindings if each not in dropped)
                    recipe = replace(recipe, bindings=kept)
                    continue
                config, began = experiment.config, experiment.beginning
                settings, steps = config.study_identity(), experiment.num_steps
                variant = Variant(
                    name, {}, name, **experiment.description, steps=steps, settings=settings
                )
                variant.ranked_by, variant.provenance = experiment.ranked_by, experiment.provenance
                outcome.value = Description(
                    recipe, dropped, variant, config.chosen, began, self._binds_budget
                )
        return outcome

    def train(self, recipe: Recipe, path: Path, seed: int) -> Outcome:
        folder = RunFolder(path)
        with reported(folder) as outcome:
            folder.failure_path.unlink(missing_ok=True)
            with warnings.catch_warnings(action="ignore"):  # `describe` has passed these on.
                experiment = self._experiment(recipe)
            experiment.accepts_changes = recipe.accepts_changes
            # A plot can take longer than a bandit's run, and the report draws them all together.
            experiment.draws_curves = False
            experiment.run(folder, seed, Display())
        if outcome.error:
            self.close()  # An environment that has raised may be in any state.
        return outcome

    def close(self) -> None:
        self._built = None
        self._open.close()

    def _experiment(self, recipe: Recipe) -> "Runnable":
        from rl_train.experiment.gin_plan import GinPlan

        if self._built is None or self._built[0] != recipe:
            self.close()
            with contextlib.suppress(FileNotFoundError):  # Another machine may not have it.
                os.chdir(relocation.to_copy(recipe.working_folder))
            paths = [catalog.find_experiment(recipe.gin_file)]
            opened = GinPlan.open(Command(paths, recipe.bindings), recipe.beginning)
            plan = self._open.enter_context(opened)
            self._binds_budget = plan.bound_budget is not None
            experiment = self._open.enter_context(contextlib.closing(plan.build(recipe.threads)))
            self._built = recipe, experiment
        return self._built[1]


def note_failure(folder: RunFolder, text: str) -> None:
    with contextlib.suppress(OSError):  # The failure may be a full disk.
        folder.path.mkdir(parents=True, exist_ok=True)
        files.write_text(folder.failure_path, redaction.hidden(text))


@contextlib.contextmanager
def reported(folder: RunFolder | None = None) -> Iterator[Outcome]:
    """Errors and warnings go back as text: the study's own process cannot load their classes."""
    outcome = Outcome()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RunWarning)
        try:
            yield outcome
        except (Exception, SystemExit) as raised:
            error = unfinished(raised) if isinstance(raised, SystemExit) else raised
            outcome.is_users = isinstance(error, UserError)
            is_own = outcome.is_users or isinstance(error, TrainingError)
            outcome.error = ("" if is_own else f"{type(error).__name__}: ") + message_of(error)
            if folder:
                note_failure(folder, f"{outcome.error}\n\n{traceback.format_exc()}")
    outcome.warnings = [redaction.hidden(str(warning.message)) for warning in caught]
