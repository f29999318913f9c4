"""A Valkey at the app's broker address, if that is on this machine and nothing is there."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from beatqueue.broker.address import Address
from beatqueue.cli.errors import Failure
from beatqueue.queues.connection import open_server
from beatqueue.testing.valkey import Valkey

DEFAULT_DATABASES = 16


@contextmanager
def broker_for(app: Any) -> Iterator[str]:
    """Yields a sentence that says which server is in use."""
    address = open_server(app).address
    is_plain = address.socket_path is None and address.tls is None
    if not is_plain or address.host not in ("localhost", "127.0.0.1") or _is_listening(address):
        yield f"Using the broker at {address}."
        return
    with TemporaryDirectory(prefix="beatqueue-dev-") as directory:
        valkey = Valkey(Path(directory), *_options(address), port=address.port)
        try:
            valkey.start()
        except FileNotFoundError as error:
            raise Failure(f"No broker is at {address}, and {error}") from None
        try:
            yield f"Started Valkey at {address}. What it holds goes when you stop."
        finally:
            valkey.kill()


def _is_listening(address: Address) -> bool:
    try:
        socket.create_connection((address.host, address.port), timeout=2).close()
    except OSError:
        return False
    return True


def _options(address: Address) -> list[str]:
    options = ["--databases", str(max(DEFAULT_DATABASES, address.db + 1))]
    if address.password:
        options += [
            "--user",
            address.username or "default",
            "on",
            f">{address.password}",
            "~*",
            "&*",
            "+@all",
        ]
    return options
