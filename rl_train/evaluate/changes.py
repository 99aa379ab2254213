"""Where a new policy acts otherwise than the old one: which actions, and at which observations."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rl_train.documents.wording import printable, shortened
from rl_train.interfaces import Env
from rl_train.playing.observations import as_columns, width_of

NEAR = 0.1
"""Real actions count as the same within this share of their range."""

_WIDEST = 500  # The pixels of a picture say nothing one by one.
_BINS, _MOST_CHOICES, _MOST_SWITCHES, _MOST_OBSERVATIONS = 8, 12, 8, 3


@dataclass(frozen=True)
class Profile:
    """How both policies act over the values of one observation."""

    observation: str
    action: str
    """Whose share of the steps, or whose mean, `old` and `new` are."""
    ranges: list[str]
    steps: np.ndarray
    old: np.ndarray
    new: np.ndarray

    @property
    def most_changed(self) -> int:
        return int(np.argmax(self.steps * (self.new - self.old) ** 2))


@dataclass(frozen=True)
class Change:
    share: float
    """Of the steps, those at which the actions differ."""
    is_choice: bool
    """Whether an action is one of a few, and not an amount."""
    is_exact: bool
    actions: list[tuple[str, float, float]]
    """Each one's share of the steps, or its mean, under the old policy and the new."""
    switches: list[tuple[str, str, float]]
    """Of choices: the commonest pairs of an old and a new one, with their shares of the steps."""
    profiles: list[Profile]
    """For the observations that say most about the difference."""


def is_narrow(env: Env) -> bool:
    return bool(env.table_encoder) or width_of(env.observation_spec) <= _WIDEST


def find(
    observations: dict[str, np.ndarray],
    old: np.ndarray,
    new: np.ndarray,
    arms: Sequence[str] | None = None,
) -> Change:
    """`old` and `new` are the actions on the same rows. `arms` has their names."""
    is_exact, both = old.dtype.kind != "f", np.concatenate([old, new])
    both = both.reshape(len(both), -1)
    choices, counts = np.unique(both[:, 0], return_counts=True)
    is_choice = is_exact and both.shape[1] == 1 and (bool(arms) or len(choices) <= _MOST_CHOICES)
    gaps = np.abs(np.subtract(*np.split(both.astype(float), 2)))
    differs = (gaps > (0 if is_exact else NEAR * np.ptp(both, axis=0))).any(axis=1)

    def name(choice: int) -> str:
        return _text([*arms, "one that the log lacks"][choice]) if arms else str(choice)

    switches = []
    if is_choice:
        choices = np.sort(choices[np.argsort(-counts)[:_MOST_CHOICES]])
        names, measures = list(map(name, choices)), both == choices
        pairs = Counter(zip(old[differs].ravel(), new[differs].ravel(), strict=True))
        switches = [
            (name(a), name(b), n / len(old)) for (a, b), n in pairs.most_common(_MOST_SWITCHES)
        ]
    else:
        names, measures = list(as_columns("action", both)), both
    before, after = np.split(measures.astype(float), 2)
    units = np.ptp(measures.astype(float), axis=0) + np.finfo(float).tiny
    found = [
        _profile(_text(column), values, names, before, after, units)
        for column, values in (observations.items() if differs.any() else ())
    ]
    found = sorted((each for each in found if len(each[1].ranges) > 1), key=lambda each: -each[0])
    return Change(
        float(differs.mean()),
        is_choice,
        is_exact,
        list(zip(names, before.mean(axis=0), after.mean(axis=0), strict=True)),
        switches,
        [profile for _, profile in found[:_MOST_OBSERVATIONS]],
    )


def _profile(
    column: str,
    values: np.ndarray,
    actions: list[str],
    before: np.ndarray,
    after: np.ndarray,
    units: np.ndarray,
) -> tuple[float, Profile]:
    """For the action whose change it explains best, and how much of that it explains."""
    ranges, places = _ranges(values)
    steps = np.bincount(places)
    old, new = (
        np.array([np.bincount(places, a) / steps for a in each.T]) for each in (before, after)
    )
    scores = ((new - old) / units[:, None]) ** 2 @ steps
    best = len(scores) - 1 - scores[::-1].round(6).argmax()  # Of two choices, the second.
    return scores[best], Profile(column, actions[best], ranges, steps, old[best], new[best])


def _ranges(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Their names, and each row's place among them. None is empty."""
    if values.dtype == object:
        common = sorted(value for value, _ in Counter(values).most_common(_BINS))
        known = {value: place for place, value in enumerate(common)}
        places = np.array([known.get(value, len(common)) for value in values])
        return [*(_text(v) or "missing" for v in common), "others"][: places.max() + 1], places
    values = values.astype(float)
    is_known = ~np.isnan(values)
    if not is_known.any():
        return ["missing"], np.zeros(len(values), int)
    # Rounded, or a controller's set point would fill most ranges, with differences of nothing.
    spread = np.ptp(np.quantile(values[is_known], [0.01, 0.99])) or np.ptp(values[is_known]) or 1
    decimals = 0 if (values[is_known] % 1 == 0).all() else max(0, 2 - round(np.log10(spread)))
    numbers = (values := values.round(decimals))[is_known]
    if len(edges := np.unique(numbers)) > _BINS:
        shares = np.quantile(numbers, np.arange(_BINS) / _BINS, method="lower")
        # A very common value gets a range of its own.
        common = shares[1:][np.diff(shares) == 0]
        edges = np.union1d(shares, edges[np.searchsorted(edges[:-1], common, "right")])
    places = np.where(is_known, np.searchsorted(edges, values, "right"), len(edges) + 1)
    used, places = np.unique(places, return_inverse=True)
    return [_span(values[places == place], decimals) for place in range(len(used))], places


def _span(values: np.ndarray, decimals: int) -> str:
    ends = (f"{end:z,.{decimals}f}" for end in (values.min(), values.max()))
    return "missing" if np.isnan(values[0]) else " to ".join(dict.fromkeys(ends))


def _text(name: str) -> str:
    return shortened(printable(name), 30)
