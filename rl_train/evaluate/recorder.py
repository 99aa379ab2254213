"""Writes a policy's episodes as a table with a row for each step."""

import contextlib
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from rl_train.errors import UserError, warn
from rl_train.evaluate.simulated import RECORDING, cut_off
from rl_train.playing.controllers import AnyPolicy, Controller, name_of
from rl_train.playing.episodes import Arena, Seeds
from rl_train.playing.observations import width_of
from rl_train.storage import files
from rl_train.tables.database import MAX_COLUMNS, Database
from rl_train.vector import host_envs

Write = Callable[[dict[str, np.ndarray]], None]

_FORMATS = {".csv": "csv", ".parquet": "parquet"}
_OTHER_COLUMNS = 4


@contextlib.contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[Write]:
    """Whatever is wrong with the path is found before an episode is played."""
    if (kind := _FORMATS.get(path.suffix.lower())) is None or path.is_dir():
        raise UserError(f"{path} must name a file that ends in {' or '.join(_FORMATS)}.")
    _refuse_if_there(path, overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UserError(f"Nothing can be written in {path.parent}: {error.strerror}.") from None
    with files.replacing(path) as partial:

        def write(columns: dict[str, np.ndarray]) -> None:
            name = str(partial).replace("'", "''")
            with (database := Database(frugal=False)).connection as connection:
                connection.register("steps", columns)
                try:
                    database.rows(f"COPY steps TO '{name}' (FORMAT {kind}, USE_TMP_FILE false)")
                except duckdb.IOException as error:
                    raise OSError(f"{path} cannot be written: {error}") from None

        yield write
        _refuse_if_there(path, overwrite)


def _refuse_if_there(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose another name, or give overwrite=True.")


def record(
    policy: AnyPolicy, arena: Arena, episodes: int, seed: int, write: Write
) -> dict[str, Any]:
    """Returns the keywords for `EpisodeDataset`."""
    env = arena.env
    if (width := width_of([env.observation_spec, env.action_spec])) + _OTHER_COLUMNS > MAX_COLUMNS:
        raise UserError(
            f"An observation and an action have {width:,} numbers, and a table may have "
            f"{MAX_COLUMNS:,} columns."
        )
    controller = Controller.of(name_of(policy), policy, env)
    played = arena.play(controller, Seeds(seed, seed ^ RECORDING), episodes, keep=math.inf)
    if played.cut:
        warn(cut_off(arena, controller.name, played))
    steps, lengths = host_envs.joined(played.kept), [len(each.reward) for each in played.kept]
    observation = controller.observations.columns(steps.observation)
    action = controller.columns(steps.action)
    columns = {
        "episode": np.repeat(np.arange(len(lengths)), lengths),
        "step": np.concatenate(list(map(np.arange, lengths))),
        **observation,
        **action,
        "reward": steps.reward,
        "terminated": steps.terminated,
    }
    # The shortest text for a float32 would be read as another number than Parquet holds.
    write({n: v.astype(float if v.dtype.kind == "f" else np.int64) for n, v in columns.items()})
    return {
        "episode": "episode",
        "time": "step",
        "observation": list(observation),
        "action": list(action),
        "reward": "reward",
        "terminated": "terminated",
        "discrete": steps.action.dtype.kind != "f",
    }
