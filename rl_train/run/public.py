"""The calls that `rl_train` offers to a program or a notebook."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_train.configuration.catalog import warn_if_retuned
from rl_train.configuration.python_terms import python_terms
from rl_train.errors import warn
from rl_train.interfaces import Agent
from rl_train.run import api, hosting
from rl_train.run.python_run import PythonExperiment, hosts_in
from rl_train.runtime import caller, machine
from rl_train.storage.beginning import Beginning
from rl_train.storage.run_folder import RunFolder
from rl_train.training.display import OnRow, display_for
from rl_train.training.experiment import Summary
from rl_train.training.idle_settings import idle_settings
from rl_train.training.loop import OnEvaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

run_experiment = caller.one_run(python_terms()(api.run_experiment))


@caller.one_run
@python_terms()
def train_eval(
    env: str | Callable[[], Any] | None = None,
    agent: Callable[..., Agent] | None = None,
    *,
    root_dir: str | Path,
    threads: int | None = None,
    mirror: str | None = None,
    accept_changes: bool = False,
    info_metrics: Sequence[str] = (),
    on_row: OnRow | None = None,
    on_evaluation: OnEvaluation | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Summary:
    """Trains `agent(observation_spec, action_spec)` on `env`, and returns the run's summary.

    `env` is a Gymnasium id, or a function or class that makes an environment. `settings` are those
    that a gin file binds as `train_eval.*`, such as `num_steps` and `seed`. For a Gymnasium
    environment they are laid over the agent's template, such as `ppo_gym`, and `info_metrics` lists
    the keys of `info` to log. `on_row` is called with every metric row, and `on_evaluation` with
    those that hold an evaluation. The same call again continues the run, on any machine if it is
    given the URL of a `mirror`, and after an edit of its code or data with `accept_changes`.
    """
    given: dict[str, Any] = {"env": env, "agent": agent}
    settings |= {name: value for name, value in given.items() if value is not None}
    hosts = hosts_in(settings)
    host = hosting.host_index(lambda: hosts)
    display, on_evaluation = display_for(quiet, on_row), None if host else on_evaluation
    with hosting.own_folder(RunFolder(root_dir), host, mirror) as folder:
        threads = machine.use_threads(api.threads_for(folder, threads))
        with (
            hosting.among_hosts(hosts, threads, display) as display,
            contextlib.closing(
                PythonExperiment(settings, info_metrics, threads, Beginning.of(folder))
            ) as experiment,
        ):
            warn_if_retuned(experiment.beginning.shipped, "run")
            for name, reason in idle_settings(experiment.trainer).items():
                warn(f"{name} has no effect, because {reason}.")
            experiment.accepts_changes = accept_changes
            return experiment.run(folder, experiment.trainer.plan.seed, display, on_evaluation)


@python_terms()
def show_curves(root_dir: str | Path) -> "Figure":
    """A run's curves so far, as a Matplotlib figure. A notebook shows it at once."""
    from rl_train.run import curves  # Matplotlib takes half a second that training need not.

    return curves.show(root_dir)
