"""Reporting a lasting condition without flooding the log."""

import logging

from beatqueue.schedule.clock import MINUTE, monotonic

logger = logging.getLogger(__name__)

REMIND_EVERY = MINUTE


class Trouble:
    def __init__(self, message: str, all_clear: str) -> None:
        self._message = message
        self._all_clear = all_clear
        self._reported_at: int | None = None
        # The last value reported, while the condition lasts.
        self.cause: str | None = None

    def report(self, *values: object) -> None:
        self.cause = str(values[-1])
        if self._reported_at is None or monotonic() - self._reported_at > REMIND_EVERY:
            self._reported_at = monotonic()
            logger.warning(self._message, *values)

    def clear(self) -> None:
        if self._reported_at is not None:
            self._reported_at = self.cause = None
            logger.warning(self._all_clear)
