"""The lines that a run logs, within bounds."""

import logging
from contextvars import ContextVar
from typing import Any

from beatqueue.masking import masked, masked_text
from beatqueue.schedule.names import storable

MAX_LINES = 500
MAX_BYTES = 64 * 1024
# Marks a record whose line the run's log has been given directly.
ALREADY_KEPT = "beatqueue_in_run_log"
# Celery's task loggers do not pass their records on to the root.
_LOGGERS = (None, "celery.task")
# Celery's own account of the task's end, which the history has in fields of its own.
_TRACER = "celery.app.trace"

current_log: ContextVar[RunLog | None] = ContextVar("beatqueue_run_log", default=None)


class RunLog(logging.Handler):
    """Takes the records of one run's thread, greenlet or coroutines, at the levels that the worker logs."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[str] = []
        self._room = MAX_BYTES
        self._left_out = 0
        self._last_record: logging.LogRecord | None = None

    @property
    def lines(self) -> list[str]:
        more = self._left_out
        return self._lines + ([f"... {more} more line{'' if more == 1 else 's'}"] if more else [])

    def attach(self) -> None:
        current_log.set(self)
        for name in _LOGGERS:
            logging.getLogger(name).addHandler(self)

    def detach(self) -> None:
        current_log.set(None)
        for name in _LOGGERS:
            logging.getLogger(name).removeHandler(self)
        self.close()

    def add(self, line: str) -> None:
        if self._is_full():
            self._left_out += 1
            return
        content = storable(line).encode()
        self._lines.append(content[: self._room].decode(errors="ignore"))
        self._room -= len(content)

    def filter(self, record: logging.LogRecord) -> bool:
        if current_log.get() is not self or record is self._last_record:
            return False
        self._last_record = record
        return record.name != _TRACER and not hasattr(record, ALREADY_KEPT)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.add("" if self._is_full() else _line(record))
        except Exception:
            self.handleError(record)

    def _is_full(self) -> bool:
        return len(self._lines) >= MAX_LINES or self._room <= 0


def _line(record: logging.LogRecord) -> str:
    def hidden(value: Any) -> Any:
        return masked(value) if isinstance(value, dict | list) else value

    args = tuple(map(hidden, record.args)) if isinstance(record.args, tuple) else record.args
    text = str(hidden(record.msg)) % args if args else str(hidden(record.msg))
    if record.exc_info:
        text += "\n" + logging.Formatter().formatException(record.exc_info)
    return f"{record.levelname} {masked_text(text[:MAX_BYTES])}"
