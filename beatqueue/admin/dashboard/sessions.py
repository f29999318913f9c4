"""Trading a token for a cookie, which scripts cannot read and which does not hold the token."""

from typing import Any

from fastapi import APIRouter, Request, Response

from beatqueue.admin.access import SESSION_SECONDS, Doorkeeper
from beatqueue.admin.errors import Refused
from beatqueue.admin.paths import prefix_of
from beatqueue.client.wire import Question

router = APIRouter()


class SignIn(Question):
    token: str


@router.post("/session", status_code=204)
async def sign_in(request: Request, response: Response, body: SignIn) -> None:
    doorkeeper: Doorkeeper = request.app.state.doorkeeper
    if (session := doorkeeper.open_session(body.token)) is None:
        raise Refused(401, "unauthorized", "That is not this app's token.")
    response.set_cookie(doorkeeper.cookie_name, session, SESSION_SECONDS, **_attributes(request))


@router.delete("/session", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    response.delete_cookie(request.app.state.doorkeeper.cookie_name, **_attributes(request))


def _attributes(request: Request) -> dict[str, Any]:
    # Behind a proxy that ends TLS, only the browser's own word shows it.
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    return {"path": prefix_of(request.scope) or "/", "httponly": True, "samesite": "lax", "secure": is_secure}
