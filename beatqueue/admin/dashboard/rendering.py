"""From a template to a response. Everything is escaped unless it is `Markup`."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from beatqueue.admin.dashboard.assets import DIGEST
from beatqueue.admin.dashboard.formats import FILTERS
from beatqueue.admin.errors import Refused
from beatqueue.admin.paths import prefix_of
from beatqueue.client.calls import segment

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(FILTERS, segment=lambda name: segment(name) if name.strip() else "%20")


class Links:
    """Paths only: the scheme and host that a proxy shows may not be those that we see."""

    def __init__(self, request: Request) -> None:
        self.prefix = prefix_of(request.scope)
        self._request = request

    def to(self, page: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self.prefix}/{page}{'?' if given else ''}{given}"

    def here(self, /, **changes: object) -> str:
        return self.to(self._request.state.route.lstrip("/"), **{**self._request.query_params, **changes})

    def asset(self, name: str) -> str:
        return f"{self.prefix}/static/{DIGEST}/{name}"


def render(
    request: Request,
    template: str,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    **values: Any,
) -> HTMLResponse:
    caller = request.state.caller
    html = _templates.get_template(f"{template}.html").render(
        links=Links(request),
        route=request.state.route,
        query=request.query_params,
        caller=caller,
        may_change=caller and not caller.read_only,
        has_session=request.state.has_session,
        app_name=caller and request.app.state.desk.name,
        **values,
    )
    return HTMLResponse(html.encode(errors="backslashreplace"), status, headers)


def error_page(request: Request, refused: Refused) -> HTMLResponse:
    template = "error" if request.state.caller else "door"
    asks_for_token = refused.status == 401 and request.app.state.doorkeeper.takes_tokens
    return render(
        request, template, refused.status, refused.headers, refused=refused, asks_for_token=asks_for_token
    )
