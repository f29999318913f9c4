"""Who is asking: by bearer token, by the cookie that a token was traded for, or by the host app's hook."""

import hmac
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from celery.exceptions import ImproperlyConfigured
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

logger = logging.getLogger("beatqueue.admin")

SESSION_SECONDS = 12 * 3600
SHORTEST_SAFE_TOKEN = 16


@dataclass(frozen=True)
class Caller:
    """What an auth hook may return. `name` goes into the record of changes."""

    name: str
    read_only: bool = False


type Verdict = Caller | str | bool | None
type Hook = Callable[[Request], Verdict | Awaitable[Verdict]]


class _Key(NamedTuple):
    token: bytes
    holder: Caller

    def sign(self, text: str) -> str:
        return hmac.new(self.token, _encoded(f"beatqueue {text}"), "sha256").hexdigest()


class Doorkeeper:
    """It keeps no state, so a session made by one process holds on all, and ends when its token changes."""

    def __init__(self, namespace: str, token: str | None, read_token: str | None, hook: Hook | None) -> None:
        given = {Caller("admin token"): token, Caller("read-only token", read_only=True): read_token}
        self._keys = [
            _Key(_encoded(text.strip()), holder) for holder, text in given.items() if text and text.strip()
        ]
        self._hook = hook
        self._check()
        # Browsers share cookies between ports, and two dashboards must not sign each other out.
        self.cookie_name = f"beatqueue_{hmac.new(b'', _encoded(namespace), 'sha256').hexdigest()[:8]}"

    @property
    def takes_tokens(self) -> bool:
        return bool(self._keys)

    def by_bearer(self, request: Request) -> Caller | None:
        scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
        # Starlette read the header's bytes as Latin-1.
        key = self._key_for(token.encode("latin-1")) if scheme.lower() == "bearer" else None
        return key and _with_address(key.holder, request)

    def by_session(self, request: Request) -> Caller | None:
        ends, _, signature = request.cookies.get(self.cookie_name, "").partition(".")
        for key in self._keys:
            if hmac.compare_digest(_encoded(signature), key.sign(ends).encode()) and time.time() < int(ends):
                return _with_address(key.holder, request)
        return None

    async def by_hook(self, request: Request) -> Caller | None:
        if self._hook is None:
            return None
        # A plain hook may block. An async one only makes its coroutine there.
        verdict = await run_in_threadpool(self._hook, request)
        match await verdict if inspect.isawaitable(verdict) else verdict:
            case None | False | "":
                return None
            case True:
                return _with_address(Caller("a user of the host app"), request)
            case str(name):
                return Caller(name)
            case Caller() as caller:
                return caller
            case other:
                # An anonymous user or a redirect is true as well, and must not open the door.
                kind = type(other).__name__
                raise TypeError(f"The auth hook returned a {kind}. Return a name, a Caller, True or None.")

    def open_session(self, token: str) -> str | None:
        """The cookie's value, if the token is one of ours."""
        ends = str(int(time.time()) + SESSION_SECONDS)
        key = self._key_for(_encoded(token))
        return key and f"{ends}.{key.sign(ends)}"

    def _key_for(self, token: bytes) -> _Key | None:
        return next((key for key in self._keys if hmac.compare_digest(key.token, token.strip())), None)

    def _check(self) -> None:
        if self._hook is not None and not callable(self._hook):
            raise ImproperlyConfigured("auth must be a function that takes the request.")
        if not self._keys and self._hook is None:
            raise ImproperlyConfigured(
                "The admin app would be open to anyone. Set beatqueue_admin_token or BEATQUEUE_ADMIN_TOKEN, "
                "or pass your own check, as in create_app(app, auth=is_staff)."
            )
        if len({key.token for key in self._keys}) < len(self._keys):
            raise ImproperlyConfigured(
                "beatqueue_admin_read_token is the same as beatqueue_admin_token, so it could make changes. "
                "Give it a value of its own."
            )
        for key in self._keys:
            if len(key.token) < SHORTEST_SAFE_TOKEN:
                logger.warning(
                    "The %s is short enough to guess. Use `openssl rand -hex 24`.", key.holder.name
                )


def _with_address(caller: Caller, request: Request) -> Caller:
    return replace(caller, name=f"{caller.name} from {request.client.host}") if request.client else caller


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
