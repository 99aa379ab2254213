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

from rl_train.bandit_model import catalogue, migrations, shared_fit, single_arm, solving
from rl_train.bandit_model.catalogue import Catalogue
from rl_train.bandit_model.experience import Experience, RewardRange
from rl_train.bandit_model.forest import TREES, Forest
from rl_train.bandit_model.policy import Policy
from rl_train.bandit_model.ridge import AGENTS, Settings, Sums
from rl_train.bandit_model.shared_sums import SharedSums
from rl_train.configuration.checks import local_path
from rl_train.errors import UserError, did_you_mean, warn
from rl_train.storage import files
from rl_train.storage.locks import locked
from rl_train.tables import cells, values
from rl_train.tables.encoder import Encoder
from rl_train.tables.values import MAX_TEXT

FORMAT_VERSION = 3
FILE_NAME = "model.npz"
MAX_ARMS = 1_000
"""In use at one time. Retired arms do not count."""

_WEIGHTED, _TREE = "weighted_", "tree_"


@dataclass
class Model:
    agent: str
    settings: Settings
    arms: list[str]
    encoder: Encoder
    experience: Experience
    retired: list[str] = field(default_factory=list)
    generation: int = 0
    """The number, in the database of seen ids, of the last update that it has learnt from."""
    catalogue: Catalogue | None = None
    """If the arms have features. They then share one regression, and `sums` are `SharedSums`."""
    reward_range: RewardRange = field(default_factory=RewardRange)
    forest: Forest | None = None
    """If it has trees or may get some. The sums are then of the rewards less the trees."""

    def __post_init__(self) -> None:
        self.indexes = {arm: index for index, arm in enumerate(self.arms)}

    @property
    def sums(self) -> Sums | SharedSums:
        """Those without weights."""
        return self.experience.plain

    @property
    def width(self) -> int:
        return self.encoder.width + self.settings.intercept

    @property
    def arms_in_use(self) -> list[str]:
        retired = set(self.retired)
        return [arm for arm in self.arms if arm not in retired]

    @property
    def _arm_width(self) -> int:
        return self.catalogue.encoder.width + 1 if self.catalogue else 0

    def policy(self) -> Policy:
        """Among the arms in use."""
        arms = [self.indexes[arm] for arm in self.arms_in_use]
        if self.agent == single_arm.BEST_ARM:
            return single_arm.policy(self.experience, self.settings, arms)
        sums = self.experience.balanced()
        return solving.policy(self.agent, self.settings, sums, arms, self.forest)

    def digest(self) -> str:
        """Equal for models that have learnt the same, whichever arms were added or retired."""
        digest = hashlib.sha256()
        for array in self.sums.fingerprint():
            digest.update(array.tobytes())
        return digest.hexdigest()

    def find(self, arm: object) -> str:
        """The name of one of the model's arms, in use or retired."""
        if (name := self._name(arm)) not in self.indexes:
            raise UserError(f"The model has no arm {name!r}.{did_you_mean(name, self.arms)}")
        return name

    def change_arms(
        self,
        add: Sequence[object] = (),
        retire: Sequence[object] = (),
        described: Sequence[object] = (),
        features: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        """A new arm starts from the prior. A retired one comes back with what it had learnt.

        The `described` arms get the raw `features`, and are added if new, but not brought back.
        The limits hold for the outcome, so one call can replace all the arms of a full model.
        """
        before = len(self.arms_in_use)
        added, listed = (dict.fromkeys(map(self._name, arms)) for arms in (add, described))
        new = [name for name in listed | added if name not in self.indexes]
        check_new_arms(new, self.arms)
        if self.catalogue and (bare := [name for name in new if name not in listed]):
            raise UserError(
                f"The new arm {bare[0][:60]!r} needs features, as this model's arms have. Give "
                f"them in a table with --arms, or to add_arm(arm, features)."
            )
        self.indexes |= {name: index for index, name in enumerate(new, len(self.arms))}
        self.arms = self.arms + new
        kept = [name for name in self.retired if name not in added]
        self.retired = list(dict.fromkeys([*kept, *map(self.find, retire)]))
        if not (in_use := len(self.arms_in_use)):
            raise UserError(
                f"{self.retired[-1]!r} is the last arm in use, so it cannot be retired."
            )
        if in_use > max(limit := catalogue.MAX_ARMS if self.catalogue else MAX_ARMS, before):
            raise UserError(
                f"That makes {in_use:,} arms in use, and a model serves up to {limit:,} arms. "
                f"Retire some."
            )
        if new:
            self.experience.add_arms(len(new))
        if features is not None:
            indexes = {name: self.indexes[name] for name in listed}
            places = self.require_catalogue().describe(self.experience.both, indexes, features)
            if self.forest:
                self.forest = self.forest.moved(np.append(range(self.width), self.width + places))

    def widen(self, encoder: Encoder, places: np.ndarray) -> None:
        """Takes a wider encoder, in which the old features are at `places`."""
        self.encoder = encoder
        places = np.append(places, range(encoder.width, self.width)).astype(int)
        for sums in self.experience.both:
            sums.widen(places, self.width)
        if self.forest:
            arm = self.width + np.arange(self._arm_width)
            self.forest = self.forest.moved(np.append(places, arm))

    def require_catalogue(self) -> Catalogue:
        if self.catalogue is None:
            raise UserError(
                "This model's arms have no features, since it was fitted without --arms. Leave "
                "them out, or fit a new model."
            )
        return self.catalogue

    def _name(self, arm: object) -> str:
        name = cells.category(arm)
        return name if name in self.indexes else cells.category(values.plain(arm))

    def check(self) -> None:
        if self.agent not in (*AGENTS, TREES, single_arm.BEST_ARM):
            raise UserError(f"Only LinUCB and LinTS can be served from NumPy, not {self.agent}.")
        shape = (len(self.arms), self.width)
        fit = [sums.fits(*shape) for sums in self.experience.both]
        if self.forest is not None:
            fit.append(self.forest.fits(len(self.arms), self.width + self._arm_width))
        if not all(fit) or len(self.indexes) < shape[0]:
            found = [array.shape for array in self._arrays().values()]
            raise UserError(f"Arrays of shapes {found} do not fit (arms, inputs) = {shape}.")
        if not all(np.isfinite(array).all() for array in self._arrays().values()):
            raise UserError("The model's sums are not finite: a feature or reward is too large.")

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = vars(self.sums) | {"reward_origin": np.array(self.experience.origin)}
        if self.forest is not None:
            arrays |= {_TREE + name: array for name, array in self.forest.arrays.items()}
        if (weighted := self.experience.weighted) is None:
            return arrays
        others = {_WEIGHTED + name: array for name, array in vars(weighted).items()}
        return arrays | others | {"weight_squares": self.experience.squares}

    def write(self, folder: Path) -> None:
        """One rename replaces the file, so a reader finds the old model or the new one."""
        self.check()
        if isinstance(self.sums, SharedSums) and self.settings.prior_weight == "auto":
            # They are stored, so that no server has to search.
            self.sums.priors = np.array(shared_fit.choose_priors(self.experience.balanced()))
        record = {
            "format_version": FORMAT_VERSION,
            "agent": self.agent,
            "settings": asdict(self.settings),
            "arms": self.arms,
            "retired": self.retired,
            "generation": self.generation,
            "encoder": json.loads(self.encoder.to_json()),
            "reward_range": [self.reward_range.extremes.tolist(), self.reward_range.count],
        }
        if self.catalogue:
            encoder = json.loads(self.catalogue.encoder.to_json())
            record["catalogue"] = {"key": self.catalogue.key, "encoder": encoder}
        text = np.frombuffer(json.dumps(record).encode(), np.uint8)
        with files.replacing(folder / FILE_NAME) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, json=text, **self._arrays())
        files.sync(folder)

    @classmethod
    def read(cls, folder: Path) -> "Model":
        path = existing_file(folder)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                record = json.loads(stored["json"].tobytes())
                files.check_version(path, record["format_version"], FORMAT_VERSION)
                arrays = {name: stored[name] for name in stored if name != "json"}
            settings, table = (
                Settings.of(record["agent"], record["settings"]),
                record.get("catalogue"),
            )
            trees = _taken(arrays, _TREE)
            experience = _experience(arrays, None if table else settings)
            encoder = Encoder.from_json(json.dumps(record["encoder"]))
            model = cls(record["agent"], settings, record["arms"], encoder, experience)
            extremes, count = record.get("reward_range", ([], 0))
            model.reward_range = RewardRange(np.array(extremes, float), count)
            model.retired, model.generation = record["retired"], record["generation"]
            model.forest = Forest(**trees) if trees else None
            if table:
                encoder = Encoder.from_json(json.dumps(table["encoder"]))
                model.catalogue = Catalogue(table["key"], encoder)
        except UserError:
            raise
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile):
            raise UserError(f"{path} is damaged, or is not a model of rl_train.") from None
        model.check()
        return model


def _experience(arrays: dict[str, np.ndarray], separate: Settings | None) -> Experience:
    """`separate` are the settings of a model that has a regression for each arm."""
    squares = arrays.pop("weight_squares", np.zeros(0))
    origin = float(arrays.pop("reward_origin", 0.0))
    weighted = _taken(arrays, _WEIGHTED)
    plain: Any = migrations.separate(arrays, separate) if separate else migrations.shared(arrays)
    return Experience(plain, type(plain)(**weighted) if weighted else None, squares, origin)


def _taken(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays.pop(name) for name in names}


def check_new_arms(names: Sequence[str], arms: Sequence[str]) -> None:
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


def save_model(
    path: str | os.PathLike[str],
    agent: str,
    settings: Mapping[str, Any],
    arms: Sequence[object],
    encoder: Encoder,
    **arrays: np.ndarray,
) -> None:
    """Makes `path` the folder of a new model, from a linear agent's `ridge/` arrays."""
    values, names = Settings.of(agent, settings), [cells.category(arm) for arm in arms]
    model = Model(agent, values, names, encoder, _experience(arrays, values))
    model.check()
    folder = local_path(path)
    with locked(folder):
        refuse_existing(folder)
        model.write(folder)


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
