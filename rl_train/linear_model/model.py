"""A served model and its file: `model.npz` in the model's folder, arrays beside a JSON record."""

import hashlib
import json
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rl_train.configuration.checks import local_path
from rl_train.errors import UserError, did_you_mean, warn
from rl_train.linear_model.ridge import AGENTS, Settings, Sums
from rl_train.storage import files
from rl_train.storage.locks import locked
from rl_train.tables import cells, values
from rl_train.tables.encoder import Encoder
from rl_train.tables.values import MAX_TEXT

FORMAT_VERSION = 2
"""Version 2 adds 'auto' and the sums that it needs. A model without it is written as version 1."""
FILE_NAME = "model.npz"
MAX_ARMS = 1_000
"""In use at one time. Retired arms do not count."""


@dataclass
class Model:
    agent: str
    settings: Settings
    arms: list[str]
    encoder: Encoder
    sums: Sums
    retired: list[str] = field(default_factory=list)
    generation: int = 0
    """The number, in the database of seen ids, of the last update that it has learnt from."""

    @property
    def width(self) -> int:
        return self.encoder.width + self.settings.intercept

    @property
    def arms_in_use(self) -> list[str]:
        retired = set(self.retired)
        return [arm for arm in self.arms if arm not in retired]

    def digest(self) -> str:
        """Equal for models that have learnt the same, whichever arms were added or retired."""
        digest = hashlib.sha256()
        for arm in self.sums.counts.nonzero()[0]:
            for array in (self.sums.gram, self.sums.moment, self.sums.counts):
                digest.update(array[arm].tobytes())
        return digest.hexdigest()

    def find(self, arm: object) -> str:
        """The name of one of the model's arms, in use or retired."""
        if (name := self._name(arm)) not in self.arms:
            raise UserError(f"The model has no arm {name!r}.{did_you_mean(name, self.arms)}")
        return name

    def change_arms(self, add: Sequence[object] = (), retire: Sequence[object] = ()) -> None:
        """A new arm starts from the prior. A retired one comes back with what it had learnt.

        The limits hold for the outcome, so one call can replace all the arms of a full model.
        """
        before = len(self.arms_in_use)
        added = dict.fromkeys(map(self._name, add))
        known = set(self.arms)
        new = [name for name in added if name not in known]
        _check_new_arms(new, self.arms)
        self.arms = self.arms + new
        kept = [name for name in self.retired if name not in added]
        self.retired = list(dict.fromkeys([*kept, *map(self.find, retire)]))
        if not (in_use := len(self.arms_in_use)):
            raise UserError(
                f"{self.retired[-1]!r} is the last arm in use, so it cannot be retired."
            )
        if in_use > max(MAX_ARMS, before):
            raise UserError(
                f"That makes {in_use:,} arms in use, and a model serves up to {MAX_ARMS:,} arms. "
                f"Retire some."
            )
        if new:
            old, self.sums = self.sums, Sums.zeros(len(self.arms), self.width)
            for name, array in vars(old).items():
                getattr(self.sums, name)[: len(array)] = array

    def _name(self, arm: object) -> str:
        name = cells.category(arm)
        return name if name in self.arms else cells.category(values.plain(arm))

    def check(self) -> None:
        if self.agent not in AGENTS:
            raise UserError(f"Only LinUCB and LinTS can be served from NumPy, not {self.agent}.")
        shape = (len(self.arms), self.width)
        found = [array.shape for array in vars(self.sums).values()]
        expected = [(*shape, self.width), shape, shape[:1], shape, (shape[0], 2, 2)]
        if found != expected or len(set(self.arms)) < shape[0]:
            raise UserError(f"Arrays of shapes {found} do not fit (arms, inputs) = {shape}.")
        if not all(np.isfinite(getattr(self.sums, name)).all() for name in kept(self.settings)):
            raise UserError("The model's sums are not finite: a feature or reward is too large.")

    def write(self, folder: Path) -> None:
        """One rename replaces the file, so a reader finds the old model or the new one."""
        self.check()
        record = {
            "format_version": FORMAT_VERSION if self.settings.is_auto else 1,
            "agent": self.agent,
            "settings": asdict(self.settings),
            "arms": self.arms,
            "retired": self.retired,
            "generation": self.generation,
            "encoder": json.loads(self.encoder.to_json()),
        }
        text = np.frombuffer(json.dumps(record).encode(), np.uint8)
        with files.replacing(folder / FILE_NAME) as partial, partial.open("wb") as file:
            np.savez(file, json=text, **{n: getattr(self.sums, n) for n in kept(self.settings)})
        files.sync(folder)

    @classmethod
    def read(cls, folder: Path) -> "Model":
        path = existing_file(folder)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                record = json.loads(stored["json"].tobytes())
                files.check_version(path, record["format_version"], FORMAT_VERSION)
                settings = Settings.of(record["agent"], record["settings"])
                sums = Sums.of(*(stored[name] for name in kept(settings)))
            encoder = Encoder.from_json(json.dumps(record["encoder"]))
            model = cls(record["agent"], settings, record["arms"], encoder, sums)
            model.retired, model.generation = record["retired"], record["generation"]
        except UserError:
            raise
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise UserError(f"{path} is damaged, or is not a model of rl_train.") from None
        model.check()
        return model


def kept(settings: Settings) -> tuple[str, ...]:
    """The names of the sums that a model with these settings needs, and stores."""
    return ("gram", "moment", "counts", *(("input_sums", "totals") if settings.is_auto else ()))


def save_model(
    path: str | os.PathLike[str],
    agent: str,
    settings: Mapping[str, Any],
    arms: Sequence[object],
    encoder: Encoder,
    gram: np.ndarray,
    moment: np.ndarray,
    counts: np.ndarray,
    input_sums: np.ndarray | None = None,
    totals: np.ndarray | None = None,
) -> None:
    """Makes `path` the folder of a new model, from a linear agent's `ridge/` arrays."""
    if agent not in AGENTS:
        raise UserError(f"Only LinUCB and LinTS can be served from NumPy, not {agent}.")
    sums = Sums.of(gram, moment, counts, input_sums, totals)
    names = [cells.category(arm) for arm in arms]
    model = Model(agent, Settings.of(agent, settings), names, encoder, sums)
    if model.settings.is_auto and (input_sums is None or totals is None):
        raise UserError("A model with an 'auto' setting needs `input_sums` and `totals` too.")
    model.check()
    folder = local_path(path)
    with locked(folder):
        refuse_existing(folder)
        model.write(folder)


def _check_new_arms(names: Sequence[str], arms: Sequence[str]) -> None:
    spellings = {cells.likeness_key(arm): arm for arm in arms}
    for name in names:
        if not name:
            raise UserError("An arm needs a name.")
        # No log could hold such a name, and every decision's row lists the allowed arms.
        if len(name) > MAX_TEXT or re.search(r"[\x00\ud800-\udfff]", name):
            raise UserError(f"{name[:60]!r} cannot name an arm: it is too long, or is not text.")
        if (other := spellings.setdefault(cells.likeness_key(name), name)) != name:
            message = f"{name!r} is a new arm, though it looks like another spelling of {other!r}."
            warn(f"{message} If it is a slip, retire it.")


def existing_file(folder: Path) -> Path:
    if not (path := folder / FILE_NAME).is_file():
        raise UserError(
            f"{folder} is not a model's folder: it has no {FILE_NAME}. "
            f"`python -m rl_train.logged fit` makes one."
        )
    return path


def refuse_existing(folder: Path) -> None:
    if (folder / FILE_NAME).exists():
        raise UserError(
            f"{folder} already holds a model. Choose another folder, or add rows to this model "
            f"with `python -m rl_train.logged update`."
        )
