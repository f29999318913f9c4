"""What each request passes before any route sees it. A route is closed unless it is named here."""

from collections.abc import Callable, Collection

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from beatqueue.admin import origins
from beatqueue.admin.access import Caller, Doorkeeper
from beatqueue.admin.errors import Refused
from beatqueue.admin.paths import escaped_route

MAX_BODY_BYTES = 2 * 2**20
MAX_BODY_BYTES_OF_STRANGERS = 4096
MAX_URL_BYTES = 16_384
_READS = ("GET", "HEAD", "OPTIONS")
_OPEN_ROUTES = ("/healthz", "/session")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        doorkeeper: Doorkeeper,
        allowed_hosts: Collection[str],
        on_error: Callable[[Request, Exception], Response],
    ) -> None:
        self._app = app
        self._doorkeeper = doorkeeper
        self._allowed_hosts = [origins.host_name(host) for host in allowed_hosts]
        self._on_error = on_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        has_answered = False

        async def send_guarded(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered = True
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        route, prefix = escaped_route(scope), scope.get("root_path", "").rstrip("/")
        state = {**scope.get("state", {}), "route": route, "caller": None, "has_session": False}
        request = Request({**scope, "root_path": prefix, "path": prefix + route, "state": state})
        try:
            is_open = route in _OPEN_ROUTES or route.startswith("/static/")
            receive = _limited(request, receive, MAX_BODY_BYTES_OF_STRANGERS if is_open else MAX_BODY_BYTES)
            origins.check_host(request, self._allowed_hosts)
            if not is_open:
                await self._admit(request)
            elif request.method not in _READS:
                origins.check_same_origin(request)
            # Every body is JSON, also from a `curl -d` that calls it a form.
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            await self._app(request.scope, receive, send_guarded)
        except ClientDisconnect:
            pass
        except Exception as error:
            if has_answered:
                raise
            await self._on_error(request, error)(request.scope, receive, send_guarded)
        return None

    async def _admit(self, request: Request) -> None:
        is_change = request.method not in _READS
        if (caller := self._doorkeeper.by_bearer(request)) is None:
            caller = self._doorkeeper.by_session(request)
            request.state.has_session = caller is not None
            if (caller := caller or await self._ask_hook(request)) is None:
                raise self._unknown()
            if is_change:
                origins.check_same_origin(request)
        request.state.caller = caller
        if is_change and caller.read_only:
            raise Refused(403, "read_only", "You may look, but not make changes.")

    async def _ask_hook(self, request: Request) -> Caller | None:
        try:
            return await self._doorkeeper.by_hook(request)
        except HTTPException:
            raise
        except Exception as error:
            # Or a ValueError of the host app's would be shown to a stranger as bad input.
            raise RuntimeError("The auth hook failed.") from error

    def _unknown(self) -> Refused:
        if self._doorkeeper.takes_tokens:
            message = "Send a valid token in the header `Authorization: Bearer <token>`."
            return Refused(401, "unauthorized", message, headers={"WWW-Authenticate": "Bearer"})
        return Refused(401, "unauthorized", "Sign in to the site first, as someone who may see this.")


def _limited(request: Request, receive: Receive, limit: int) -> Receive:
    if len(request.scope["path"]) + len(request.scope["query_string"]) > MAX_URL_BYTES:
        raise HTTPException(414, f"The URL is over {MAX_URL_BYTES:,} bytes.")
    too_large = HTTPException(413, f"The body is over {limit:,} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 20 or int(declared) > limit):
        raise too_large
    received = 0

    async def receive_some() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    return receive_some
