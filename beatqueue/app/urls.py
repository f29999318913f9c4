"""Which transport a broker URL gets."""

from collections.abc import Callable
from typing import Any

from beatqueue.app.celery_internals import is_set

TRANSPORT = "beatqueue:Transport"
_OWN_SCHEMES = ("redis", "valkey", "unix", "socket", "sentinel")


def is_foreign(url: Any) -> bool:
    """Whether this is the URL of another kind of broker, such as RabbitMQ."""
    scheme = _scheme(url)
    return bool(scheme) and not scheme.startswith(_OWN_SCHEMES)


def overrides_transport(url: Any) -> bool:
    """kombu takes the part before a plus sign for the transport, whatever `broker_transport` says."""
    return "+" in _scheme(url)


def connect(app: Any, connection: Callable[..., Any], url: Any = None, *rest: Any, **options: Any) -> Any:
    """Stands in for `app.amqp.Connection`."""
    if options.get("transport") == TRANSPORT:
        if is_foreign(url):
            options["transport"] = TRANSPORT if is_set(app, "broker_transport") else None
        elif overrides_transport(url):
            url = ";".join(
                each.partition("+")[2] if overrides_transport(each) else each for each in _each(url)
            )
    return connection(url, *rest, **options)


def _each(url: Any) -> list[str]:
    return url.split(";") if isinstance(url, str) else list(url or [""])


def _scheme(url: Any) -> str:
    scheme, separator, _ = _each(url)[0].partition("://")
    return scheme.strip().lower() if separator else ""
