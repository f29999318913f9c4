"""The Celery app that every contender runs."""

import time
from typing import Any

from celery import Celery

from benchmarks.ledger import Ledger


def build_task(settings: dict[str, Any], ledger: Ledger) -> Any:
    """Return the only task of a new app."""

    def work(number: int, seconds: float = 0, payload: str = "") -> None:
        if seconds:
            time.sleep(seconds)
        ledger.record(number)

    app = Celery("benchmark")
    app.conf.update(settings)
    return app.task(work, name="work", shared=False, lazy=False)
