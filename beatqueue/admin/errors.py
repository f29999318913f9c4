"""Every error as a status, a stable code and a message that holds no secret."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from kombu.exceptions import OperationalError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from beatqueue.broker.errors import BrokerError, ConfigurationError
from beatqueue.masking import masked_text
from beatqueue.queues.errors import NotSwitched, ResultBackendError, UnknownQueue
from beatqueue.schedule.errors import (
    BrokerAway,
    DatabaseAway,
    SchemaMismatch,
    StillRunning,
    UnknownSchedule,
    WrongDatabase,
)

logger = logging.getLogger("beatqueue.admin")

MAX_MESSAGE_LENGTH = 2000
MAX_PROBLEMS_LISTED = 20
RETRY_AFTER_SECONDS = 2
DATABASE_TROUBLE = (DatabaseAway, WrongDatabase, SchemaMismatch)
BROKER_TROUBLE = (OperationalError, BrokerError, BrokerAway)

# The first match counts.
_KINDS: list[tuple[tuple[type[Exception], ...], int, str]] = [
    ((UnknownSchedule, UnknownQueue), 404, "not_found"),
    ((NotSwitched, ConfigurationError), 409, "not_supported"),
    (DATABASE_TROUBLE, 503, "database_unavailable"),
    (BROKER_TROUBLE, 503, "broker_unavailable"),
    ((ResultBackendError,), 503, "result_backend_unavailable"),
    ((ValueError,), 400, "invalid_request"),
]


class Refused(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        details: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message[:MAX_MESSAGE_LENGTH]
        self.details = details
        self.headers = headers

    def as_json(self) -> Response:
        # Escaped to ASCII, as the message may quote input that is not valid Unicode.
        body = json.dumps({"error": {"code": self.code, "message": self.message, "details": self.details}})
        return Response(body, self.status, self.headers, "application/json")


def refusal_for(error: Exception) -> Refused:
    match error:
        case Refused():
            return error
        case RequestValidationError():
            return _invalid(error)
        case StillRunning():
            return Refused(409, "still_running", str(error), {"runId": error.run_id})
        case HTTPException(status_code=status):
            code = "invalid_request" if status == 400 else HTTPStatus(status).name.lower()
            return Refused(status, code, str(error.detail), headers=error.headers)
    for kinds, status, code in _KINDS:
        if isinstance(error, kinds):
            headers = {"Retry-After": str(RETRY_AFTER_SECONDS)} if status == 503 else None
            return Refused(status, code, masked_text(str(error)[:MAX_MESSAGE_LENGTH]), headers=headers)
    logger.error("A request to the admin app failed.", exc_info=error)
    return Refused(500, "internal_error", "The admin app failed. Its log says why.")


def _invalid(error: RequestValidationError) -> Refused:
    """pydantic's own report would repeat the input, which may be secret."""
    problems = [
        {"field": "body", "problem": "It is not valid JSON"}
        if problem["type"] == "json_invalid"
        else {
            "field": ".".join(str(part)[:100] for part in problem["loc"][1:] or problem["loc"]),
            "problem": problem["msg"].removeprefix("Value error, ").rstrip("."),
        }
        for problem in error.errors()[:MAX_PROBLEMS_LISTED]
    ]
    message = " ".join(f"{problem['field']}: {problem['problem']}." for problem in problems)
    return Refused(400, "invalid_request", message, problems)
