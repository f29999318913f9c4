"""A redis-py client for the broker's server, for applications that look at the lists themselves."""

from typing import Any

import redis
from kombu.transport.redis import PrefixedStrictRedis
from redis.cluster import ClusterNode
from redis.sentinel import Sentinel

from beatqueue.broker.address import Address
from beatqueue.broker.server import Server


def redis_client(server: Server) -> Any:
    """It adds `global_keyprefix` to keys, as the client of a stock channel does. Not on Cluster."""
    address, prefix = server.address, server.options.global_keyprefix
    if address.sentinel:
        login = address.sentinel.login
        sentinels = Sentinel(address.places, address.sentinel.min_other_sentinels, _client_arguments(login))
        arguments: dict[str, Any] = _client_arguments(address) | {"db": address.db}
        pool = sentinels.master_for(address.sentinel.master_name, **arguments).connection_pool
    elif address.alternates or server.is_cluster:
        node = server.borrow(lambda link: link.call("PING") and link.node)
        if server.is_cluster:
            seeds = [ClusterNode(node.host, node.port)]
            return redis.RedisCluster(startup_nodes=seeds, **_client_arguments(node))
        pool = redis.ConnectionPool(**connection_arguments(node), protocol=2, socket_timeout=None)
    else:
        pool = redis.ConnectionPool(**connection_arguments(address), protocol=2, socket_timeout=None)
    if prefix:
        return PrefixedStrictRedis(connection_pool=pool, global_keyprefix=prefix)
    return redis.Redis(connection_pool=pool)


def close_client(client: Any) -> None:
    if isinstance(client, redis.RedisCluster):
        client.close()
        return
    client.connection_pool.disconnect()
    for sentinel in getattr(getattr(client.connection_pool, "sentinel_manager", None), "sentinels", ()):
        sentinel.close()


def _client_arguments(address: Address) -> dict[str, Any]:
    """For the clients that find their own servers."""
    arguments = connection_arguments(address)
    for name in ("host", "port", "db", "connection_class"):
        arguments.pop(name, None)
    return arguments | {"protocol": 2} | ({} if address.tls is None else {"ssl": True})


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
