"""A user's recorded episodes, as a setting of a run."""

import copy
import functools
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, Any

from rl_train.configuration.checks import Limit, local_path
from rl_train.configuration.registry import REQUIRED, configurable
from rl_train.datasets import minari
from rl_train.datasets.columns import Columns
from rl_train.datasets.recording import Recording
from rl_train.errors import UserError

Names = str | tuple[str, ...] | None
Share = Annotated[float, Limit("of at least 0 and under 1", lambda value: 0 <= value < 1)]


@configurable
class EpisodeDataset:
    """Recorded episodes: a table with a row for each step, or a Minari folder.

    `path` is a file, a folder, a data frame or a list of those. A row holds an `observation`, the
    `action` taken on it and the `reward` that followed. `episode` tells episodes apart, and `time`
    orders their rows. An end is a time limit unless `terminated` is true there. `observation`
    defaults to the columns with no other role, and a Minari folder takes no column names.

    `discrete` overrules the choice between discrete and continuous actions. Training leaves the
    share `held_out` of the episodes for judging the result.
    """

    path: Any = REQUIRED
    _: KW_ONLY
    episode: Names = None
    observation: Names = None
    action: Names = None
    reward: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    time: str | None = None
    categorical: Names = None
    discrete: bool | None = None
    held_out: Share = 0.2

    def __post_init__(self) -> None:
        from rl_train.tables.source import listed

        sources = tuple(local_path(s) if isinstance(s, Path) else s for s in listed(self.path))
        self.path = sources if len(sources) > 1 else sources[0]
        columns = Columns(**{role: _tuple(getattr(self, role)) for role in Columns._fields})
        if all(isinstance(source, Path) for source in sources):
            recording = _read_once(sources, columns, self.discrete, _stamps(sources))
        else:
            recording = _read(sources, columns, self.discrete)
        self.recording = copy.copy(recording)
        self.recording.held_out_share = self.held_out


def _tuple(names: Names) -> tuple[str, ...] | None:
    return (names,) * bool(names) if isinstance(names, str) else names


def _read(sources: tuple[Any, ...], columns: Columns, discrete: bool | None) -> Recording:
    from rl_train.datasets import table

    folders = [minari.find(source) for source in sources if isinstance(source, Path)]
    if not (folder := next(filter(None, folders), None)):
        return table.read(sources, columns, discrete)
    if len(sources) > 1 or any(columns):
        raise UserError(f"{folder} is a Minari data set. Give it alone, with no column names.")
    return minari.read(folder, discrete)


@functools.lru_cache(maxsize=1)
def _read_once(
    paths: tuple[Path, ...], columns: Columns, discrete: bool | None, stamps: object
) -> Recording:
    """A run makes its data set again from the settings, more than once."""
    return _read(paths, columns, discrete)


def _stamps(paths: tuple[Path, ...]) -> object:
    """Equal only while no file has changed."""
    from rl_train.tables.parts import files_of

    try:
        # Minari's data lie beside the file that may have been named.
        found = [(file, file.stat()) for p in paths for file in files_of(minari.find(p) or p)]
    except OSError:
        return object()  # The reader says what is wrong.
    return tuple((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in found)
