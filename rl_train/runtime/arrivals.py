"""Waits until every host's port is open.

TensorFlow's own wait holds the interpreter's lock and swallows SIGTERM, so it is entered only when
it will be short.
"""

import socket
import time

from rl_train.errors import TrainingError, UserError
from rl_train.runtime.cluster import Cluster

_PROBE_SECONDS, _PAUSE_SECONDS = 2.0, 0.1


def wait_for_others(members: Cluster, seconds: float) -> None:
    """This host's port is open meanwhile, and takes no data. TensorFlow opens it again next."""
    deadline = time.monotonic() + seconds
    missing = [index for index in range(len(members.tasks)) if index != members.index]
    with _listening(members):
        while missing := [index for index in missing if not _is_open(members.addresses[index])]:
            if time.monotonic() > deadline:
                raise TrainingError(
                    f"Waited {seconds:g} s in vain for {', '.join(map(members.name, missing))}. "
                    "Start the same command on each host, with its own task in TF_CONFIG."
                )
            time.sleep(_PAUSE_SECONDS)


def _listening(members: Cluster) -> socket.socket:
    """On every interface, as TensorFlow does: a host's name need not be an address of its own."""
    _, port = _split(members.addresses[members.index])
    has_both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_both else socket.AF_INET
    try:
        return socket.create_server(("", port), family=family, dualstack_ipv6=has_both)
    except OSError:
        raise UserError(
            f"TF_CONFIG makes this {members.name(members.index)}, but that port is in use or "
            "closed to this user."
        ) from None


def _is_open(address: str) -> bool:
    try:
        socket.create_connection(_split(address), _PROBE_SECONDS).close()
    except OSError:  # A host that has not started may have no name yet, either.
        return False
    return True


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
