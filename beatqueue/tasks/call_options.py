"""Misspelt options of a send, which Celery would pass on as message properties."""

import difflib
from collections.abc import Iterable
from functools import lru_cache

_OPTIONS = frozenset({
    "add_to_parent", "argsrepr", "chain", "chord", "compression", "confirm_timeout", "connection",
    "countdown", "declare", "delivery_mode", "eta", "exchange", "exchange_type", "expiration", "expires",
    "group_id", "group_index", "headers", "ignore_result", "kwargsrepr", "link", "link_error", "parent_id",
    "priority", "producer", "publisher", "queue", "reply_to", "result_cls", "retries", "retry",
    "retry_policy", "root_id", "route_name", "router", "routing_key", "serializer", "shadow",
    "soft_time_limit", "stamped_headers", "task_id", "task_type", "time_limit", "timeout",
})  # fmt: skip


def refuse_misspelt(names: Iterable[str]) -> None:
    """Other unknown names pass, as a base class or a router may have options of its own."""
    for name in names:
        if name not in _OPTIONS and (meant := _nearest(name)):
            raise TypeError(f"There is no option {name!r}. Did you mean {meant!r}?")


@lru_cache(256)
def _nearest(name: str) -> str | None:
    return next(iter(difflib.get_close_matches(name.lower(), _OPTIONS, n=1, cutoff=0.85)), None)
