"""Raw features in; an arm, its probability and a decision id out."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rl_train.configuration.checks import CountOrZero, Fraction, checked, local_path
from rl_train.errors import UserError
from rl_train.serving import decision_log
from rl_train.serving.decision_log import DecisionLog
from rl_train.serving.linear import LinearPolicy
from rl_train.serving.model import Model, locked
from rl_train.serving.probabilities import DEFAULT_FLOOR


@dataclass(frozen=True)
class Choice:
    arm: str
    probability: float
    """The arm's whole chance in this call, the floor included."""
    decision_id: str


class _Loaded:
    """One version of the model. It never changes, so threads share it without a lock."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.policy = LinearPolicy(model.agent, model.settings, model.sums)
        self.in_use = np.array([arm not in model.retired for arm in model.arms])
        self._indexes = {arm: index for index, arm in enumerate(model.arms)}

    def mask(self, allowed: Iterable[object] | None) -> np.ndarray:
        if allowed is None:
            return self.in_use
        if isinstance(allowed, str) or not isinstance(allowed, Iterable):
            raise UserError(f"allowed must be a list of arms, like [{allowed!r}].")
        mask = np.zeros_like(self.in_use)
        for arm in allowed:
            known = isinstance(arm, str) and arm in self._indexes
            mask[self._indexes[str(arm)] if known else self.model.index(arm)] = True
        mask &= self.in_use
        if not mask.any():
            raise UserError("No arm is allowed: the list is empty, or all its arms are retired.")
        return mask

    def inputs(self, features: Mapping[str, Any], unseen: Counter[str] | None = None) -> np.ndarray:
        if not hasattr(features, "keys"):
            raise UserError(f"features must map columns to values, not {type(features).__name__}.")
        return self.model.settings.inputs(self.model.encoder.encode_row(features, unseen)[None])

    def names(self, mask: np.ndarray) -> list[str]:
        return [self.model.arms[index] for index in mask.nonzero()[0].tolist()]


class Server:
    """Decides with the model in the folder `model`. Threads may share one server.

    A share `floor` of the decisions is uniform over the allowed arms, so that the log can judge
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
        self._random = _system_random if seed is None else np.random.default_rng(seed).random
        self._unseen: Counter[str] = Counter()
        self._counting, self._loading = threading.Lock(), threading.Lock()
        self.reload()

    @property
    def arms(self) -> list[str]:
        """The arms in use."""
        loaded = self._loaded
        return loaded.names(loaded.in_use)

    @property
    def unseen(self) -> dict[str, int]:
        """For each column, how many decisions met a category that the model does not know."""
        with self._counting:
            return dict(self._unseen)

    def decide(
        self, features: Mapping[str, Any], allowed: Iterable[object] | None = None
    ) -> Choice:
        loaded, unseen = self._loaded, Counter[str]()
        mask = loaded.mask(allowed)
        inputs = loaded.inputs(features, unseen)
        (chances,) = loaded.policy.probabilities(inputs, mask[None], self._floor)
        # Drawing from the very numbers that are reported makes them true, for LinTS too.
        edges = chances.cumsum()
        index = edges.searchsorted(self._random() * edges[-1], side="right")
        choice = Choice(
            loaded.model.arms[index], min(float(chances[index]), 1.0), os.urandom(16).hex()
        )
        if self._log:
            self._log._record(
                choice.decision_id,
                choice.arm,
                choice.probability,
                loaded.names(mask),
                loaded.model.encoder.plain_row(features),
            )
        if unseen:
            with self._counting:
                self._unseen.update(unseen)
        return choice

    def probabilities(
        self, features: Mapping[str, Any], allowed: Iterable[object] | None = None
    ) -> dict[str, float]:
        """The chance that `decide` gives each allowed arm. Logs and counts nothing."""
        loaded = self._loaded
        mask = loaded.mask(allowed)
        (chances,) = loaded.policy.probabilities(loaded.inputs(features), mask[None], self._floor)
        return dict(zip(loaded.names(mask), chances[mask].tolist(), strict=True))

    def scores(self, features: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
        """For each arm in use, its expected reward and its exploration term."""
        loaded = self._loaded
        (means,), (spreads,) = loaded.policy.scores(loaded.inputs(features))
        pairs = zip(means[loaded.in_use].tolist(), spreads[loaded.in_use].tolist(), strict=True)
        return dict(zip(loaded.names(loaded.in_use), pairs, strict=True))

    def reload(self) -> None:
        """Takes up the model as it now is on disk. If that fails, the old one goes on serving."""
        with self._loading:
            model = Model.read(self._folder)
            if self._log:
                decision_log.check_feature_names(column.name for column in model.encoder.columns)
            self._loaded = _Loaded(model)

    def add_arm(self, arm: object) -> None:
        """Adds an arm to the model on disk, or brings back a retired one, and reloads."""
        self._change(Model.add_arm, arm)

    def retire_arm(self, arm: object) -> None:
        """Takes an arm out of use in the model on disk, and reloads."""
        self._change(Model.retire_arm, arm)

    def _change(self, change: Callable[[Model, object], None], arm: object) -> None:
        with locked(self._folder):
            model = Model.read(self._folder)
            change(model, arm)
            model.write(self._folder)
        self.reload()


def _system_random() -> float:
    """Has no state, so the workers that a web server forks do not all draw the same numbers."""
    return (int.from_bytes(os.urandom(7)) >> 3) / 2**53
