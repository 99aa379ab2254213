"""Waits until every host's port is open.

TensorFlow's own wait holds the interpreter's lock and swallows SIGTERM, so it is entered only when
it will be short.
"""

import contextlib
import socket
import time

from rl_train.distributed import firewall
from rl_train.distributed.cluster import Cluster
from rl_train.errors import TrainingError, UserError

_PROBE_SECONDS, _PAUSE_SECONDS = 2.0, 0.1


def wait_for_others(members: Cluster, seconds: float) -> set[firewall.Address]:
    """Returns all hosts' addresses. This one's port is open to them meanwhile, and takes no data.
    TensorFlow opens it again next.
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
