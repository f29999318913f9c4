"""Opens the socket of a link. redis-py could, but importing it would double the keeper's memory."""

import socket
import ssl
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from beatqueue.broker.address import Address
from beatqueue.broker.errors import ConfigurationError

_FILE_OPTIONS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")


def open_socket(address: Address, timeout: float) -> socket.socket:
    context = None if address.tls is None else tls_context(address.tls)
    timeout = min(timeout, address.tuning.get("socket_connect_timeout") or timeout)
    if address.socket_path:
        connection = socket.socket(socket.AF_UNIX)
    else:
        connection = socket.create_connection((address.host, address.port), timeout)
    try:
        if address.socket_path:
            connection.settimeout(timeout)
            connection.connect(address.socket_path)
            return connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if address.tuning.get("socket_keepalive"):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in address.tuning.get("socket_keepalive_options", {}).items():
                connection.setsockopt(socket.IPPROTO_TCP, option, value)
        return context.wrap_socket(connection, server_hostname=address.host) if context else connection
    except BaseException:
        connection.close()
        raise


def tls_advice(error: BaseException, address: Address) -> str:
    if address.tls is None:
        return ""
    where = "sentinel_kwargs" if address.is_sentinel else "the broker URL's query or broker_use_ssl"
    if "mismatch" in str(error):
        return f" Its certificate must name {address.host}, unless {where} sets ssl_check_hostname to false."
    if isinstance(error, ssl.SSLCertVerificationError):
        if address.is_sentinel:
            return " To trust a private CA, add 'ssl_ca_certs': '/path/to/ca.pem' to sentinel_kwargs."
        return " To trust a private CA, add ?ssl_ca_certs=/path/to/ca.pem to the broker URL."
    # Under TLS 1.3, a server that wants one often just hangs up after the handshake.
    if isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError) and not address.tls.get(
        "ssl_certfile"
    ):
        return f" If it wants a client certificate, set ssl_certfile and ssl_keyfile in {where}."
    return ""


def tls_context(options: Mapping[str, Any]) -> ssl.SSLContext:
    """Loading certificates is slow, so it is done again only when a file has changed."""
    changed_at = []
    for name in _FILE_OPTIONS:
        if options.get(name):
            try:
                changed_at.append(Path(options[name]).stat().st_mtime_ns)
            except OSError as error:
                raise FileNotFoundError(f"{name} names {options[name]}: {error.strerror}") from None
    frozen = tuple((name, tuple(value) if type(value) is list else value) for name, value in options.items())
    return _build_context(frozen, tuple(changed_at))


@lru_cache(maxsize=16)
def _build_context(frozen: tuple[tuple[str, Any], ...], _changed_at: tuple[int, ...]) -> ssl.SSLContext:
    options = dict(frozen)
    context = ssl.create_default_context()
    # As in redis-py, None means no check.
    mode = options.get("ssl_cert_reqs", ssl.CERT_REQUIRED) or ssl.CERT_NONE
    context.check_hostname = mode != ssl.CERT_NONE and bool(options.get("ssl_check_hostname", True))
    context.verify_mode = mode
    for flag in options.get("ssl_include_verify_flags") or ():
        context.verify_flags |= flag
    for flag in options.get("ssl_exclude_verify_flags") or ():
        context.verify_flags &= ~flag
    if options.get("ssl_certfile"):
        context.load_cert_chain(
            options["ssl_certfile"], options.get("ssl_keyfile"), options.get("ssl_password") or ""
        )
    elif options.get("ssl_keyfile"):
        raise ConfigurationError("ssl_keyfile is set, so ssl_certfile must name its certificate.")
    if any(trusted := [options.get(name) or None for name in ("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data")]):
        context.load_verify_locations(*trusted)
    if options.get("ssl_min_version"):
        context.minimum_version = options["ssl_min_version"]
    if options.get("ssl_ciphers"):
        context.set_ciphers(options["ssl_ciphers"])
    return context
