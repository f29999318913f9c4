"""Task ids: random UUIDs like Celery's, made in a third of the time."""

import os
from hashlib import blake2s

_VARIANT = {digit: "89ab"[int(digit, 16) % 4] for digit in "0123456789abcdef"}


def new_id() -> str:
    return _as_uuid(os.urandom(16).hex())


class IdSeries:
    """Any number of ids that need not be stored, and of which none gives away the next."""

    def __init__(self) -> None:
        self._seeded = blake2s(os.urandom(32), digest_size=16)

    def __getitem__(self, index: int) -> str:
        digest = self._seeded.copy()
        digest.update(index.to_bytes(8))
        return _as_uuid(digest.hexdigest())


def _as_uuid(digits: str) -> str:
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{_VARIANT[digits[16]]}{digits[17:20]}-{digits[20:]}"
