"""A redis-py client for the broker's server, for applications that look at the lists themselves."""

from typing import Any

import redis
from kombu.transport.redis import PrefixedStrictRedis

from beatqueue.broker.address import Address


def redis_client(address: Address, prefix: str = "") -> redis.Redis:
    """It adds `prefix` to keys, as the client of a stock channel does."""
    pool = redis.ConnectionPool(**connection_arguments(address), protocol=2, socket_timeout=None)
    if prefix:
        return PrefixedStrictRedis(connection_pool=pool, global_keyprefix=prefix)  # type: ignore[no-any-return]
    return redis.Redis(connection_pool=pool)


def connection_arguments(address: Address) -> dict[str, Any]:
    arguments: dict[str, Any] = {"db": address.db, **address.tuning}
    if address.provider:
        arguments["credential_provider"] = address.provider
    else:
        arguments |= {"username": address.username, "password": address.password}
    if address.socket_path:
        arguments = {name: value for name, value in arguments.items() if "keepalive" not in name}
        return arguments | {"connection_class": redis.UnixDomainSocketConnection, "path": address.socket_path}
    if address.tls is not None:
        arguments |= {"connection_class": redis.SSLConnection, **address.tls}
    return arguments | {"host": address.host, "port": address.port}
