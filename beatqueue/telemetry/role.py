"""What this process is. A forked child inherits the answers, and tells by the pid which are its own."""

from typing import Any


class Role:
    # Of a worker or a scheduler.
    app: Any = None
    worker_pid: int | None = None
    scheduler_thread: int | None = None
    # The process that offers to report the queues' gauges.
    reporter_pid: int | None = None
    # Whether a worker's main process will have metrics, so that its children need not offer.
    parent_has_metrics = False
