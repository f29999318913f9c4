"""Refusing what another site makes a browser send."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from starlette.requests import Request

from beatqueue.admin.errors import Refused

INTENT_HEADER = "X-Requested-With"


def check_host(request: Request, allowed: Collection[str]) -> None:
    """A page can point its own name at 127.0.0.1, but its requests still carry that name."""
    host = host_name(request.headers.get("host", ""))
    if not any(fnmatchcase(host, pattern) for pattern in allowed):
        raise Refused(
            421,
            "unknown_host",
            f"This server does not answer to the name {host[:100]!r}. If a proxy of yours uses it, "
            "add it with --allow-host, or to create_app's allowed_hosts.",
        )


def host_name(text: str) -> str:
    """Without a scheme, a port or brackets."""
    text = text.strip().lower()
    if text.count(":") > 1 and "[" not in text and "//" not in text:
        return text
    try:
        return (urlsplit(text if "//" in text else f"//{text}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def check_same_origin(request: Request) -> None:
    """For a change whose credentials the browser may have added by itself."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_ours = site in ("same-origin", "none")
    elif origin := headers.get("origin"):
        is_ours = origin.partition("://")[2].lower() == headers.get("host", "").lower()
    else:
        is_ours = True
    if not is_ours:
        raise Refused(403, "cross_site", "A page of another site may not make changes here.")
    if "cookie" in headers and INTENT_HEADER not in headers:
        message = f"A change that comes with cookies needs a bearer token, or an {INTENT_HEADER} header."
        raise Refused(403, "cross_site", message)
