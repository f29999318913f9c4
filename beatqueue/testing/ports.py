"""Ports for servers that start late, or stop and start again."""

import secrets
import socket
from contextlib import suppress

# Below the range that systems give to outgoing connections, which could take a port while it is free.
PORTS = range(12_000, 32_000)
_given: set[int] = set()


def lasting_port() -> int:
    while True:
        if (port := secrets.choice(PORTS)) not in _given:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                _given.add(port)
                return port
