"""Where the page listens, and whom it answers."""

import socket

import pytest
from starlette.datastructures import Headers

from efdpc_lab.drift.serving import address_of, listen
from efdpc_lab.drift.web import reason_to_refuse
from support.commands import efdpc_here


def test_a_port_in_use_is_named_before_anything_starts():
    with listen("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        assert address_of(taken) == f"http://127.0.0.1:{port}/"
        said = efdpc_here("drift", "--port", port, expect=2)
    assert said.startswith(f"error: Port {port} is in use.") and "--port 0" in said


def test_a_host_that_is_no_address_is_named():
    assert '"a..b" is not an address' in efdpc_here("drift", "--host", "a..b", expect=2)


@pytest.mark.parametrize(
    ("headers", "on_loopback", "on_a_network"),
    [
        ({"host": "127.0.0.1:8421", "origin": "http://127.0.0.1:8421"}, True, True),
        ({"host": "LOCALHOST:9000"}, True, True),
        ({"host": "[::1]:8421"}, True, True),
        ({"host": "given.test:8421"}, True, True),
        ({"host": "192.0.2.7:8421"}, False, True),
        ({"host": "this-machine:8421"}, False, True),
        ({"host": "other.test", "origin": "http://other.test"}, False, False),
        ({"host": "127.0.0.1.other.test"}, False, False),
        ({"host": "[::1"}, False, False),
        ({}, False, False),
        ({"host": "localhost:8421", "origin": "http://localhost:3000"}, False, False),
        ({"host": "localhost:8421", "origin": "null"}, False, False),
    ],
)
def test_only_our_own_names_and_pages_are_answered(monkeypatch, headers, on_loopback, on_a_network):
    monkeypatch.setattr(socket, "gethostname", lambda: "This-Machine")
    answered = [
        not reason_to_refuse(Headers(headers), "given.test", loopback=on) for on in (True, False)
    ]
    assert answered == [on_loopback, on_a_network]
