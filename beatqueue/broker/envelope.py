"""What the broker reads from a message, and the stamp that it adds to one.

A message is kombu's JSON envelope. Scripts never parse it: they splice the stamp in as
its first key, which stock workers ignore.
"""

import os
import time
import uuid
from datetime import UTC, datetime
from typing import Any

import msgspec

STAMP_KEY = "beatqueue"


class Stamp(msgspec.Struct, omit_defaults=True, frozen=True):
    """What has happened to a message so far. Scripts rely on `due` coming first."""

    due: bool = False  # It waited out its delay on the server.
    early: bool = False  # It is to run without regard to its ETA.
    revoked: bool = False
    turn: int = 0  # Its place in the line, once it has had to wait for a limit.
    redelivered: bool = False
    interrupted: int = 0  # Runs that a crash cut short.
    alone: bool = False  # It must run by itself, so that one more crash can only be its doing.
    unknown_since: float = 0  # When a worker first found its task unregistered.
    retried: int = 0  # Times that a worker could not handle it, through no fault of the message.
    dead: str = ""  # On a notice: the reason.

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


NO_STAMP = Stamp()


class Summary(msgspec.Struct, frozen=True):
    """The parts of a message that can be read without decoding its body."""

    task_id: str | None = None
    task: str | None = None
    args: str | None = None
    kwargs: str | None = None
    priority: int = 0
    eta: datetime | None = None
    sent_at: datetime | None = None
    stamp: Stamp = NO_STAMP


def summarize(message: bytes) -> Summary:
    """Never raises: whatever cannot be read is left out."""
    try:
        envelope = mapping(msgspec.json.decode(message))
    except ValueError, RecursionError:
        return Summary()
    headers, properties = mapping(envelope.get("headers")), mapping(envelope.get("properties"))
    return Summary(
        task_id=_text(headers.get("id")) or _text(properties.get("correlation_id")),
        task=_text(headers.get("task")),
        args=_text(headers.get("argsrepr")),
        kwargs=_text(headers.get("kwargsrepr")),
        priority=priority_of(properties),
        eta=eta_of(headers),
        sent_at=sent_at_of(properties),
        stamp=stamp_of(envelope),
    )


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def stamp_of(envelope: dict[str, Any]) -> Stamp:
    if STAMP_KEY not in envelope:
        return NO_STAMP
    try:
        return msgspec.convert(envelope[STAMP_KEY], Stamp)
    except msgspec.ValidationError:
        return NO_STAMP


def priority_of(properties: dict[str, Any]) -> int:
    try:
        return max(0, min(int(properties["priority"]), 9))
    except KeyError, TypeError, ValueError, OverflowError:
        return 0


def eta_of(headers: dict[str, Any]) -> datetime | None:
    """An ETA with no offset is left out: only a worker knows what it means."""
    try:
        eta = datetime.fromisoformat(headers["eta"])
    except KeyError, TypeError, ValueError:
        return None
    return eta if eta.tzinfo else None


def new_delivery_tag() -> str:
    """A UUID like stock's, but of version 7, so it also tells when the message was sent."""
    # Three times as quick as `uuid.uuid7`.
    when, noise = f"{time.time_ns() // 1_000_000:012x}", os.urandom(9).hex()
    return f"{when[:8]}-{when[8:]}-7{noise[:3]}-8{noise[3:6]}-{noise[6:]}"


def sent_at_of(properties: dict[str, Any]) -> datetime | None:
    try:
        tag = uuid.UUID(str(properties.get("delivery_tag")))
        return datetime.fromtimestamp(tag.time / 1000, UTC) if tag.version == 7 else None
    except ValueError:
        return None


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
