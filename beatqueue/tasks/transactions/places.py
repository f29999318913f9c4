"""Where a database is, so that a caller's can be compared with the one that schedulers relay from."""

from pathlib import Path
from typing import Any, NamedTuple, Self

from sqlalchemy import URL

_KINDS = {"postgres": "postgresql", "mariadb": "mysql"}
_DEFAULT_PORTS = {"postgresql": 5432, "mysql": 3306}
_THIS_MACHINE = ("", "127.0.0.1", "::1")


class Place(NamedTuple):
    kind: str
    name: str
    server: str

    @classmethod
    def of(cls, driver: str, name: Any, host: Any, port: Any) -> Self:
        kind = driver.lower().removeprefix("db+").partition("+")[0]
        kind, name, host = _KINDS.get(kind, kind), str(name or ""), str(host or "").lower()
        if kind == "sqlite":
            return cls(kind, name and str(Path(name).expanduser().resolve()), "")
        if host in _THIS_MACHINE or host.startswith("/"):
            host = "localhost"
        return cls(kind, name, f"{host}:{port or _DEFAULT_PORTS.get(kind)}")

    @classmethod
    def of_url(cls, url: URL) -> Self:
        host, port = url.host or url.query.get("host"), url.port or url.query.get("port")
        return cls.of(url.drivername, url.database, host, port)
