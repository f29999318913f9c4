"""The server of an app, whether or not the app has switched to beatqueue."""

from typing import Any

from beatqueue.broker.errors import ConfigurationError
from beatqueue.broker.server import Server
from beatqueue.transport.transport import Transport


def broker_url(app: Any) -> str:
    url = app.conf.broker_write_url or ""
    return str(url if isinstance(url, str) else ";".join(url)).strip()


def transport_in_use(app: Any) -> type:
    return app.connection_for_write().get_transport_cls()  # type: ignore[no-any-return]


def has_switched(app: Any) -> bool:
    return issubclass(transport_in_use(app), Transport)


def open_server(app: Any) -> Server:
    """It connects on first use, and gives up within `publish_timeout`, even inside a worker."""
    url = broker_url(app)
    if "://" not in url and getattr(transport_in_use(app), "driver_type", None) != "redis":
        raise ConfigurationError(
            "The app has no Valkey or Redis broker. Set broker_url to one, such as redis://localhost:6379/0."
        )
    # kombu takes what stands before a plus for the transport, whatever else it is told.
    scheme, separator, rest = url.partition("://")
    url = scheme.rpartition("+")[2] + separator + rest
    shared = app.connection_for_write(url, transport=Transport).transport.server
    return Server(shared.address, shared.options, always_hurried=True)
