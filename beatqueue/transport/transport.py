"""The class that `broker_transport` names."""

import os
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from kombu import connection as kombu_connection
from kombu.exceptions import OperationalError
from kombu.transport import virtual

from beatqueue.broker.address import DEFAULT_PORT, Address, database_number, tls_arguments
from beatqueue.broker.errors import BrokerError, ConfigurationError
from beatqueue.broker.options import Options
from beatqueue.broker.server import Server
from beatqueue.transport.channel import Channel
from beatqueue.transport.declarations import Declarations
from beatqueue.transport.errors import BrokerAway, ConnectFailed, as_kombu_errors
from beatqueue.transport.poller import Poller
from beatqueue.transport.subscriber import Subscriber

TRANSPORT_PATH = "beatqueue:Transport"
_QUEUE_ORDERS = ("round_robin", "priority", "sorted")

# Exporters accept only the names that they know in `connection.info()["transport"]`.
kombu_connection.resolve_aliases[TRANSPORT_PATH] = "redis"


class Transport(virtual.Transport):  # type: ignore[misc]
    Channel = Channel
    # Celery turns on mingle, gossip and fanout events by this name.
    driver_type = "redis"
    driver_name = "beatqueue"
    default_port = DEFAULT_PORT
    # Otherwise kombu drops the scheme, and with it the request for TLS.
    can_parse_url = True
    implements = virtual.Transport.implements.extend(
        asynchronous=True, batch_publish=True, exchange_type=frozenset(["direct", "topic", "fanout"])
    )
    connection_errors = (*virtual.Transport.connection_errors, BrokerAway, BrokerError, OSError)
    channel_errors = (*virtual.Transport.channel_errors, OperationalError)
    recoverable_connection_errors = (ConnectFailed,)

    def __init__(self, client: Any, **kwargs: Any) -> None:
        super().__init__(client, **kwargs)
        # kombu's failover would swap this class for stock's.
        client.cycle = None
        self.server = Server.shared(_read_address(client), Options.read(client.transport_options))
        _check_queue_order(client.transport_options)
        _write_back(self.server.address, client)
        # `establish_connection` has had its tries, so a send must not wait for kombu's as well.
        client.transport_options = {"connect_retries_timeout": 1e-6, **client.transport_options}
        self.poller = Poller()
        self.subscriber = Subscriber(self.server, self.poller)
        self.declarations = Declarations(self.server)
        self.poller.sources.append(self.declarations)
        # The pub/sub pattern of each queue that is bound to a fanout exchange.
        self.topics: dict[str, str] = {}
        self._pid = os.getpid()

    def driver_version(self) -> str:
        return version("beatqueue")

    def as_uri(self, uri: str, include_password: bool = False, mask: str = "**") -> str:
        address = self.server.address
        return address.url(quote(address.password or "", safe="") if include_password else mask)

    def establish_connection(self) -> Any:
        try:
            self.server.call("PING")
        except BrokerError as error:
            raise ConnectFailed(str(error)) from None
        return self

    def close_connection(self, connection: Any) -> None:
        try:
            super().close_connection(connection)
        finally:
            # A forked child shares the parent's epoll, and would remove the parent's sockets from it.
            if self._pid == os.getpid():
                self.subscriber.close()
                self.poller.close()

    def register_with_event_loop(self, connection: Any, loop: Any) -> None:
        self.poller.attach(loop)

    @as_kombu_errors
    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        self.poller.drain(timeout)


class _Sealed(dict[str, Any]):
    """Options as `inspect stats` may show them. A clone of the connection reads `whole`."""

    def __init__(self, whole: Mapping[str, Any]) -> None:
        super().__init__(
            {name: "**" if "password" in name and value else value for name, value in whole.items()}
        )
        self.whole = whole


def _unsealed(options: Any) -> Any:
    return options.whole if isinstance(options, _Sealed) else options


def _read_address(client: Any) -> Address:
    tls = (
        tls_arguments(_unsealed(client.ssl) if isinstance(client.ssl, Mapping) else {})
        if client.ssl
        else None
    )
    host = client.hostname or "localhost"
    is_url = "://" in host
    address = Address(
        host="localhost" if is_url else host,
        port=int(client.port or DEFAULT_PORT),
        db=database_number(client.virtual_host),
        username=client.userid,
        password=client.password,
        credential_provider=client.credential_provider,
        tls=tls,
    )
    if is_url:
        login = {"sentinel_kwargs": _unsealed(client.transport_options.get("sentinel_kwargs"))}
        address = address.updated_from_urls([host, *client.alt], {**client.transport_options, **login})
    if address.socket_path and address.tls is not None:
        raise ConfigurationError(
            "TLS cannot be used on a Unix socket. Remove broker_use_ssl, or use rediss://."
        )
    return address.tuned_by(client.transport_options)


def _write_back(address: Address, client: Any) -> None:
    """Fill in the connection as stock does. `inspect stats` would show a password left in the URL."""
    client.hostname = f"socket://{quote(address.socket_path)}" if address.socket_path else address.host
    client.port, client.virtual_host = address.port, str(address.db)
    client.userid, client.password = address.username, address.password
    client.credential_provider = address.credential_provider
    client.ssl = False if address.tls is None else _Sealed(address.tls) or True
    client.alt = []
    if address.sentinel or address.alternates:
        # A clone of the connection reads these again.
        client.alt = address.bare_urls()
        client.hostname = client.alt[0]
    if address.sentinel:
        login = _Sealed(_unsealed(client.transport_options.get("sentinel_kwargs")) or {})
        found = {"master_name": address.sentinel.master_name, "sentinel_kwargs": login}
        client.transport_options = {**client.transport_options, **found}


def _check_queue_order(options: Mapping[str, Any]) -> None:
    if (order := options.get("queue_order_strategy", "round_robin")) not in _QUEUE_ORDERS:
        raise ConfigurationError(
            f"broker_transport_options['queue_order_strategy'] is {order!r}. "
            f"It must be one of: {', '.join(_QUEUE_ORDERS)}."
        )
