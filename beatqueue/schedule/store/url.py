"""`beatqueue_database_url`, as people write it."""

from pathlib import Path

from celery.exceptions import ImproperlyConfigured
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from beatqueue.settings import Settings

SETTING = "beatqueue_database_url"
DEFAULT_FILE = "beatqueue.sqlite3"
# A URL shared with the app may name an async driver, or Celery's `db+` prefix. The database is what counts.
DRIVERS = {
    "sqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
MALFORMED = (
    "cannot be read. Write it as postgresql://user:password@host/name or "
    "sqlite:///path, with an @ in the password as %40."
)


def database_url(settings: Settings, directory: Path = Path(), setting: str = SETTING) -> URL:
    """No error raised here quotes the URL."""
    if settings.database_url is None:
        return URL.create("sqlite", database=str(directory.absolute() / DEFAULT_FILE))
    try:
        return _read(settings.database_url.get_secret_value().strip())
    except ImproperlyConfigured as error:
        raise ImproperlyConfigured(f"{setting} {error}") from None


def _read(text: str) -> URL:
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        raise ImproperlyConfigured(MALFORMED) from None
    backend = url.drivername.lower().removeprefix("db+").partition("+")[0]
    if backend not in DRIVERS:
        raise ImproperlyConfigured(
            f"names {backend!r}, which is not supported. Use postgresql, mariadb, mysql or sqlite."
        )
    url = url.set(drivername=DRIVERS[backend])
    return _checked_file(url) if backend == "sqlite" else _checked_server(url, text)


def shown(url: URL) -> str:
    """The URL for people. The query goes too, since it may hold `password=`."""
    return url.set(drivername=url.get_backend_name(), query={}).render_as_string(hide_password=True)


def _checked_file(url: URL) -> URL:
    if url.host or url.username or url.database in (None, "", ":memory:"):
        raise ImproperlyConfigured(
            "must name a file, as sqlite:///relative/path or sqlite:////absolute/path."
        )
    return url.set(database=str(Path(str(url.database)).expanduser().absolute()))


def _checked_server(url: URL, text: str) -> URL:
    # After a bare @, the rest of a password would be taken for the host, and be shown and connected to.
    after_user = text.partition("://")[2].partition(":")[2]
    if url.password is not None and after_user.count("@") > 1:
        raise ImproperlyConfigured(MALFORMED)
    return url
