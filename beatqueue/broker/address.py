"""Where the server is, and how to log in to it."""

import pickle
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from beatqueue.broker.errors import ConfigurationError

DEFAULT_PORT = 6379
SENTINEL_PORT = 26379

_PLAIN_SCHEMES = ("redis", "valkey", "sentinel", "rediscluster", "valkeycluster")
_TLS_SCHEMES = ("rediss", "valkeys", "redisscluster", "valkeyscluster")
_SOCKET_SCHEMES = ("unix", "socket")
_TUNING_OPTIONS = ("client_name", "socket_keepalive", "socket_keepalive_options", "socket_connect_timeout")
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


class SentinelSettings(NamedTuple):
    master_name: str
    # How to log in to a sentinel. Its host and port are not used.
    login: Address
    min_other_sentinels: int = 0


@dataclass(frozen=True)
class Address:
    """With `sentinel`, the hosts and ports are the sentinels', and the rest is for the primary."""

    host: str = "localhost"
    port: int = DEFAULT_PORT
    socket_path: str | None = None
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    credential_provider: Any = field(default=None, repr=False)
    tls: Mapping[str, Any] | None = field(default=None, repr=False)
    tuning: Mapping[str, Any] = field(default_factory=dict)
    # The hosts and ports of the URLs after the first.
    alternates: tuple[tuple[str, int], ...] = ()
    sentinel: SentinelSettings | None = None
    is_sentinel: bool = False

    @property
    def places(self) -> tuple[tuple[str, int], ...]:
        return (self.host, self.port), *self.alternates

    def at(self, host: str, port: int) -> Self:
        """One server, with this login."""
        return replace(self, host=host, port=port, socket_path=None, alternates=(), sentinel=None)

    def updated_from_urls(self, urls: Sequence[str], transport_options: Mapping[str, Any]) -> Self:
        """For `url1;url2`: sentinels, nodes of one cluster, or a primary and its replicas."""
        urls = [url.strip() for url in urls if url.strip()]
        kinds = {url.lower().startswith("sentinel://") for url in urls}
        if len(kinds) > 1:
            raise ConfigurationError("Either all of the broker's URLs must start with sentinel://, or none.")
        base = replace(self, port=SENTINEL_PORT) if True in kinds and self.port == DEFAULT_PORT else self
        first = base.updated_from_url(urls[0])
        places = {(first.host, first.port): None}
        for url in urls[1:]:
            if "://" not in url:
                raise ConfigurationError(
                    "Each part of a broker URL between semicolons must be a whole URL. "
                    "If the password holds a semicolon, write that as %3B."
                )
            other = replace(first, port=SENTINEL_PORT if True in kinds else DEFAULT_PORT).updated_from_url(
                url
            )
            if other == first:
                continue
            if first.socket_path or replace(other, host=first.host, port=first.port) != first:
                raise ConfigurationError(
                    "The broker's URLs may differ only in host and port, as they lead to the same data. "
                    "Give the login, database and TLS options in the first."
                )
            places[other.host, other.port] = None
        sentinel = _sentinel_settings(urls[0], transport_options) if True in kinds else None
        return replace(first, alternates=tuple(places)[1:], sentinel=sentinel)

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
        if (seconds := given["socket_connect_timeout"]) is not None:
            given["socket_connect_timeout"] = _number("socket_connect_timeout", seconds)
        return replace(self, tuning={name: value for name, value in given.items() if value is not None})

    def url(self, password: str | None = "**") -> str:
        """The first URL as stock writes it, with `password` in place of a real one."""
        secret = f":{password}" if self.password else ""
        login = quote(self.username or "", safe="") + secret
        login += "@" if login else ""
        if self.socket_path:
            return f"redis+socket://{login}{quote(self.socket_path)}?virtual_host={self.db}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        scheme = "redis" if self.tls is None else "rediss"
        scheme = "sentinel" if self.sentinel or self.is_sentinel else scheme
        return f"{scheme}://{login}{host}:{self.port}/{self.db}"

    def bare_urls(self) -> list[str]:
        """All of the URLs, with no login."""
        bare = replace(self, username=None, password=None)
        return [replace(bare, host=host, port=port).url() for host, port in self.places]

    def __str__(self) -> str:
        return ";".join([self.url(), *self.bare_urls()[1:]])

    def __getstate__(self) -> dict[str, Any]:
        """The keeper makes its own provider, as one that is in use may hold threads or sockets."""
        state = dict(vars(self))
        try:
            pickle.dumps(provider := self.credential_provider)
        except Exception:
            state["credential_provider"] = f"{type(provider).__module__}:{type(provider).__qualname__}"
        return state

    @property
    def provider(self) -> Any:
        """The credential provider, which a URL gives by its import path."""
        if not isinstance(self.credential_provider, str):
            return self.credential_provider
        return _load_provider(self.credential_provider)

    def credentials(self) -> tuple[str, ...]:
        """The arguments of AUTH, if it is needed."""
        if self.provider:
            return tuple(self.provider.get_credentials())
        if self.username:
            return self.username, self.password or ""
        return (self.password,) if self.password else ()


@cache
def _load_provider(path: str) -> Any:
    try:
        return resolve_name(path)()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ConfigurationError(f"The broker's credential_provider cannot be loaded: {error}") from None


def _sentinel_settings(url: str, options: Mapping[str, Any]) -> SentinelSettings:
    name = options.get("master_name") or dict(parse_qsl(urlsplit(url).query)).get("master_name")
    if not name:
        raise ConfigurationError(
            "A sentinel:// broker URL needs the name of the primary that the sentinels watch: "
            "set broker_transport_options = {'master_name': 'mymaster'}."
        )
    given = options.get("sentinel_kwargs") or {}
    if not isinstance(given, Mapping):
        raise ConfigurationError("broker_transport_options['sentinel_kwargs'] must be a dict.")
    tls = tls_arguments({key: value for key, value in given.items() if key.startswith("ssl_")})
    word = bool(tls) if given.get("ssl") is None else given["ssl"]
    if (wants_tls := _TLS_WORDS["ssl_check_hostname"].get(str(word).strip().lower())) is None:
        raise ConfigurationError(f"sentinel_kwargs['ssl'] is {word!r}. It must be True or False.")
    login = Address(
        username=given.get("username"),
        password=given.get("password"),
        credential_provider=given.get("credential_provider"),
        tls=tls if wants_tls else None,
        is_sentinel=True,
    )
    others = _number("min_other_sentinels", options.get("min_other_sentinels") or 0)
    return SentinelSettings(str(name).strip(), login.tuned_by(given), int(others))


def _number(name: str, given: Any) -> float:
    try:
        if 0 <= (number := float(given)) < float("inf"):
            return number
    except TypeError, ValueError:
        pass
    raise ConfigurationError(
        f"broker_transport_options[{name!r}] is {given!r}. It must be a number, 0 or more."
    )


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
    if scheme not in _PLAIN_SCHEMES + _TLS_SCHEMES + _SOCKET_SCHEMES:
        raise ConfigurationError(
            f"beatqueue cannot use a broker URL that starts with {scheme}://. "
            "Use redis://, rediss://, valkey://, valkeys://, sentinel:// or unix://."
        )
