"""Putting the admin app together."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from beatqueue.admin.access import Doorkeeper, Hook
from beatqueue.admin.api import cron, queues, status, tasks
from beatqueue.admin.dashboard import assets, pages, sessions
from beatqueue.admin.dashboard.rendering import error_page
from beatqueue.admin.desk import Desk
from beatqueue.admin.errors import refusal_for
from beatqueue.admin.gate import Gate
from beatqueue.client.wire import Failure
from beatqueue.settings import load_settings

_NOT_PAGES = ("/api/", "/metrics", "/healthz", "/openapi.json", "/session", "/static/")
_FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "Refused. Nothing was changed."},
    "503": {"model": Failure, "description": "The broker or the database is away."},
}


def create_app(
    app: Any, *, auth: Hook | None = None, token: str | None = None, allowed_hosts: Collection[str] = ("*",)
) -> FastAPI:
    """The API and dashboard of a Celery app, to serve or to mount under any prefix.

    It connects to nothing yet. With neither a token nor `auth`, it raises `ImproperlyConfigured`.

    :param auth: plain or async. Takes the request, and returns the user's name, a `Caller`, or None.
    :param token: in place of `beatqueue_admin_token`.
    :param allowed_hosts: the names that it answers to. Set them if `auth` trusts an address or a network.
    """
    settings = load_settings(app)
    doorkeeper = Doorkeeper(
        settings.namespace,
        token or (settings.admin_token and settings.admin_token.get_secret_value()) or None,
        (settings.admin_read_token and settings.admin_read_token.get_secret_value()) or None,
        auth,
    )
    admin = _Admin(
        title="beatqueue",
        summary="Schedules and queues of a Celery app. Times are in UTC, and lengths of time in seconds.",
        version=version("beatqueue"),
        # Their pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=_FAILURES,
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), _leave_to_gate),
        generate_unique_id_function=lambda route: route.name,
        lifespan=_closing,
    )
    admin.state.desk, admin.state.doorkeeper = Desk(app, settings.namespace), doorkeeper
    hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
    admin.add_middleware(Gate, doorkeeper, hosts, _explain)
    for routes in (cron, queues, tasks):
        admin.include_router(routes.router, prefix="/api/admin")
    admin.include_router(status.router)
    for routes in (pages, sessions, assets):
        admin.include_router(routes.router, include_in_schema=False)
    return admin


class _Admin(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema


def _explain(request: Request, error: Exception) -> Response:
    refused = refusal_for(error)
    is_page = request.method == "GET" and not request.state.route.startswith(_NOT_PAGES)
    return error_page(request, refused) if is_page else refused.as_json()


async def _leave_to_gate(request: Request, error: Exception) -> Response:
    raise error


@asynccontextmanager
async def _closing(admin: FastAPI) -> AsyncIterator[None]:
    yield
    admin.state.desk.close()
