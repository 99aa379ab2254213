"""`evaluate` and `record`. Their parts are imported late, so that `--help` needs no TensorFlow."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_train.configuration.checks import BatchSize, Count, CountOrZero, checked
from rl_train.configuration.python_terms import python_terms
from rl_train.errors import UserError
from rl_train.runtime import caller
from rl_train.storage.locks import locked

Policy = Callable[..., Any] | str | Path

DEFAULT_EPISODES = 100


@caller.one_run
@python_terms()
def evaluate(
    policies: Mapping[str, Policy] | Sequence[Policy] | Policy,
    env: str | Callable[..., Any] | None = None,
    *,
    baseline: Policy | None = None,
    dataset: Any = None,
    episodes: int | None = None,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
    max_episode_steps: int | None = None,
    root_dir: str | Path | None = None,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Says whether policies beat a baseline in `env`, or beat what an `EpisodeDataset` earned.

    A policy is a loaded one, a run's folder, or a function of one observation. `baseline` is one
    more, or the name of one of `policies`. All play the same `episodes`, 100 by default.

    Returns a dict for each policy, with `policy`, `value`, `low`, `high`, `difference`,
    `difference_low`, `difference_high`, `verdict` and `reason`. What is not known is None. A report
    is written if `root_dir` is given.
    """
    return compare(**locals())


def compare(
    policies: Any, dataset: Any, seed: int, root_dir: Any, quiet: bool, **simulator: Any
) -> list[dict[str, Any]]:
    """`evaluate`, in the command's terms."""
    from rl_train.comparisons.outputs import check_folder
    from rl_train.evaluate import comparison, outputs, recorded, simulated

    seed, folder = checked("seed", seed, CountOrZero), checked("root_dir", root_dir, Path | None)
    named = comparison.named(policies)
    if folder:
        check_folder(folder, [] if dataset is None else recorded.paths_of(dataset))
    with locked(folder) if folder else contextlib.nullcontext():
        if dataset is None:
            count = simulator.pop("episodes")
            count = checked("episodes", DEFAULT_EPISODES if count is None else count, BatchSize)
            found = simulated.compare(named, count, seed, bool(folder), **simulator)
        else:
            for name in (name for name, value in simulator.items() if value is not None):
                raise UserError(
                    f"`{name}` is for a simulator. With a data set, policies are judged on its "
                    "episodes, against what they earned."
                )
            found = recorded.compare(named, dataset, seed, bool(folder))
        page = outputs.write(found, folder) if folder else None
    if not quiet:
        print(outputs.as_text(found, page))
    return outputs.rows(found)


@caller.one_run
@python_terms()
def record(
    policy: Policy,
    env: str | Callable[..., Any],
    path: str | Path,
    *,
    episodes: int = DEFAULT_EPISODES,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
    max_episode_steps: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Plays a policy, and writes a `.csv` or `.parquet` file with a row for each step.

    Returns the keywords with which `EpisodeDataset(path, **keywords)` reads it.
    """
    from rl_train.evaluate import recorder, simulated

    path, seed = checked("path", path, Path), checked("seed", seed, CountOrZero)
    episodes = checked("episodes", episodes, Count)
    with (
        recorder.new_file(path, checked("overwrite", overwrite, bool)) as write,
        simulated.arena_of(env, env_kwargs, episodes, max_episode_steps) as (arena, _),
    ):
        return recorder.record(policy, arena, episodes, seed, write)
