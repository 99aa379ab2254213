"""LinUCB and LinTS in NumPy: the arithmetic of `agents/ridge.py`, from the same sums."""

import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from rl_train.bandit_model import positions as by_position
from rl_train.bandit_model import tuning
from rl_train.bandit_model.policy import RewardModel
from rl_train.bandit_model.positions import padded, spread
from rl_train.bandit_model.tuning import Auto
from rl_train.configuration.checks import NonNegative, Positive, checked
from rl_train.errors import UserError, did_you_mean

AGENTS = ("LinUCB", "LinTS")


@dataclass(frozen=True)
class Settings:
    """The settings of LinUCB and LinTS and their defaults, in a simulation, on a log and served."""

    alpha: NonNegative | Auto = "auto"
    prior_weight: Positive | Auto = "auto"
    intercept: bool = True
    half_life: Positive | None = None

    @classmethod
    def of(cls, agent: str, values: Mapping[str, Any]) -> "Settings":
        known = [field.name for field in fields(cls)]
        for name in values:
            if name not in known:
                hint = did_you_mean(name, known) or f" It has {', '.join(known)}."
                raise UserError(f"{agent} has no setting {name!r}.{hint}")
        types = typing.get_type_hints(cls, include_extras=True)
        return cls(**{n: checked(f"{agent}.{n}", value, types[n]) for n, value in values.items()})

    @property
    def is_auto(self) -> bool:
        return "auto" in (self.alpha, self.prior_weight)

    @property
    def decay(self) -> float:
        """What is left of a row's weight after one more row."""
        return 0.5 ** (1 / self.half_life) if self.half_life else 1.0

    def origin(self, rewards: np.ndarray) -> float:
        """What to take from each reward of `Sums`. Only on 'auto' does that change no policy."""
        return float(np.median(rewards)) if self.is_auto else 0.0

    def inputs(self, features: np.ndarray) -> np.ndarray:
        """The regression's inputs, from the encoder's output [B, features]."""
        if not self.intercept:
            return features
        return np.concatenate([features, np.ones((len(features), 1))], axis=1)


@dataclass
class Sums:
    """Each arm's sums over its rows, which have the inputs x, the reward r and the weight w."""

    gram: np.ndarray
    """Σ w x xᵀ [arms, width, width], without the prior."""
    moment: np.ndarray
    """Σ w r x [arms, width]."""
    counts: np.ndarray
    """The number of rows [arms]."""
    input_sums: np.ndarray
    """Σ w x [arms, width]."""
    totals: np.ndarray
    """Σ w t tᵀ for t = (r, 1): [arms, 2, 2]."""
    by_position: np.ndarray
    """Σ w (x, r, 1) over the rows at each position but the first: [arms, width + 2, positions]."""

    @classmethod
    def zeros(cls, num_arms: int, width: int) -> "Sums":
        shape, counts = (num_arms, width), np.zeros(num_arms, np.int64)
        others = (shape, (num_arms, 2, 2), (num_arms, width + 2, 0))
        return cls(np.zeros((*shape, width)), np.zeros(shape), counts, *map(np.zeros, others))

    @property
    def arm_weights(self) -> np.ndarray:
        return self.totals[:, 1, 1]

    @property
    def num_parameters(self) -> int:
        """Of each regression."""
        return self.moment.shape[1]

    def by_regression(self, by_arm: np.ndarray) -> np.ndarray:
        return by_arm

    def fits(self, num_arms: int, width: int) -> bool:
        """Whether the arrays have the shapes for these numbers."""
        shape = (num_arms, width)
        expected = [(*shape, width), shape, shape[:1], shape, (num_arms, 2, 2)]
        expected.append((num_arms, width + 2, self.by_position.shape[-1]))
        return [array.shape for array in vars(self).values()] == expected

    def fingerprint(self) -> Iterator[np.ndarray]:
        """Arrays that change with every row learnt, and with no change of arms."""
        for arm in self.counts.nonzero()[0]:
            yield from (self.gram[arm], self.moment[arm], self.counts[arm])

    def add_arms(self, count: int) -> None:
        for name, array in vars(self).items():
            setattr(self, name, padded(array, len(array) + count, *array.shape[1:]))

    def widen(self, places: np.ndarray, width: int) -> None:
        """Makes x `width` long, with its old entries at `places`. The others were always 0."""
        self.gram = spread(spread(self.gram, places, width, 1), places, width, 2)
        self.moment = spread(self.moment, places, width, 1)
        self.input_sums = spread(self.input_sums, places, width, 1)
        self.by_position = spread(self.by_position, [*places, width, width + 1], width + 2, 1)

    def __add__(self, other: "Sums") -> "Sums":
        for sums in (self, other):
            sums._make_room(max(self.by_position.shape[2], other.by_position.shape[2]))
        return Sums(**{name: array + getattr(other, name) for name, array in vars(self).items()})

    def scaled(self, factors: float | np.ndarray) -> "Sums":
        """As if every row had so many times its weight. `factors` may be [arms]."""
        arrays = {name: (array.T * factors).T for name, array in vars(self).items()}
        return Sums(**arrays | {"counts": self.counts})

    def __getitem__(self, arms: list[int]) -> "Sums":
        return Sums(**{name: array[arms] for name, array in vars(self).items()})

    def add(
        self,
        inputs: np.ndarray,
        arms: np.ndarray,
        rewards: np.ndarray,
        weights: np.ndarray,
        positions: np.ndarray | None = None,
        shown: np.ndarray | None = None,
    ) -> None:
        """`shown` is for arms that have features, which these have not."""
        later = by_position.targets(rewards, positions, self.by_position.shape[2] + 1)[:, 1:]
        self._make_room(later.shape[1])
        targets = np.stack([rewards, np.ones(len(rewards))], axis=1)
        for arm in np.flatnonzero(np.bincount(arms)):
            rows = np.flatnonzero(arms == arm)
            own = inputs[rows]
            weighted = own.T * weights[rows]
            self.gram[arm] += weighted @ own
            self.moment[arm] += weighted @ rewards[rows]
            self.counts[arm] += len(own)
            self.input_sums[arm] += weighted.sum(axis=1)
            if later.size:
                both = np.concatenate([weighted, targets[rows].T * weights[rows]])
                self.by_position[arm] += both @ later[rows]
            with np.errstate(over="ignore"):  # The model checks them.
                self.totals[arm] += (targets[rows].T * weights[rows]) @ targets[rows]

    def _make_room(self, num_positions: int) -> None:
        if num_positions > self.by_position.shape[2]:
            self.by_position = padded(self.by_position, *self.by_position.shape[:2], num_positions)


class SeparateRewards(RewardModel):
    """A regression for each arm.

    `prior_weight` and `alpha` are the numbers in force. With 'auto', `alpha` is that of an arm
    that has been tried enough.
    """

    caution = 2

    def __init__(self, agent: str, settings: Settings, sums: Sums) -> None:
        priors, totals = tuning.prior_weights(settings.prior_weight), sums.totals.sum(axis=0)
        moments = np.stack([sums.moment, sums.input_sums], axis=2)
        mean = totals[0, 1] / max(totals[1, 1], 1e-300)
        scatter = np.maximum(sums.totals @ (1, -mean) @ (1, -mean), 0)
        tuned = None
        if settings.is_auto:
            terms = tuning.evidence_terms(sums.gram, moments, totals, priors)
            tuned = tuning.tune(priors, totals, *terms)
        self.prior_weight = float(priors[int(tuned.choice) if tuned else 0])
        self._root = np.linalg.inv(tuning.factor(sums.gram, self.prior_weight))
        self._flat_root = self._root.reshape(-1, self._root.shape[2]).T
        weights, unit_weights = np.moveaxis(self._root.mT @ (self._root @ moments), 2, 0)
        self._mean, self._unit_weights = mean, None if tuned else unit_weights.T.copy()
        if tuned:
            self._level, self.noise = float(tuned.level), float(tuned.noise)
            self._weights = tuned.centred(weights, unit_weights).T.copy()
        else:
            self._level, self._weights = 0.0, weights.T.copy()
            self.noise = np.sqrt(scatter.sum() / totals[1, 1]) if tuning.have_varied(totals) else 1
        if settings.alpha == "auto":
            self.alpha = tuning.ALPHAS[agent] * self.noise
            self.alphas = self.alpha * tuning.widening(sums.totals, self.noise)
        else:
            self.alpha = self.alphas = settings.alpha
        # An arm's own scatter counts where it is larger, so that one big order is no evidence.
        self.rows = rows = sums.arm_weights
        typical = np.matvec(self._root, sums.input_sums / (rows[:, None] + 1e-300))
        shrink = np.vecdot(typical, typical)  # 1 / rows, less what the prior takes
        self.errors = shrink * np.sqrt(np.maximum(scatter, rows * self.noise**2))

    def flattery(self, inputs: np.ndarray) -> float | np.ndarray:
        """Fixed settings draw an unknown arm towards 0, which beats any known one at costs."""
        if self._unit_weights is None:
            return 0.0
        return np.maximum(self._mean * (inputs.dot(self._unit_weights) - 1), 0)

    def played(self, inputs: np.ndarray, arms: np.ndarray, arm_inputs: np.ndarray) -> np.ndarray:
        """[rows]: the expected reward of each row's own arm."""
        return np.vecdot(inputs, self._weights.T[arms]) + self._level

    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        projected = inputs.dot(self._flat_root).reshape(*inputs.shape[:-1], *self._root.shape[:2])
        return inputs.dot(self._weights) + self._level, np.sqrt(np.vecdot(projected, projected))
