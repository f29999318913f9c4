"""The bounded stream on which workers tell of scheduled runs, for whoever writes them to a database."""

from collections.abc import Sequence
from typing import Any

from beatqueue.broker.server import Server

# What may wait while the database is away.
MOST_WAITING = {"most": 200_000, "most_bytes": 32 * 1024 * 1024}
# What stays after the database has it, to be shown when the database is away.
MOST_KEPT = {"most": 5000, "most_bytes": 2 * 1024 * 1024}


class RunReports:
    """Entries are (id, report). A report may be read twice, and by several readers."""

    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._keys = [server.keys.own(f"{name}:{namespace}") for name in ("reports", "reports-ledger")]

    def add(self, reports: Sequence[bytes]) -> None:
        self._server.run("add_reports", self._keys, MOST_WAITING, *reports)

    def unsettled(self, count: int) -> list[tuple[str, bytes]]:
        return _entries(self._server.run("read_reports", self._keys, {"count": count}))

    def settle(self, through: str) -> None:
        self._server.run("settle_reports", self._keys, {"through": through, **MOST_KEPT})

    def latest(self, count: int) -> list[tuple[str, bytes]]:
        """Oldest first."""
        return _entries(self._server.call("XREVRANGE", self._keys[0], "+", "-", "COUNT", count))[::-1]


def _entries(reply: Any) -> list[tuple[str, bytes]]:
    return [(entry_id.decode(), fields[1]) for entry_id, fields in reply]
