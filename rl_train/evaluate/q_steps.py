"""A bounded sample of a log's steps, in no units, with a policy's action beside the logger's."""

import functools
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from rl_train import specs
from rl_train.datasets.recording import Recording

_MOST_CHOICES = 32
"""An action of more whole numbers than this is taken for a quantity."""

_MOST_NUMBERS = 10**8  # of observations
_WIDEST = 64
_LARGEST_TABLE = 1_000  # states
_MOST_TWINS = 5_000
_STRETCH = 500  # rows that are sampled together


@dataclass(frozen=True)
class Steps:
    """The arrays have a row for each step, but for `states` and the last two."""

    states: np.ndarray
    """The distinct observations: [states, numbers]."""
    state: np.ndarray
    next_state: np.ndarray
    """-1 where the log has none."""
    terminated: np.ndarray
    reward: np.ndarray
    logged: np.ndarray
    """[steps, parts of an action]. A choice is its place, and a quantity is standardised."""
    chosen: np.ndarray
    """The policy's, spelt in the same way. A choice that the log lacks is -1."""
    choices: list[int]
    """How many each part has, or 0 for a quantity."""
    episode: np.ndarray
    time: np.ndarray
    episodes: np.ndarray
    """The recording's number for each `episode`."""
    first_state: np.ndarray

    @property
    def is_table(self) -> bool:
        """Whether a few states come up again and again."""
        return len(self.states) <= min(_LARGEST_TABLE, len(self.state) / 5)

    @functools.cached_property
    def is_steady(self) -> bool:
        """Whether the policy acts alike whenever a state comes up again in the log."""
        kept = np.empty((len(self.states), self.chosen.shape[1]))
        kept[self.state] = self.chosen
        return bool((np.abs(kept[self.state] - self.chosen) > 1e-3).any(1).mean() < 0.02)

    def spread_out(self, actions: np.ndarray) -> np.ndarray:
        return np.hstack(list(map(columns_of, actions.T, self.choices)), dtype=float)

    @functools.cached_property
    def twins(self) -> tuple[np.ndarray, np.ndarray]:
        """Some steps, and for each the other that is most like it in state and logged action."""
        points = np.hstack([self.states[self.state], self.spread_out(self.logged) / 3])
        some = np.arange(0, len(points), -(-len(points) // _MOST_TWINS))
        nearest = NearestNeighbors(n_neighbors=2).fit(points).kneighbors(points[some])[1]
        return some, np.where(nearest[:, 0] == some, nearest[:, 1], nearest[:, 0])


def columns_of(part: np.ndarray, count: int) -> np.ndarray:
    """A quantity as one column, or a choice one-hot. Very many names share columns."""
    part = part[:, None]
    return 1.0 * (part % _MOST_CHOICES == np.arange(count)[:_MOST_CHOICES]) if count else part


def sample_steps(
    recording: Recording,
    actions: np.ndarray,
    among: np.ndarray,
    most: int,
    random: np.random.Generator,
) -> Steps:
    """From the episodes that `among` marks."""
    most = min(most, _MOST_NUMBERS // specs.flat_size(recording.observation_spec))
    most = max(most, 10 * _STRETCH)
    rows = np.flatnonzero(recording.is_step & among[recording.episode])
    time = rows - recording.starts[recording.episode[rows]]
    stretch = np.cumsum(time % _STRETCH == 0)
    sizes = np.bincount(stretch)
    order = random.permutation(len(sizes))
    is_kept = np.isin(stretch, order[sizes[order].cumsum() <= most])
    rows, time = rows[is_kept], time[is_kept]

    episodes, episode = np.unique(recording.episode[rows], return_inverse=True)
    has_next = recording.has_next[rows] & ~recording.terminated[rows]
    firsts, nexts = recording.starts[episodes], rows + has_next
    needed = np.unique(np.concatenate([rows, nexts, firsts]))
    states, place = distinct_rows(_observations(recording, needed, random))
    logged, chosen, choices = _spell(recording, rows, actions)
    return Steps(
        states=states,
        state=place[needed.searchsorted(rows)],
        next_state=np.where(has_next, place[needed.searchsorted(nexts)], -1),
        terminated=recording.terminated[rows],
        reward=recording.reward[rows],
        logged=logged,
        chosen=chosen,
        choices=choices,
        episode=episode,
        time=time,
        episodes=episodes,
        first_state=place[needed.searchsorted(firsts)],
    )


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those, and the place of each row among them."""
    found, place = np.unique(rows, axis=0, return_inverse=True)
    return found, place.ravel()


def _observations(
    recording: Recording, rows: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """With tails drawn in, and a total variance of 1. Wide ones are projected at random."""
    spec, encoder = recording.observation_spec, recording.table_encoder

    def flat(rows: np.ndarray) -> np.ndarray:
        seen = tf.nest.map_structure(lambda leaf: leaf[rows], recording.observation)
        return encoder.encode(seen) if encoder else specs.flatten(spec, seen, tf.float64).numpy()

    width = specs.flat_size(spec)
    at_once = max(_MOST_NUMBERS // 20 // width, 1)
    some = flat(random.permutation(rows)[:at_once])
    least, low, middle, high, most = np.percentile(some, [0, 5, 50, 95, 100], axis=0)
    scale = np.select([high > low, most > least], [high - low, most - least], 1)
    projection = random.normal(size=(width, _WIDEST))
    parts = []
    for start in range(0, len(rows), at_once):
        part = np.arcsinh((flat(rows[start : start + at_once]) - middle) / scale)
        # Unlike a dense product, a sparse one gives equal rows the same bits.
        parts.append(sparse.csr_array(part) @ projection if width > _WIDEST else part)
    states = np.concatenate(parts)
    return ((states - states.mean(0)) / (np.sqrt(states.var(0).sum()) or 1)).astype(np.float32)


def _spell(
    recording: Recording, rows: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    count = len(rows)
    both = np.concatenate([each[rows].reshape(count, -1) for each in (recording.action, actions)])
    both = both.astype(float)
    is_whole = recording.action.dtype.kind in "biu"
    if is_whole and len(distinct_rows(both[:count])[0]) <= _MOST_CHOICES:
        both = distinct_rows(both)[1][:, None].astype(float)
    choices = []
    for part in both.T:
        values = np.unique(part[:count])
        if len(values) == 1:
            part[:] = np.where(np.isclose(part, values, atol=0), 0, -1)
            choices.append(1)
        elif recording.table_arm_names or (is_whole and len(values) <= _MOST_CHOICES):
            part[:] = np.where(np.isin(part, values), values.searchsorted(part), -1)
            choices.append(len(values))
        else:
            part[:] = (part - part[:count].mean()) / part[:count].std()
            choices.append(0)
    return both[:count], both[count:], choices
