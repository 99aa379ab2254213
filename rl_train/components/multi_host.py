"""Keeps an agent the same on several hosts, each of which collects steps of its own.

An agent learns in `update`, `prepare` and `observe`. The first is given every host's gradients, and
the others every host's rows, so no agent has to know of hosts.
"""

import tensorflow as tf

from rl_train.components import wrappers
from rl_train.components.penalties import CapsPenalties
from rl_train.distributed.hosts import Hosts
from rl_train.interfaces import Agent, Batch, Transition
from rl_train.runtime.xla import compiled
from rl_train.specs import Nest


class Packed:
    """A nest of tensors as one row for each dtype, since every exchange takes a round trip."""

    def __init__(self) -> None:
        self._nest: Nest = ()

    def pack(self, nest: Nest) -> dict[str, tf.Tensor]:
        self._nest = tf.nest.map_structure(_as_floats, nest)
        return {
            dtype: tf.concat([tf.reshape(leaf, [-1]) for leaf in leaves], 0)
            for dtype, leaves in self._by_dtype().items()
        }

    def unpack(self, rows: dict[str, tf.Tensor]) -> Nest:
        pieces = {
            dtype: iter(tf.split(rows[dtype], [leaf.shape.num_elements() for leaf in leaves]))
            for dtype, leaves in self._by_dtype().items()
        }

        def take(leaf: tf.Tensor | None) -> tf.Tensor | None:
            return None if leaf is None else tf.reshape(next(pieces[leaf.dtype.name]), leaf.shape)

        return tf.nest.map_structure(take, self._nest)

    def _by_dtype(self) -> dict[str, list[tf.Tensor]]:
        found: dict[str, list[tf.Tensor]] = {}
        for leaf in tf.nest.flatten(self._nest):
            if leaf is not None:
                found.setdefault(leaf.dtype.name, []).append(leaf)
        return found


def _as_floats(leaf: tf.Tensor | None) -> tf.Tensor | None:
    if leaf is None:
        return None
    leaf = tf.convert_to_tensor(leaf)
    return leaf if leaf.dtype.is_floating else tf.cast(leaf, tf.float32)


class JoinedRows(wrappers.Wrapper):
    """Goes around all other wrappers, so that they too see every host's rows."""

    def __init__(self, inner: Agent, hosts: Hosts) -> None:
        super().__init__(inner)
        self._hosts = hosts

    def prepare(self, rollout: Batch, step: tf.Tensor) -> Nest:
        size = rollout.reward.shape[0]
        first = size * self._hosts.index
        given = {name: part for name, part in vars(rollout).items() if part is not None}
        joined = self._hosts.join(given)
        extras = compiled(lambda: self.inner.prepare(Batch(**joined), step))()
        return tf.nest.map_structure(lambda rows: rows[first : first + size], extras)

    def observe(self, transition: Transition, step: tf.Tensor) -> None:
        if _observes(self.inner):  # It costs an exchange at every step.
            joined = self._hosts.join(transition)
            compiled(lambda: self.inner.observe(joined, step))()


def _observes(agent: Agent) -> bool:
    if isinstance(agent, wrappers.Wrapper):
        return isinstance(agent, wrappers.Normalized) or _observes(agent.inner)
    is_idle = isinstance(agent, CapsPenalties) and not agent.penalties.variables
    default = CapsPenalties.observe if is_idle else Agent.observe
    return getattr(agent.observe, "__func__", None) is not default
