"""What a cron job is given."""

import json
import logging
from dataclasses import dataclass, field
from datetime import UTC, datetime
from threading import Event
from typing import Any

from beatqueue.masking import masked, without_named_secrets
from beatqueue.schedule.worker.run_log import ALREADY_KEPT, MAX_BYTES, current_log

logger = logging.getLogger("beatqueue.cron")


@dataclass(frozen=True)
class CronContext:
    """In a test, `CronContext("id")` is enough to call a job with."""

    job_id: str
    #: The slot, in UTC, and not the start. For a manual run, when it was triggered.
    scheduled_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    manual: bool = False
    #: Counts from 1.
    attempt: int = 1
    app: Any = None
    #: Set at the timeout, and when a shutdown stops waiting.
    cancelled: Event = field(default_factory=Event)
    _log: Any = field(default_factory=current_log.get, repr=False)

    def log(self, *values: object) -> None:
        """Add a line to the run's log and, at INFO, to the server's. Secrets are masked in both."""
        line = " ".join(map(_as_text, without_named_secrets(values)))[:MAX_BYTES]
        if self._log is not None:
            self._log.add(line)
        if logger.isEnabledFor(logging.INFO):
            # A line break or an escape sequence must not pass for a line of the server's own.
            shown = line if line.isprintable() else repr(line)[1:-1]
            logger.info("[%s] %s", self.job_id, shown, extra={"cron": self.job_id, ALREADY_KEPT: True})


def _as_text(value: object) -> str:
    try:
        plain = masked(value)
        return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    except Exception:
        return f"<{type(value).__name__} that cannot be shown>"
