"""Paths under any prefix, and names in them that hold any character."""

from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Path
from pydantic import AfterValidator
from starlette.types import Scope

# A path parameter, which `escaped_route` left escaped.
Name = Annotated[str, AfterValidator(lambda text: unquote(text)), Path(description="Percent-encoded.")]


def prefix_of(scope: Scope) -> str:
    """As it goes into a link. Never `//host`, which would lead to another site."""
    prefix = quote(scope.get("root_path", "").strip("/"))
    return f"/{prefix}" if prefix else ""


def escaped_route(scope: Scope) -> str:
    """The path below the prefix, with each segment escaped.

    Servers decode `%2F` before routing. The job `a/logs` would then pass for the logs of the job `a`.
    """
    path, prefix = scope["path"], scope.get("root_path", "").rstrip("/")
    route = path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path
    sent = [unquote(part) for part in (scope.get("raw_path") or b"").decode("latin-1").split("/")]
    length, first = 0, len(sent)
    while first and length < len(route):
        first -= 1
        length += len(sent[first]) + 1
    segments = ["", *sent[first:]]
    if "/".join(segments) != route:
        segments = route.split("/")
    return "/".join(quote(segment, safe="", errors="replace") for segment in segments) or "/"
