"""Recorded episodes as arrays, whatever they were read from."""

import functools
import hashlib
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from rl_train.interfaces import Env, Transition
from rl_train.runtime import memory
from rl_train.specs import Nest
from rl_train.tables.cells import distinct, name_key
from rl_train.tables.encoder import Encoder

_FEWEST_TO_SPARE = 5  # episodes
_OTHER_BYTES = 32  # for a row's action, reward and flags


@dataclass(eq=False, kw_only=True)
class Recording(Env):
    """An environment that is known only by its past, and so cannot be stepped.

    The arrays have a row for each observation. An episode's rows lie together, in time order.
    """

    observation_spec: Nest
    """Of what an agent sees. For a table that is its encoder's output, in float64."""
    action_spec: tf.TensorSpec
    """Its bounds are the least and the greatest actions that were recorded."""
    observation: Nest
    """As recorded. For a table, the raw values of each of the encoder's columns, in their order."""
    action: np.ndarray
    """As an environment would take it. A name is its place in `table_arm_names`."""
    reward: np.ndarray
    """float64"""
    episode: np.ndarray
    """Its number, from 0."""
    has_next: np.ndarray
    """Whether the row after it holds the next observation. Not so at an end or a gap in time."""
    terminated: np.ndarray
    """Whether this step was the episode's true end."""
    is_step: np.ndarray
    """False for a row that holds only an episode's last observation. Its reward is 0."""
    name: str | None = None
    table_encoder: Encoder | None = None
    table_arm_names: list[str] | None = None
    held_out_share: float = 0.0

    def __post_init__(self) -> None:
        digest = hashlib.sha256(self.digests.tobytes() + self.has_next.tobytes())
        for column in (self.action, self.reward + 0, self.terminated):
            digest.update(column.tobytes())
        names = self.table_encoder.feature_names if self.table_encoder else []
        digest.update("\0".join(map(name_key, names)).encode())
        self.fingerprint = digest.hexdigest()

    @functools.cached_property
    def seen(self) -> Nest:
        """The observations, in `observation_spec`."""
        encoder = self.table_encoder
        return encoder.encode(self.observation) if encoder else self.observation

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first row, and then the number of rows."""
        return np.searchsorted(self.episode, np.arange(self.episode[-1] + 2))

    @property
    def returns(self) -> np.ndarray:
        return np.bincount(self.episode, self.reward)

    @functools.cached_property
    def digests(self) -> np.ndarray:
        """A uint64 for each episode, which it keeps in a longer log, in another order, or with
        other rewards. Equal episodes are numbered, so that some of them can be held out.
        """
        if self.table_arm_names:
            action = np.array(self.table_arm_names, object)[self.action]
        else:  # Without the last bits, which clipping to this log's bounds may have changed.
            action = ((self.action.astype(np.float32) + 0).view(np.uint32) + 2**7) >> 8
        rows = np.hstack(list(map(_row_bytes, [*tf.nest.flatten(self.observation), action])))
        data, edges = rows.reshape(-1).data, (self.starts * rows.shape[1]).tolist()
        found = [_digest(data[start:stop]) for start, stop in itertools.pairwise(edges)]
        copies: defaultdict[bytes, itertools.count] = defaultdict(itertools.count)
        found = [_digest(each + next(copies[each]).to_bytes(8)) for each in found]
        return np.frombuffer(b"".join(found), "<u8")

    @functools.cached_property
    def is_held_out(self) -> np.ndarray:
        """For each episode, whether training leaves it for judging the result."""
        digests = self.digests
        count = math.floor(self.held_out_share * len(digests)) * (len(digests) >= _FEWEST_TO_SPARE)
        return digests < np.sort(digests)[count]

    def transitions(self, observation: Nest, action: np.ndarray) -> Transition:
        """Those to learn from, in order, with these spellings of the rows.

        One is `truncated` if the next is not the step after it.
        """
        counts = (self.has_next | self.terminated) & ~self.is_held_out[self.episode]
        rows = np.flatnonzero(counts)
        goes_on = self.has_next & np.append(counts[1:], False)
        return Transition(
            tf.nest.map_structure(lambda leaf: leaf[rows], observation),
            action[rows],
            self.reward[rows],
            tf.nest.map_structure(lambda leaf: leaf[rows + self.has_next[rows]], observation),
            self.terminated[rows],
            (~goes_on & ~self.terminated)[rows],
        )


def require_memory(num_rows: int, row_bytes: int) -> None:
    """A run holds the rows as recorded, as encoded and in its replay."""
    size = 3 * num_rows * (row_bytes + _OTHER_BYTES)
    advice = "Use fewer episodes, or fewer columns in `observation`."
    memory.require(size, f"A data set of about {num_rows:,} rows", advice)


def _row_bytes(leaf: np.ndarray) -> np.ndarray:
    if leaf.dtype.kind in "OU":
        texts, places = distinct(leaf.tolist())
        leaf = np.frombuffer(b"".join(_digest(str(t).encode()) for t in texts), "<u8")[places]
    elif leaf.dtype.kind == "f":
        leaf = leaf + 0  # Some formats keep the sign of a zero.
    return np.ascontiguousarray(leaf).reshape(len(leaf), -1).view(np.uint8)


def _digest(data: bytes | memoryview) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()
