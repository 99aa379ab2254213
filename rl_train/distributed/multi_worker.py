"""Several hosts, through `tf.distribute.MultiWorkerMirroredStrategy`.

The strategy only carries tensors. Variables stay ordinary ones, so that all but the exchange can be
compiled: XLA has no collectives on a CPU. An exchange has no time-out, since a host may wait
for the chief's evaluation. The heartbeats of TensorFlow's coordination service end it instead.
"""

import contextlib
import json
import os
import re
import signal
import socket
import time
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.xla.tsl.protobuf import coordination_config_pb2
from tensorflow.python.eager import context

from rl_train.configuration.operative_config import OperativeConfig
from rl_train.distributed import cluster, firewall
from rl_train.distributed.hosts import ALONE, Hosts
from rl_train.errors import Interrupted, TrainingError, UserError, message_of, warn
from rl_train.runtime import signals
from rl_train.runtime.host_call import HostCall

JOIN_SECONDS = 300
"""How long a host waits for the others to start."""
SILENCE_SECONDS = 20
"""A host that has sent no heartbeat for this long is lost."""

_BLOCK_WORDS = 512
_KINDS = (UserError, Interrupted, TrainingError)
_REPORT = re.compile(r"rl_train:(\d+):(\d):([0-9a-f]*):")
_LONGEST_REPORT = 1_000  # It travels in a gRPC header.
_GO_ON = "The same commands go on from the newest checkpoint that all hosts have."

_joined: "MultiWorker | None" = None  # TensorFlow lets a process join once.
_PROBE_SECONDS, _PAUSE_SECONDS = 2.0, 0.1
_ROUNDING = 1e-3
_MOST_SHOWN = 8


def current(count: int) -> Hosts:
    """The hosts of a run whose `Devices.hosts` is `count`."""
    if count == 1:
        return ALONE
    if _joined is None or _joined.count != count:
        raise UserError(
            f"Devices.hosts is {count}, which is for a single run that is started on each host. "
            "A study runs each seed on one."
        )
    return _joined


@contextlib.contextmanager
def joined(wanted: cluster.Cluster) -> Iterator[Hosts]:
    """If the block fails on one host, it fails on all, and they cannot be joined again."""
    global _joined
    _joined = hosts = _joined or MultiWorker(wanted)
    if hosts.cluster != wanted or hosts.has_failed:
        raise UserError("This process cannot join other hosts a second time. Start a new one.")
    try:
        yield hosts
    except BaseException as error:
        hosts.has_failed = True
        if isinstance(error, tf.errors.OpError) and "Collective" in error.message:
            raise _failure_elsewhere(error.message, wanted) from None
        _report(error, hosts.index)
        raise
    # The first host to exit may cut the last exchange short for another, so that one is spare.
    with contextlib.suppress(tf.errors.OpError):
        hosts.wait_for_all()


class MultiWorker(Hosts):
    def __init__(self, members: cluster.Cluster) -> None:
        self.cluster, self.index, self.count = members, members.index, len(members.tasks)
        self.has_failed = False
        self._strategy = _strategy(members)
        # Traced before anything else, so that hosts which built different things can say so.
        block = tf.TensorSpec([1, _BLOCK_WORDS], tf.int64)
        self._exchange = HostCall(self._gathered, [block], compile_it=False)

    def gather(self, value: Any) -> list[Any]:
        """In blocks of one size, since a collective that is used again must keep its shape."""
        rest, size = json.dumps(value).encode() + b"\n", 8 * _BLOCK_WORDS
        texts = [bytearray() for _ in range(self.count)]
        while not all(text.endswith(b"\n") for text in texts):
            block, rest = rest[:size].ljust(size, b"\n"), rest[size:]
            rows = self._exchange(np.frombuffer(block, np.int64)[None].copy())
            for text, row in zip(texts, rows, strict=True):
                text += row.tobytes()
        return [json.loads(text) for text in texts]

    def sum(self, tensor: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(self._strategy.reduce("SUM", tensor, axis=None), tensor.shape)

    def join(self, tensors: Any) -> Any:
        """As one row of bytes: each exchange takes a round trip, and few dtypes can be sent."""
        leaves = tf.nest.flatten(tensors)
        with tf.device("CPU:0"):
            pieces = [tf.reshape(_as_bytes(leaf), [-1]) for leaf in leaves]
            sizes = [piece.shape[0] for piece in pieces]
            padding = -sum(sizes) % 8
            row = tf.concat([*pieces, tf.zeros([padding], tf.uint8)], 0)
            words = self._gathered(tf.bitcast(tf.reshape(row, [1, -1, 8]), tf.int64))
            rows = tf.reshape(tf.bitcast(words, tf.uint8), [self.count, -1])
            columns = tf.split(rows, [*sizes, padding], axis=1)
            found = [_from_bytes(*pair, self.count) for pair in zip(columns, leaves, strict=False)]
        return tf.nest.pack_sequence_as(tensors, found)

    def _gathered(self, row: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(self._strategy.gather(row, axis=0), [self.count, row.shape[1]])


def _as_bytes(leaf: tf.Tensor) -> tf.Tensor:
    return tf.cast(leaf, tf.uint8) if leaf.dtype.is_bool else tf.bitcast(leaf, tf.uint8)


def _from_bytes(data: tf.Tensor, like: tf.Tensor, count: int) -> tf.Tensor:
    if like.dtype.is_bool:
        values = tf.cast(data, tf.bool)
    else:
        values = tf.bitcast(tf.reshape(data, [-1, like.dtype.size]), like.dtype)
    return tf.reshape(values, [count * like.shape[0], *like.shape[1:]])


def _strategy(members: cluster.Cluster) -> tf.distribute.Strategy:
    runtime = context.context()
    if runtime._context_handle is not None:
        raise UserError("Devices.hosts needs a process in which TensorFlow has not yet run an op.")
    sources = _wait_for_others(members, JOIN_SECONDS)
    # gRPC would go through `http_proxy`, whose address no host admits.
    options = os.environ.get("TF_GRPC_DEFAULT_OPTIONS"), "grpc.enable_http_proxy=0"
    os.environ["TF_GRPC_DEFAULT_OPTIONS"] = ",".join(filter(None, options))
    # The strategy has no settings for these, and keeps a service that is already configured.
    runtime.configure_coordination_service(
        "standalone",
        service_leader=f"/job:{members.tasks[0][0]}/task:0",
        cluster_register_timeout_in_ms=int(1000 * JOIN_SECONDS),
        heartbeat_timeout_in_ms=int(1000 * SILENCE_SECONDS),
        coordinated_jobs=[
            coordination_config_pb2.CoordinatedJob(name=job, num_tasks=len(addresses))
            for job, addresses in members.jobs.items()
        ],
    )
    runtime.coordination_service.cluster_register_with_barrier = True  # Or the chief waits forever.
    # With no accelerators named, a host is one replica, and tensors go through its memory.
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(members.jobs), "", *members.task, num_accelerators={}
    )
    try:
        _, port = members.endpoint(members.index)
        # It holds the interpreter's lock, and takes SIGTERM for itself, which the block undoes.
        ending_at_once = signals.handling(signal.SIG_DFL, signal.SIGINT, signal.SIGTERM)
        with firewall.guarding(port, sources), ending_at_once:
            return tf.distribute.MultiWorkerMirroredStrategy(resolver)
    except tf.errors.OpError as error:
        raise TrainingError(
            f"The hosts ({', '.join(members.addresses)}) could not be joined. Give all the same "
            f"cluster in TF_CONFIG. TensorFlow says: {error.message.splitlines()[0]:.200}"
        ) from None


def _wait_for_others(members: cluster.Cluster, seconds: float) -> set[firewall.Address]:
    """Returns all hosts' addresses once their ports are open. This one's is open to them meanwhile,
    and takes no data. TensorFlow opens it again next, but its own wait holds the interpreter's lock
    and swallows SIGTERM, so that must be short.
    """
    deadline = time.monotonic() + seconds
    missing = [index for index in range(len(members.tasks)) if index != members.index]
    known: dict[str, set[firewall.Address]] = {}
    with contextlib.ExitStack() as stack:
        try:
            listener = stack.enter_context(firewall.listening(members.endpoint(members.index)[1]))
        except OSError:
            raise UserError(
                f"TF_CONFIG makes this {members.name(members.index)}, but that port is in use or "
                "closed to this user."
            ) from None
        while True:
            for host, _ in map(members.endpoint, range(len(members.tasks))):
                with contextlib.suppress(OSError):  # One that has not started may have no name yet.
                    known[host] = firewall.addresses_of(host)
            firewall.admit(listener, sources := set().union(*known.values()))
            if not missing:
                return sources
            missing = [index for index in missing if not _is_open(members.endpoint(index))]
            if missing and time.monotonic() > deadline:
                raise TrainingError(
                    f"Waited {seconds:g} s in vain for {', '.join(map(members.name, missing))}. "
                    "Start the same command on each host, with its own task in TF_CONFIG. Name "
                    "each by the address that it sends from, since no other is admitted."
                )
            time.sleep(_PAUSE_SECONDS)


def _is_open(endpoint: tuple[str, int]) -> bool:
    try:
        socket.create_connection(endpoint, _PROBE_SECONDS).close()
    except OSError:
        return False
    return True


def _report(error: BaseException, index: int) -> None:
    """Ends the exchange that the others are in, or their next, with this error's words."""
    words = message_of(error)
    if not isinstance(error, _KINDS):
        words = f"{type(error).__name__}: {words}".removesuffix(": ")
    kind = 0 if isinstance(error, UserError) else 1 if isinstance(error, KeyboardInterrupt) else 2
    coded = words.encode(errors="replace")[:_LONGEST_REPORT].hex()
    with contextlib.suppress(tf.errors.OpError):  # Another host was first, or the chief is gone.
        context.context().report_error_to_cluster(
            tf.errors.ABORTED, f"rl_train:{index}:{kind}:{coded}:"
        )


def _failure_elsewhere(message: str, members: cluster.Cluster) -> BaseException:
    if report := _REPORT.search(message):
        words = bytes.fromhex(report[3]).decode(errors="ignore")
        return _KINDS[int(report[2])](f"On {members.name(int(report[1]))}: {words}")
    tasks = re.findall(r"/job:(\w+)(?:/replica:0)?/task:(\d+)", message)
    named = [(job, int(place)) for job, place in tasks]
    others = [task for task in named if task in members.tasks and task != members.task]
    # Heartbeats go to the chief, and their failure does not say so.
    lost = members.tasks.index(others[-1]) if others else 0
    who = "another host" if lost == members.index else members.name(lost)
    return TrainingError(f"The connection to {who} was lost. {_GO_ON}")


def check_settings(hosts: Hosts, config: OperativeConfig, facts: dict[str, Any]) -> None:
    """A host may have its files at other paths, and another number of processes."""
    own = facts | {
        name: value
        for name, value in config.values.items()
        if name not in config.paths and "workers" not in name.lower().split(".")
    }
    chief, *others = hosts.gather(own)
    for index, other in enumerate(others, start=1):
        differences = [
            f"{name}: {chief.get(name, 'not set')} on the chief, {other.get(name, 'not set')} there"
            for name in chief | other
            if chief.get(name) != other.get(name)
        ]
        if differences:
            shown = differences[:_MOST_SHOWN] + ["and more"] * (len(differences) > _MOST_SHOWN)
            raise UserError(
                f"Host {index} was started otherwise than the chief. Give all the same command.\n  "
                + "\n  ".join(shown)
            )


class SameWeights:
    """Equal gradients keep weights equal only on processors that round alike."""

    def __init__(self, hosts: Hosts, variables: dict[str, Any]) -> None:
        self._hosts, self._variables = hosts, variables
        self._has_warned = False

    def check(self, step: int) -> None:
        """Takes the chief's where rounding can explain a difference, and refuses any other."""
        if self._hosts.count == 1:
            return
        sums = {name: zlib.crc32(np.array(v).tobytes()) for name, v in self._variables.items()}
        steps, everyones = zip(*self._hosts.gather([step, sums]), strict=True)
        if len(set(steps)) > 1:
            raise UserError(
                f"The hosts' warm starts are from different steps: {', '.join(map(str, steps))}."
            )
        if differing := [name for name in sums if len({each[name] for each in everyones}) > 1]:
            self._take_chiefs(differing, step)

    def _take_chiefs(self, names: list[str], step: int) -> None:
        def joined() -> list[tf.Tensor]:
            return self._hosts.join([self._variables[name].value()[None] for name in names])

        found = tf.function(joined, autograph=False).get_concrete_function()()
        for name, each in zip(names, found, strict=True):
            values = each.numpy().astype(np.float64)
            if np.linalg.norm(values - values[0]) > _ROUNDING * np.linalg.norm(values[0]):
                raise TrainingError(
                    f"At step {step:,}, {name} differs between the hosts. A warm start needs the "
                    "same source on all, and an agent may learn only in `apply`, `prepare` and "
                    "`observe`."
                )
        for name, values in zip(names, found, strict=True):
            self._variables[name].assign(values[0])
        if not self._has_warned:
            self._has_warned = True
            warn(
                "The hosts' weights differ by rounding, as on different kinds of processor. All "
                "take the chief's at each checkpoint, and a restart may end with other bits."
            )
