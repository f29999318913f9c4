"""Names that every replica, and every release, derives alike."""

import re
from hashlib import blake2b
from typing import NamedTuple, Self

TASK_ID = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-8([0-9a-f]{3})-b([0-9a-f]{3})-([0-9a-f]{12})")
SLOT_HEADER = "beatqueue_scheduled_at"
# Holds the namespace, on the messages of runs whose end a scheduler waits to hear of.
REPORT_HEADER = "beatqueue_report_to"
_SLOT_BITS = 56


def digest(content: bytes) -> int:
    """A hash that fits a signed 64-bit column."""
    return int.from_bytes(blake2b(content, digest_size=8).digest()) >> 1


def schedule_key(namespace: str, schedule_id: str) -> int:
    """Ids can be of any length, as Celery names an unnamed entry after its arguments. Keys are small."""
    return digest(f"{namespace}\0{schedule_id}".encode())


class RunId(NamedTuple):
    """A run, as its task id spells it: a version 8 UUID of the schedule's key, the slot and a flag.

    So a worker knows the run of a task from its id alone, which is all that some of Celery's signals give.
    """

    key: int
    slot: int
    manual: bool = False

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not (found := TASK_ID.fullmatch(text)):
            return None
        bits = int("".join(found.groups()), 16)
        return cls(bits >> _SLOT_BITS + 1, bits >> 1 & (1 << _SLOT_BITS) - 1, bool(bits & 1))


def task_id(key: int, slot: int, manual: bool = False) -> str:
    bits = f"{(key << _SLOT_BITS | slot) << 1 | manual:030x}"
    return f"{bits[:8]}-{bits[8:12]}-8{bits[12:15]}-b{bits[15:18]}-{bits[18:]}"


def name_at_broker(namespace: str, key: int) -> str:
    return f"{namespace}/{key:x}"


def lock_name(namespace: str, key: int) -> str:
    return f"schedule:{name_at_broker(namespace, key)}"


def storable(text: str) -> str:
    """Escape what no database takes as text: NUL and lone surrogates."""
    text = text.replace("\0", r"\0")
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
