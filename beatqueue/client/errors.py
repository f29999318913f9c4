"""What a client raises."""

from typing import Any

import httpx
from pydantic import ValidationError

from beatqueue.client.wire import Failure


class ApiError(Exception):
    """`status` is None if there was no answer."""

    def __init__(self, message: str, status: int | None = None, code: str = "", details: Any = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.details = details


class Invalid(ApiError, ValueError):
    """The request was refused, and nothing changed."""


class Denied(ApiError):
    """The token is wrong, or may only read."""


class NotFound(ApiError, LookupError):
    """There is no such schedule, run, queue or task."""


class Conflict(ApiError):
    """It cannot be done as things stand, as when a job's last run is unfinished."""


class Unavailable(ApiError):
    """The API, its broker or its database is away. With no answer, a change may still have been made."""


_BY_STATUS: dict[int, type[ApiError]] = {
    **dict.fromkeys((400, 413, 414), Invalid),
    **dict.fromkeys((401, 403, 421), Denied),
    404: NotFound,
    409: Conflict,
    **dict.fromkeys((502, 503, 504), Unavailable),
}


def error_of(response: httpx.Response) -> ApiError:
    status = response.status_code
    try:
        problem = Failure.model_validate_json(response.content).error
    except ValidationError:
        # A 404 from some other app says nothing of any schedule.
        kind = _BY_STATUS.get(status, ApiError) if status != 404 else ApiError
        message = (
            f"{response.url.path} answered {status}, but not as beatqueue does. Check the URL and its prefix."
        )
        return kind(message, status, "unexpected_answer")
    return _BY_STATUS.get(status, ApiError)(problem.message, status, problem.code, problem.details)
