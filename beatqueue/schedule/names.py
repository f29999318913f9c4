"""Names that every replica, and every release, derives alike."""

from hashlib import blake2b


def digest(content: bytes) -> int:
    """A hash that fits a signed 64-bit column."""
    return int.from_bytes(blake2b(content, digest_size=8).digest()) >> 1


def schedule_key(namespace: str, schedule_id: str) -> int:
    """Ids can be of any length, as Celery names an unnamed entry after its arguments. Keys are small."""
    return digest(f"{namespace}\0{schedule_id}".encode())


def task_id(key: int, slot: int) -> str:
    """A version 8 UUID, formatted here because the `uuid` module takes several times as long."""
    bits = blake2b(b"%d@%d" % (key, slot), digest_size=15).hexdigest()
    return f"{bits[:8]}-{bits[8:12]}-8{bits[12:15]}-8{bits[15:18]}-{bits[18:]}"


def name_at_broker(namespace: str, key: int) -> str:
    return f"{namespace}/{key:x}"


def storable(text: str) -> str:
    """Escape what no database takes as text: NUL and lone surrogates."""
    text = text.replace("\0", r"\0")
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
