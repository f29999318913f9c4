"""Where the server is, and how to log in to it."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from beatqueue.broker.errors import ConfigurationError

DEFAULT_PORT = 6379

_PLAIN_SCHEMES = ("redis", "valkey")
_TLS_SCHEMES = ("rediss", "valkeys")
_SOCKET_SCHEMES = ("unix", "socket")
_UNSUPPORTED_SCHEMES = {"sentinel": "Sentinel", "rediscluster": "Cluster", "valkeycluster": "Cluster"}
_TUNING_OPTIONS = ("client_name", "socket_keepalive", "socket_keepalive_options")
_TLS_OPTIONS = (
    *("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data", "ssl_certfile", "ssl_keyfile", "ssl_password"),
    *("ssl_cert_reqs", "ssl_check_hostname", "ssl_min_version", "ssl_ciphers"),
    *("ssl_include_verify_flags", "ssl_exclude_verify_flags"),
)
_TLS_WORDS: dict[str, dict[str, Any]] = {
    "ssl_cert_reqs": {"none": ssl.CERT_NONE, "optional": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED},
    "ssl_check_hostname": {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False},
    "ssl_min_version": {"tlsv1_2": ssl.TLSVersion.TLSv1_2, "tlsv1_3": ssl.TLSVersion.TLSv1_3},
}


@dataclass(frozen=True)
class Address:
    host: str = "localhost"
    port: int = DEFAULT_PORT
    socket_path: str | None = None
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    credential_provider: Any = field(default=None, repr=False)
    tls: Mapping[str, Any] | None = field(default=None, repr=False)
    tuning: Mapping[str, Any] = field(default_factory=dict)

    def updated_from_url(self, url: str) -> Self:
        """What the URL says wins over what this address holds. A URL never turns TLS off."""
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise ConfigurationError(
                "The broker URL has a bad host or port. If its password holds any of / ? # @ [ ], "
                "percent-encode them, as urllib.parse.quote(password, safe='') does."
            ) from None
        _check_scheme(parts.scheme)
        query = {name.lower(): value for name, value in parse_qsl(parts.query)}
        on_socket = parts.scheme in _SOCKET_SCHEMES
        in_path = "" if on_socket else unquote(parts.path).strip("/ ")
        tls = {name: value for name, value in query.items() if name.startswith("ssl_")}
        wants_tls = bool(tls) or parts.scheme in _TLS_SCHEMES
        return replace(
            self,
            host=unquote(parts.hostname or "") or self.host,
            port=port or self.port,
            socket_path="/" + unquote(parts.path).lstrip("/") if on_socket else None,
            db=database_number(query.get("db") or query.get("virtual_host") or in_path or self.db),
            username=unquote(parts.username or "") or self.username,
            password=unquote(parts.password or "") or query.get("password") or self.password,
            credential_provider=query.get("credential_provider") or self.credential_provider,
            tls={**(self.tls or {}), **tls_arguments(tls)} if wants_tls else self.tls,
        )

    def tuned_by(self, transport_options: Mapping[str, Any]) -> Self:
        given = {name: transport_options.get(name) for name in _TUNING_OPTIONS}
        return replace(self, tuning={name: value for name, value in given.items() if value is not None})

    def url(self, password: str | None = "**") -> str:
        """The URL as stock writes it, with `password` in place of a real one."""
        secret = f":{password}" if self.password else ""
        login = quote(self.username or "", safe="") + secret
        login += "@" if login else ""
        if self.socket_path:
            return f"redis+socket://{login}{quote(self.socket_path)}?virtual_host={self.db}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'redis' if self.tls is None else 'rediss'}://{login}{host}:{self.port}/{self.db}"

    def __str__(self) -> str:
        return self.url()

    def __getstate__(self) -> dict[str, Any]:
        """The keeper makes its own provider, as one that is in use may hold threads or sockets."""
        return {name: value for name, value in vars(self).items() if name != "provider"}

    @cached_property
    def provider(self) -> Any:
        """The credential provider, which a URL gives by its import path."""
        if not isinstance(self.credential_provider, str):
            return self.credential_provider
        try:
            return resolve_name(self.credential_provider)()
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigurationError(f"The broker's credential_provider cannot be loaded: {error}") from None

    def credentials(self) -> tuple[str, ...]:
        """The arguments of AUTH, if it is needed."""
        if self.provider:
            return tuple(self.provider.get_credentials())
        if self.username:
            return self.username, self.password or ""
        return (self.password,) if self.password else ()


def database_number(given: object) -> int:
    text = str(given or "").strip("/ ") or "0"
    if not text.isdecimal():
        # The text is not shown: it may be the tail of a password that holds a slash.
        raise ConfigurationError(
            "The broker URL must end in a database number, as redis://localhost:6379/0 does. "
            "If its password holds a slash, write that as %2F."
        )
    return int(text)


def tls_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """redis-py's `ssl_*` arguments, from a URL's query or from `broker_use_ssl`."""
    arguments = {f"ssl_{name.removeprefix('ssl_')}": value for name, value in given.items()}
    for name in sorted(arguments.keys() - _TLS_OPTIONS):
        if arguments.pop(name) not in (None, False):
            raise ConfigurationError(
                f"beatqueue does not support the TLS option {name}. It takes: {', '.join(_TLS_OPTIONS)}."
            )
    for name, meanings in _TLS_WORDS.items():
        if isinstance(text := arguments.get(name), str):
            word = text.strip().lower().removeprefix("ssl.").removeprefix("tlsversion.").removeprefix("cert_")
            if word not in meanings:
                raise ConfigurationError(f"{name} is {text!r}. It must be one of: {', '.join(meanings)}.")
            arguments[name] = meanings[word]
    return arguments


def _check_scheme(scheme: str) -> None:
    if scheme in _UNSUPPORTED_SCHEMES:
        raise ConfigurationError(
            f"beatqueue does not support {_UNSUPPORTED_SCHEMES[scheme]} ({scheme}://) yet. "
            "Give it the redis:// URL of one primary, or remove broker_transport."
        )
    if scheme not in _PLAIN_SCHEMES + _TLS_SCHEMES + _SOCKET_SCHEMES:
        raise ConfigurationError(
            f"beatqueue cannot use a broker URL that starts with {scheme}://. "
            "Use redis://, rediss://, valkey://, valkeys:// or unix://."
        )
