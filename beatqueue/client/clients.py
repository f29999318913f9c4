"""The two clients, which differ only in how they wait."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, tzinfo
from typing import Any, Self

import httpx
from pydantic import ValidationError
from pydantic_core import to_json

from beatqueue.client.calls import Call
from beatqueue.client.endpoints import Endpoints
from beatqueue.client.errors import ApiError, Unavailable, error_of

DEFAULT_TIMEOUT_SECONDS = 30.0


class Client(Endpoints):
    """`url` is the dashboard's, with any prefix. `token` defaults to `BEATQUEUE_ADMIN_TOKEN`.

    Other keywords, such as `verify` and `headers`, go to httpx. A request is never repeated.
    """

    def __init__(
        self, url: str, token: str | None = None, *, timeout: float = DEFAULT_TIMEOUT_SECONDS, **options: Any
    ) -> None:
        self._http = httpx.Client(**_httpx_options(url, token, timeout, options))

    def send[T](self, call: Call[T]) -> T:
        with _reaching(self._http):
            return _read(call, self._http.send(_request(self._http, call)))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Endpoints):
    """As `Client`, with each method awaited."""

    def __init__(
        self, url: str, token: str | None = None, *, timeout: float = DEFAULT_TIMEOUT_SECONDS, **options: Any
    ) -> None:
        self._http = httpx.AsyncClient(**_httpx_options(url, token, timeout, options))

    async def send[T](self, call: Call[T]) -> T:
        with _reaching(self._http):
            return _read(call, await self._http.send(_request(self._http, call)))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _httpx_options(url: str, token: str | None, timeout: float, options: dict[str, Any]) -> dict[str, Any]:
    address = httpx.URL(url.strip())
    if address.scheme not in ("http", "https") or not address.host:
        raise ValueError("The URL must start with http:// or https://, as in http://127.0.0.1:8765.")
    path = address.path.rstrip("/").removesuffix("/api/admin")
    headers = httpx.Headers({"Content-Type": "application/json", "X-Requested-With": "beatqueue"})
    if token := (os.environ.get("BEATQUEUE_ADMIN_TOKEN", "") if token is None else token).strip():
        if not token.isprintable():
            raise ValueError("The token holds a line break or another control character.")
        headers.update({b"Authorization": f"Bearer {token}".encode()})
    headers.update(options.pop("headers", None) or {})
    base_url = address.copy_with(path=f"{path}/", query=None, fragment=None)
    return {"base_url": base_url, "headers": headers, "timeout": timeout, **options}


def _request(http: httpx.Client | httpx.AsyncClient, call: Call[Any]) -> httpx.Request:
    usual = http.timeout.read
    return http.build_request(
        call.method,
        call.path,
        params={name: _plain(value) for name, value in call.query.items() if value is not None},
        content=None
        if call.body is None
        else to_json(call.body, timedelta_mode="float", fallback=_zone_name),
        timeout=httpx.Timeout(usual, read=usual and usual + call.extra_seconds),
    )


def _plain(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value


def _zone_name(value: object) -> str:
    if not isinstance(value, tzinfo):
        raise TypeError(f"A {type(value).__name__} cannot be sent as JSON.")
    return str(value)


def _read[T](call: Call[T], response: httpx.Response) -> T:
    if not response.is_success:
        raise error_of(response)
    try:
        return call.read(response.content)
    except ValidationError:
        message = f"The answer of {response.url.path} is not beatqueue's. Check the URL and its prefix."
        raise ApiError(message, response.status_code, "unexpected_answer") from None


@contextmanager
def _reaching(http: httpx.Client | httpx.AsyncClient) -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        where, why = http.base_url.netloc.decode(), str(error) or type(error).__name__
        raise Unavailable(f"The admin API at {where} did not answer: {why}", code="unreachable") from error
