"""The options of `@task`: checked at import, and turned into the attributes of a task class."""

import difflib
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from celery import Task

from beatqueue.durations import parse_duration
from beatqueue.tasks.policies import rules
from beatqueue.tasks.retrying import DEFAULT_ATTEMPTS, DEFAULT_BACKOFF_SECONDS

OWN_OPTIONS = frozenset({"attempts", "backoff", "injected", "upgrade", "outbox"}) | rules.OPTIONS
# Celery reads these, though `Task` has no attribute for them.
_UNDECLARED_OPTIONS = frozenset({
    "autoretry_for", "base", "bind", "compression", "delivery_mode", "dont_autoretry_for", "exchange",
    "exchange_type", "immediate", "mandatory", "pydantic", "pydantic_context", "pydantic_strict", "queue",
    "retry_backoff", "retry_backoff_max", "retry_jitter", "retry_kwargs", "routing_key",
})  # fmt: skip
# Arguments of the decorator itself; the other options become attributes.
_NOT_ATTRIBUTES = OWN_OPTIONS | {"base", "bind", "name", "pydantic", "pydantic_context", "pydantic_strict"}
_CONFLICTS = (
    ("attempts", "max_retries"),
    ("backoff", "max_retries"),
    ("backoff", "retry_backoff"),
    ("backoff", "default_retry_delay"),
)


def check_options(options: Mapping[str, Any]) -> None:
    base = options.get("base") or Task
    if not (isinstance(base, type) and issubclass(base, Task)):
        raise TypeError("@task(base=...) must be a subclass of celery.Task")
    known = OWN_OPTIONS | _UNDECLARED_OPTIONS | {name for name in dir(base) if not name.startswith("__")}
    for name in sorted(options.keys() - known):
        guesses = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.7)
        advice = f"Did you mean {guesses[0]!r}?" if guesses else "Declare your own options on a base= class."
        raise TypeError(f"@task has no option {name!r}. {advice}")
    given = options.keys() | dict(options.get("retry_kwargs") or {}).keys()
    for ours, celerys in _CONFLICTS:
        if {ours, celerys} <= given:
            raise TypeError(
                f"@task takes {ours!r} or {celerys!r}, not both. Use attempts= and backoff= alone."
            )
    attempts = options.get("attempts", DEFAULT_ATTEMPTS)
    if type(attempts) is not int or attempts < 1:
        raise ValueError(f"@task(attempts=...) counts the first run too: give 1 or more, not {attempts!r}")
    _seconds(options.get("backoff", DEFAULT_BACKOFF_SECONDS))
    if type(options.get("outbox", False)) is not bool:
        raise TypeError("@task(outbox=...) must be True or False")
    if not options.get("pydantic", True):
        raise ValueError("@task always checks its payloads. For a task that does not, use shared_task.")
    if options.get("upgrade") is not None and not callable(options["upgrade"]):
        raise TypeError("@task(upgrade=...) must be a function from (args, kwargs) to (args, kwargs)")


def class_attributes(options: Mapping[str, Any], base: type) -> dict[str, Any]:
    """An option wins over what the base class declares, and that over the defaults of `@task`."""
    attributes = {name: value for name, value in options.items() if name not in _NOT_ATTRIBUTES}

    def is_set(name: str) -> bool:
        return name in options or _declares(base, name)

    def value(name: str) -> Any:
        return options.get(name, getattr(base, name, None))

    # Celery's own check of the arguments would only repeat a part of ours, and knows nothing of injection.
    attributes.setdefault("typing", False)
    if value("acks_late") is None:
        attributes["acks_late"] = True
    if value("acks_late") is not False and value("reject_on_worker_lost") is None:
        attributes["reject_on_worker_lost"] = True

    retry_kwargs = dict(value("retry_kwargs") or {})
    if "attempts" in options:
        retry_kwargs.pop("max_retries", None)
    if "attempts" in options or not is_set("max_retries"):
        attributes["max_retries"] = options.get("attempts", DEFAULT_ATTEMPTS) - 1
    if "backoff" in options:
        retry_kwargs.pop("countdown", None)
        attributes |= {"beatqueue_backoff": _seconds(options["backoff"]), "retry_backoff": False}
    elif value("retry_backoff"):
        attributes["beatqueue_backoff"] = float(value("retry_backoff"))
    elif is_set("default_retry_delay") or is_set("retry_backoff"):
        attributes["beatqueue_backoff"] = None
    else:
        attributes["beatqueue_backoff"] = DEFAULT_BACKOFF_SECONDS
    return attributes | {"retry_kwargs": retry_kwargs, "beatqueue_outbox": options.get("outbox", False)}


def _declares(base: type, name: str) -> bool:
    return any(name in vars(ancestor) for ancestor in base.__mro__ if ancestor is not Task)


def _seconds(backoff: Any) -> float:
    wait = backoff
    if isinstance(wait, str):
        with suppress(ValueError):
            wait = parse_duration(wait)
    seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
    if type(seconds) not in (int, float) or not 0 <= seconds < math.inf:
        raise ValueError(
            f"@task(backoff=...) is the first wait: seconds, a timedelta or text like '5s', not {backoff!r}"
        )
    return float(seconds)
