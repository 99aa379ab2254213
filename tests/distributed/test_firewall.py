import contextlib
import socket
import sys

import pytest
from two_hosts import free_addresses, is_admitted

from rl_train import UserError
from rl_train.distributed import firewall

pytestmark = pytest.mark.slow


@pytest.fixture
def port():
    return int(free_addresses(1)[0].rpartition(":")[2])


def server_at(port):
    """As gRPC opens one."""
    has_both = firewall._family() == socket.AF_INET6
    return socket.create_server(
        ("", port), family=firewall._family(), dualstack_ipv6=has_both, reuse_port=True
    )


def test_only_named_addresses_reach_a_server_from_the_moment_that_it_listens(port):
    def admitted():
        return [last for last in range(1, 6) if is_admitted(f"127.0.0.{last}", port)]

    named = firewall.addresses_of("127.0.0.3") | firewall.addresses_of("::ffff:127.0.0.5")
    with contextlib.ExitStack() as stack:
        with firewall.guarding(port, named):
            assert admitted() == []
            stack.enter_context(server_at(port))
            assert admitted() == [1, 3, 5]  # A connection to 127.0.0.3 comes from 127.0.0.1.
        assert admitted() == [1, 3, 5]


@pytest.mark.skipif(firewall._family() != socket.AF_INET6, reason="needs IPv6")
@pytest.mark.parametrize("name", ["::1", "::2", "1::1", "::1:0:1", "127.0.0.1"])
def test_an_ipv6_address_is_admitted_only_if_all_of_it_is_named(port, name):
    with contextlib.ExitStack() as stack:
        with firewall.guarding(port, firewall.addresses_of(name) | firewall.addresses_of("::3")):
            stack.enter_context(server_at(port))
            assert is_admitted("::1", port) == (name == "::1")
        assert is_admitted("::1", port) == (name == "::1")


def test_a_port_is_not_shared_with_another_run(port):
    with firewall.listening(port), pytest.raises(OSError, match="in use"):
        firewall.listening(port).__enter__()


def test_a_host_that_cannot_be_guarded_is_refused(port, monkeypatch):
    with pytest.raises(UserError, match="did not listen where"), firewall.guarding(port, ()):
        pass
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UserError, match="not Linux"), firewall.guarding(port, ()):
        pytest.fail("the server was started")
