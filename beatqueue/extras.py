"""Saying how to install an optional part."""

from collections.abc import Iterator
from contextlib import contextmanager

_ADMIN_MODULES = {"anyio", "fastapi", "httpx", "jinja2", "markupsafe", "starlette", "uvicorn", "watchfiles"}


class MissingExtra(ModuleNotFoundError):
    """A part of beatqueue was used whose libraries are not installed."""


@contextmanager
def needing_admin_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (module := (error.name or "").partition(".")[0]) not in _ADMIN_MODULES:
            raise
        raise MissingExtra(
            f"This needs the admin extra, as {module} is missing. Run: pip install 'beatqueue[admin]'",
            name=module,
        ) from None
