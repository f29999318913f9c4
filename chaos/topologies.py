"""The servers under a run, and the ways to disturb them."""

import signal
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any, Protocol

from beatqueue.testing.valkey import Valkey


class Topology(Protocol):
    @property
    def settings(self) -> dict[str, Any]:
        """Celery's settings for reaching it."""

    def start(self) -> None: ...
    def close(self) -> None: ...
    def drop_connections(self, chance: Random) -> None: ...
    def stop_server(self, chance: Random, how: signal.Signals) -> Callable[[], None]:
        """Signal a server, and return the function that brings it back."""


class Single:
    """Each write is on disk before its reply, so that any loss is beatqueue's."""

    def __init__(self, directory: Path) -> None:
        self._server = Valkey(directory / "valkey", "--appendfsync", "always")

    @property
    def settings(self) -> dict[str, Any]:
        return {"broker_url": self._server.url}

    def start(self) -> None:
        self._server.start()

    def close(self) -> None:
        self._server.kill()

    def drop_connections(self, chance: Random) -> None:
        self._server.client.connection_pool.disconnect()
        for kind in ("normal", "pubsub"):
            self._server.client.client_kill_filter(_type=kind)

    def stop_server(self, chance: Random, how: signal.Signals) -> Callable[[], None]:
        process = self._server.process
        process.signal(how)
        if how == signal.SIGSTOP:
            return lambda: process.signal(signal.SIGCONT)
        process.wait()
        # With it goes any child that was rewriting the AOF.
        self._server.kill()
        return self._server.start


TOPOLOGIES: dict[str, Callable[[Path], Topology]] = {"single": Single}
