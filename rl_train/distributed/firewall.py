"""Lets only the hosts of a run reach this one's port, by Linux's socket filters.

TensorFlow's server runs any op for whoever connects, listens on every interface, and has no setting
for either. It is listening before Python could filter its socket. So it is made to share the port
with a decoy that is there first: the kernel steers strangers to that, and it drops their packets.
"""

import contextlib
import ctypes
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from unittest import mock

import psutil

from rl_train.errors import UserError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_ATTACH_FILTER, _ATTACH_STEERING = 26, 51  # SO_ATTACH_FILTER and SO_ATTACH_REUSEPORT_CBPF
_LOAD_WORD, _LOAD_BYTE, _SHIFT_RIGHT, _JUMP, _JUMP_IF_EQUAL = 0x20, 0x30, 0x74, 0x05, 0x15
_RETURN = 0x06
_IP_HEADER = 2**32 - 0x100000  # SKF_NET_OFF
_SOURCE_AT = {4: 12, 6: 8}
_WHOLE_PACKET, _SECOND_SOCKET = 2**32 - 1, 1


def addresses_of(host: str) -> set[Address]:
    """Those that the host's packets come from. Raises OSError for an unknown name."""
    found: set[Address] = set()
    for *_, place in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM):
        address = ipaddress.ip_address(str(place[0]).partition("%")[0])
        found.add(address := getattr(address, "ipv4_mapped", None) or address)
        if address.is_loopback or address.is_unspecified:  # Such as Debian's 127.0.1.1.
            found.add(ipaddress.ip_address("127.0.0.1" if address.version == 4 else "::1"))
    return found


@contextlib.contextmanager
def listening(port: int) -> Iterator[socket.socket]:
    """A socket like TensorFlow's, which admits nobody yet. Raises OSError if the port is taken."""
    with socket.socket(_family()) as listener:
        admit(listener, ())
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if listener.family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind(("", port))
        # Only now, or it could share the port with another run.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        listener.listen()
        yield listener


def admit(listener: socket.socket, sources: Collection[Address]) -> None:
    _attach(listener, _ATTACH_FILTER, _program(sources, _WHOLE_PACKET))


@contextlib.contextmanager
def guarding(port: int, sources: Collection[Address]) -> Iterator[None]:
    """Only `sources` ever reach the server that TensorFlow starts in the block."""
    with listening(port) as decoy, mock.patch.dict(os.environ, TF_GRPC_REUSE_PORT="true"):
        _attach(decoy, _ATTACH_STEERING, _program(sources, _SECOND_SOCKET))
        families = set()
        try:
            yield
        finally:  # A server outlives a failure to join.
            for found in psutil.Process().net_connections("tcp"):
                is_servers = found.status == psutil.CONN_LISTEN and found.fd != decoy.fileno()
                if is_servers and found.laddr[1] == port:
                    families.add(found.family)
                    with socket.fromfd(found.fd, found.family, found.type) as server:
                        admit(server, sources)
        if families != {decoy.family}:
            raise _refusal("TensorFlow did not listen where it was expected to")


def _family() -> socket.AddressFamily:
    """As gRPC chooses: both versions of IP on one socket, if ::1 exists."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as trial:
        trial.bind(("::1", 0))
        return socket.AF_INET6
    return socket.AF_INET


def _program(sources: Collection[Address], result: int) -> bytes:
    """Classic BPF that gives `result` for a packet from one of `sources`, and otherwise 0.

    An instruction is (operation, how many to skip if true, how many if false, operand).
    """
    four, six = (_matching(sources, version, result) for version in (4, 6))
    version = [(_LOAD_BYTE, 0, 0, _IP_HEADER), (_SHIFT_RIGHT, 0, 0, 4)]
    code = [*version, (_JUMP_IF_EQUAL, 1, 0, 4), (_JUMP, 0, 0, len(four)), *four, *six]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code)


def _matching(sources: Collection[Address], version: int, result: int) -> list[tuple[int, ...]]:
    code: list[tuple[int, ...]] = []
    for address in (each for each in sources if each.version == version):
        words = struct.unpack(f"!{address.max_prefixlen // 32}I", address.packed)
        for place, word in enumerate(words):
            code.append((_LOAD_WORD, 0, 0, _IP_HEADER + _SOURCE_AT[version] + 4 * place))
            code.append((_JUMP_IF_EQUAL, 0, 2 * (len(words) - place) - 1, word))
        code.append((_RETURN, 0, 0, result))
    return [*code, (_RETURN, 0, 0, 0)]


def _attach(listener: socket.socket, option: int, program: bytes) -> None:
    if sys.platform != "linux":
        raise _refusal("this system is not Linux")
    code = ctypes.create_string_buffer(program)
    try:
        listener.setsockopt(
            socket.SOL_SOCKET, option, struct.pack("HP", len(program) // 8, ctypes.addressof(code))
        )
    except OSError as error:
        raise _refusal(f"the kernel refuses a socket filter ({error.strerror})") from None


def _refusal(cause: str) -> UserError:
    return UserError(
        f"Strangers cannot be kept from this host's port, where they could run code: {cause}. "
        "Train on one host, or on Linux machines that allow socket filters."
    )
