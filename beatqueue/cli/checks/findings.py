"""What a check is given, and what it gives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from beatqueue.broker.durability import Facts
from beatqueue.broker.server import Server

# Only a risk makes the command fail.
type Level = Literal["ok", "note", "warning", "risk"]
type Check = Callable[[Patient], Iterable[Finding]]


@dataclass(frozen=True)
class Finding:
    level: Level
    topic: str
    text: str
    fix: str | None = None


@dataclass(frozen=True)
class Patient:
    app: Any
    # None if it cannot be reached.
    server: Server | None
    # None also if the server refuses INFO.
    facts: Facts | None

    def setting(self, name: str) -> str:
        """As this app spells it, which under Django's namespace is `CELERY_NAME`."""
        namespace = self.app.namespace
        return f"{namespace.rstrip('_')}_{name}".upper() if namespace else name
