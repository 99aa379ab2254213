"""Where updates run, and in what precision.

An agent learns in `update`, `prepare` and `observe`. On several hosts, the first is given every
host's gradients, and the others every host's rows, so no agent has to know of hosts.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rl_train.components import wrappers
from rl_train.components.networks.base import product_dtype
from rl_train.components.penalties import CapsPenalties
from rl_train.components.wrappers import Wrapper
from rl_train.configuration.checks import BatchSize, Count
from rl_train.configuration.registry import configurable
from rl_train.distributed import multi_worker
from rl_train.distributed.hosts import Hosts
from rl_train.errors import UserError
from rl_train.interfaces import Agent, Batch, NeuralAgent, Transition, Update
from rl_train.keys import Keys
from rl_train.runtime.caller import holding
from rl_train.runtime.xla import compiled
from rl_train.specs import Nest


@configurable
class Devices:
    """`replicas` GPUs share each batch; on a machine with none they are logical CPU devices.
    `replay_on_host` keeps the replay out of the GPU's memory. With `mixed_precision`, the products
    of an update are in bfloat16, and weights, losses and acting stay in float32. `hosts` processes,
    which TF_CONFIG names, each collect their own steps and average their gradients.
    """

    replicas: BatchSize = 1
    replay_on_host: bool = False
    mixed_precision: bool = False
    hosts: Count = 1

    def __post_init__(self) -> None:
        if self.hosts > 1 and self.replicas > 1:
            raise UserError(
                "Devices.hosts and Devices.replicas cannot both be more than 1. Start a process "
                "for each GPU, and count each as a host."
            )

    @property
    def spans_devices(self) -> bool:
        return self.replicas > 1 or self.replay_on_host

    def loop_device(self) -> contextlib.AbstractContextManager[Any]:
        """Where the replay and the metrics live."""
        return tf.device("CPU:0") if self.spans_devices else contextlib.nullcontext()

    def reserve(self) -> list[str]:
        """The replicas' devices. The first call must come before TensorFlow's first op."""
        kind = "GPU" if tf.config.list_physical_devices("GPU") else "CPU"
        if kind == "CPU" and self.replicas > 1:
            parts = [tf.config.LogicalDeviceConfiguration()] * min(self.replicas, 64)
            with contextlib.suppress(RuntimeError):  # TensorFlow has started: it has what it has.
                cpu = tf.config.list_physical_devices("CPU")[0]
                tf.config.set_logical_device_configuration(cpu, parts)
        found = [device.name for device in tf.config.list_logical_devices(kind)]
        if len(found) < self.replicas:
            raise UserError(
                f"Devices.replicas is {self.replicas}, and this process has {len(found)} {kind} "
                "devices. TensorFlow fixes them at its first op."
            )
        return found[: self.replicas]

    def place(self, make: Callable[[], Agent]) -> Agent:
        if self.replicas > 1:
            return _DataParallel(make, self)
        if self.hosts > 1:
            return _HostParallel(make(), self)
        return _Placed(make(), self) if self.mixed_precision or self.replay_on_host else make()


# These are not methods, because every method of `Devices` is public.


def is_one_program(settings: Devices) -> bool:
    """Whether XLA can hold a whole step."""
    return not settings.spans_devices and settings.hosts == 1


def as_program(settings: Devices, body: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled whole if XLA can hold it."""
    return compiled(body) if is_one_program(settings) else tf.function(body, autograph=False)


def run_part(settings: Devices, body: Callable[[], Any]) -> Any:
    """Runs a part of a step, compiled by itself where exchanges between hosts split it."""
    return compiled(body)() if settings.hosts > 1 and not settings.spans_devices else body()


def among_hosts(settings: Devices, agent: Agent) -> Agent:
    """For the agent from `place`, inside all its other wrappers."""
    return JoinedRows(agent, multi_worker.current(settings.hosts)) if settings.hosts > 1 else agent


class _Placed(Wrapper):
    def __init__(self, inner: Agent, settings: Devices) -> None:
        if not isinstance(inner, NeuralAgent):
            raise UserError(f"Devices.* are for neural agents, not {type(inner).__name__}.")
        super().__init__(inner)
        self._agent, self._settings = inner, settings

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        def whole() -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
            gradients, *report = self._gradients(batch, keys, tf.range(batch.reward.shape[0]))
            self._agent.apply(gradients, step)
            return tuple(report)

        if not self._settings.spans_devices:
            return Update(*whole())
        with tf.device(self._settings.reserve()[0]):
            return Update(*compiled(whole)())

    def _gradients(self, batch: Batch, keys: Keys, rows: tf.Tensor) -> Nest:
        with holding(product_dtype, tf.bfloat16 if self._settings.mixed_precision else tf.float32):
            gradients, update = self._agent.gradients(batch, keys.fold(rows))
        return gradients, update.errors, update.statistics


class _HostParallel(_Placed):
    """Each host finds the gradients of a batch of its own, and all apply their mean."""

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        hosts = multi_worker.current(self._settings.hosts)
        size, packed = batch.reward.shape[0], Packed()

        def find() -> Nest:
            rows = tf.range(size) + size * hosts.index
            gradients, errors, statistics = self._gradients(batch, keys, rows)
            return packed.pack([gradients, statistics]), errors

        def apply(sums: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            gradients, statistics = packed.unpack({k: v / hosts.count for k, v in sums.items()})
            self._agent.apply(gradients, step)
            return statistics

        with tf.device(self._settings.reserve()[0]):
            own, errors = compiled(find)()
        sums = tf.nest.map_structure(hosts.sum, own)
        with tf.device(self._settings.reserve()[0]):
            return Update(errors, compiled(apply)(sums))


class _DataParallel(_Placed):
    """Each replica finds the gradients of its share of the batch, and all apply their mean."""

    def __init__(self, make: Callable[[], Agent], settings: Devices) -> None:
        self._strategy = tf.distribute.MirroredStrategy(
            settings.reserve(), tf.distribute.ReductionToOneDevice()
        )
        with self._strategy.scope():
            super().__init__(make(), settings)
        if (size := getattr(self.sampler, "batch_size", 0)) % settings.replicas:
            raise UserError(f"The batch size, {size}, must be a multiple of Devices.replicas.")

    def update(self, batch: Batch, keys: Keys, step: tf.Tensor) -> Update:
        strategy, size = self._strategy, batch.reward.shape[0] // self._settings.replicas
        columns = {name: value for name, value in vars(batch).items() if value is not None}

        def share(context: tf.distribute.experimental.ValueContext) -> Nest:
            rows = tf.range(size) + size * context.replica_id_in_sync_group
            return tf.nest.map_structure(lambda column: tf.gather(column, rows), columns), rows

        def find(own: dict[str, Nest], rows: tf.Tensor) -> Nest:
            # Only this half is compiled: XLA cannot hold the exchange between devices.
            return compiled(lambda: self._gradients(Batch(**own), keys, rows))()

        def mean(values: Nest) -> Nest:
            return tf.nest.map_structure(
                lambda each: None if each is None else strategy.reduce("MEAN", each, None), values
            )

        shares = strategy.experimental_distribute_values_from_function(share)
        gradients, errors, statistics = strategy.run(find, shares)
        strategy.run(self._agent.apply, (mean(gradients), step))
        return Update(tf.concat(strategy.experimental_local_results(errors), 0), mean(statistics))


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
