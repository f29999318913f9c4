"""Every private name of Celery and billiard that the worker relies on."""

from collections.abc import Iterable
from typing import Any

from kombu.serialization import registry
from kombu.utils import json


def uses_own_json_decoder() -> bool:
    """An app may register another under the same name."""
    return registry._decoders.get("application/json") is json.loads


def pool_size(pool: Any) -> int:
    # In Celery 5.6 a green pool's `num_processes` is how many tasks it is running.
    return int(pool._pool.size if pool.is_green else pool.num_processes)


def was_revoked(request: Any) -> bool:
    return bool(request._already_revoked)


def was_cancelled(request: Any) -> bool:
    """Whether a cold shutdown has told the pool to kill it."""
    return bool(request._already_cancelled)


def take_back_unsent(job: Any, pool: Any) -> bool:
    """Remove a prefork job that no child has been given, and return whether it was one."""
    buffer = getattr(pool._pool, "outbound_buffer", ())
    if job not in buffer:
        return False
    buffer.remove(job)  # type: ignore[union-attr]
    job.discard()
    return True


def keep_waiting_for(jobs: Iterable[Any]) -> None:
    """Undo the part of a prefork flush that forgets jobs which a child has, but has yet to confirm."""
    for job in jobs:
        if not job.ready():
            job._cache[job._job] = job
