"""Raw features in; an arm, its probability and a decision id out."""

import contextlib
import functools
import hashlib
import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rl_train.bandit_model import ranking
from rl_train.bandit_model.model import Model
from rl_train.bandit_model.probabilities import DEFAULT_FLOOR
from rl_train.configuration.checks import Count, CountOrZero, Fraction, checked, local_path
from rl_train.errors import UserError
from rl_train.serving import columns, forks
from rl_train.serving.decision_log import Choice, DecisionLog, Notes
from rl_train.serving.offers import Offer, join_arms
from rl_train.storage.locks import locked
from rl_train.tables.encoder import Counts, Encoder
from rl_train.tables.values import RequestReader


class FeatureJson:
    """The text of `json.dumps(encoder.plain_row(row))`, with the names spelt out only once."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        names = dict.fromkeys(column.name for column in encoder.columns)
        keys = (json.dumps(name).replace("%", "%%") for name in names)
        self._template = "{" + ", ".join(f"{key}: %s" for key in keys) + "}"

    def of(self, row: Mapping[str, Any]) -> str:
        values = self._encoder.plain_row(row).values()
        # A finite float prints as JSON has it.
        parts = [value if type(value) is float else json.dumps(value) for value in values]
        return self._template % tuple(parts)


def _system_random() -> float:
    """Has no state for a fork to copy."""
    return (int.from_bytes(os.urandom(7)) >> 3) / 2**53


class _SeededRandom(forks.Lock):
    """A forked child's numbers follow from the seed and from which of the forks made it."""

    def __init__(self, seed: int) -> None:
        self._start(np.random.SeedSequence(seed))
        super().__init__()

    def __call__(self) -> float:
        with self:
            return self._generator.random()

    def before_fork(self) -> None:
        (self._child_seeds,) = self._seeds.spawn(1)

    def in_child(self) -> None:
        self._start(self._child_seeds)

    def _start(self, seeds: np.random.SeedSequence) -> None:
        self._seeds, self._generator = seeds, np.random.default_rng(seeds)


class _Loaded:
    """The arms in use of one version of the model. It never changes, so threads need no lock."""

    def __init__(self, model: Model, clock: Callable[[], float], floor: float) -> None:
        self.model = model
        self.floor = floor if model.sums.counts.any() else 1.0  # With no rows it has no favourite.
        self.arms = model.arms_in_use
        whole = repr((model.digest(), model.agent, model.settings, self.arms)).encode()
        self.version = f"v{model.generation}-{hashlib.sha256(whole).hexdigest()[:6]}"
        self._indexes = {arm: index for index, arm in enumerate(self.arms)}
        self.policy = model.policy()
        self.requests = RequestReader(model.encoder, clock)
        self.json = FeatureJson(model.encoder)
        self._blank_inputs = model.settings.inputs(np.zeros((1, model.encoder.width)))[0]
        self._all = np.ones(len(self.arms), bool)
        self._offer = functools.lru_cache(16)(
            functools.partial(Offer.of(self.arms).only, self.arms)
        )

    def mask(self, allowed: Iterable[object] | None) -> np.ndarray:
        if allowed is None:
            return self._all
        if isinstance(allowed, str | bytes) or not isinstance(allowed, Iterable):
            raise UserError(f"allowed must be a list of arms, like [{allowed!r}].")
        mask = np.zeros(len(self.arms), bool)
        for arm in allowed:
            name = arm if isinstance(arm, str) and arm in self._indexes else self.model.find(arm)
            if name in self._indexes:
                mask[self._indexes[name]] = True
        if not mask.any():
            raise UserError("No arm is allowed: the list is empty, or all its arms are retired.")
        return mask

    def inputs(self, row: Mapping[str, Any], unseen: Counts | None = None) -> np.ndarray:
        inputs = self._blank_inputs.copy()
        self.model.encoder.write_row(row, inputs, unseen)
        return inputs

    def names(self, mask: np.ndarray) -> list[str]:
        return [self.arms[index] for index in mask.nonzero()[0].tolist()]

    def offer(self, mask: np.ndarray) -> Offer:
        return self._offer(mask.tobytes())


class Server:
    """Decides with the model in the folder `model`. Threads and forks may share one server.

    A share `floor` of the decisions is uniform over the allowed arms, so that the log can evaluate
    other policies. With `log`, each decision is recorded before it is returned.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        floor: float = DEFAULT_FLOOR,
        log: DecisionLog | None = None,
        seed: int | None = None,
    ) -> None:
        self._folder = local_path(model)
        self._floor = checked("floor", floor, Fraction)
        if log is not None and not isinstance(log, DecisionLog):
            raise UserError(f"log must be a DecisionLog, as in log=DecisionLog({str(log)!r}, ...).")
        self._log = log
        seed = checked("seed", seed, CountOrZero | None)
        self._random = _system_random if seed is None else _SeededRandom(seed)
        self._unseen: Counter[str] = Counter()
        self._counting, self._loading = forks.Lock(), forks.Lock()
        self.reload()

    @property
    def arms(self) -> list[str]:
        """The arms in use."""
        return list(self._loaded.arms)

    @property
    def version(self) -> str:
        """The model's, as the log has it: the number of its last update, and a digest."""
        return self._loaded.version

    @property
    def unseen(self) -> dict[str, int]:
        """For each column, how many decisions met a category that the model does not know."""
        with self._counting:
            return dict(self._unseen)

    def decide(
        self,
        features: Mapping[str, Any],
        allowed: Iterable[object] | None = None,
        *,
        keep: Mapping[str, Any] | None = None,
    ) -> Choice:
        """`keep` has more columns for the log, such as the user's id. They are no features."""
        loaded = self._loaded
        unseen: Counts = defaultdict(int)  # Quicker to make than a Counter.
        mask, row = loaded.mask(allowed), loaded.requests.read(features)
        inputs = loaded.inputs(row, unseen)
        chances = loaded.policy.probabilities(inputs, mask, loaded.floor)
        index = ranking.pick(chances, self._random())
        choice = _choice(loaded.arms[index], chances[index])
        self._record(loaded, [choice], mask, row, unseen, keep, ranked=False)
        return choice

    def rank(
        self,
        features: Mapping[str, Any],
        k: int,
        allowed: Iterable[object] | None = None,
        *,
        keep: Mapping[str, Any] | None = None,
    ) -> list[Choice]:
        """`k` different arms, for the first position and on down. Each is a decision of its own."""
        loaded, unseen, k = self._loaded, Counter[str](), checked("k", k, Count)
        mask, row = loaded.mask(allowed), loaded.requests.read(features)
        if k > (count := np.count_nonzero(mask)):
            raise UserError(f"k is {k:,}, and only {count:,} arm(s) are allowed and in use.")
        if self._log:
            names = (column.name for column in loaded.model.encoder.columns)
            columns.check_feature_names(names, (columns.POSITION, columns.RANKING))
        inputs = loaded.inputs(row, unseen)
        rankings = loaded.policy.ranking(inputs[None], mask[None], loaded.floor, k)
        indexes = rankings.draw(self._random)
        (chances,) = rankings.chances(np.array([indexes]), np.arange(k)[None])
        choices = list(map(_choice, (loaded.arms[index] for index in indexes), chances))
        self._record(loaded, choices, mask, row, unseen, keep, ranked=True)
        return choices

    def _record(
        self,
        loaded: _Loaded,
        choices: list[Choice],
        mask: np.ndarray,
        row: Mapping[str, Any],
        unseen: Counts,
        keep: Mapping[str, Any] | None,
        ranked: bool,
    ) -> None:
        if self._log:
            kept = None if keep is None else columns.kept_json(keep, loaded.model.encoder, row)
            unknown = join_arms(list(unseen)) if unseen else None
            notes = Notes(loaded.json.of(row), loaded.version, kept, unknown)
            self._log._record(choices, loaded.offer(mask), notes, ranked)
        if unseen:
            with self._counting:
                self._unseen.update(unseen)

    def probabilities(
        self, features: Mapping[str, Any], allowed: Iterable[object] | None = None
    ) -> dict[str, float]:
        """The chance that `decide` gives each allowed arm. Logs and counts nothing."""
        loaded = self._loaded
        mask, row = loaded.mask(allowed), loaded.requests.read(features)
        chances = loaded.policy.probabilities(loaded.inputs(row), mask, loaded.floor)
        return dict(zip(loaded.names(mask), chances[mask].tolist(), strict=True))

    def scores(self, features: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
        """For each arm in use, its expected reward and its exploration term."""
        loaded = self._loaded
        inputs = loaded.inputs(loaded.requests.read(features))
        means, spreads = loaded.policy.rewards.scores(inputs)
        pairs = zip(
            (means + loaded.model.experience.origin).tolist(), spreads.tolist(), strict=True
        )
        return dict(zip(loaded.arms, pairs, strict=True))

    def reload(self) -> None:
        """Takes up the model as it now is on disk. If that fails, the old one goes on serving."""
        with self._loading:
            model = Model.read(self._folder)
            if self._log:
                columns.check_feature_names(column.name for column in model.encoder.columns)
            self._loaded = _Loaded(model, self._log._clock if self._log else time.time, self._floor)

    def add_arm(self, arm: object, features: Mapping[str, Any] | None = None) -> None:
        """Adds an arm to the model on disk, or brings back a retired one, and reloads.

        `features` is the arm's row of a table of arms. It replaces any that the arm had.
        """
        with self._changing() as model:
            if features is None:
                model.change_arms(add=[arm])
            else:
                encoder = model.require_catalogue().encoder
                row = encoder.plain_row(RequestReader(encoder).read(features))
                columns = {name: [value] for name, value in row.items()}
                model.change_arms(add=[arm], described=[arm], features=columns)

    def retire_arm(self, arm: object) -> None:
        """Takes an arm out of use in the model on disk, and reloads."""
        with self._changing() as model:
            model.change_arms(retire=[arm])

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Model]:
        with locked(self._folder):
            yield (model := Model.read(self._folder))
            model.write(self._folder)
        self.reload()


def _choice(arm: str, chance: float) -> Choice:
    return Choice(arm, min(float(chance), 1.0), os.urandom(16).hex())
