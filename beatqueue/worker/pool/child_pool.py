"""What Celery's requests take for a pool, inside a child."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

from celery.concurrency import solo
from celery.concurrency.base import BasePool

from beatqueue.broker.journal import RING_ENTRIES
from beatqueue.worker.delivery import Delivery
from beatqueue.worker.pool.coroutines import Coroutines, Job
from beatqueue.worker.pool.seat import EVERYTHING, Seat


class ChildPool(solo.TaskPool):  # type: ignore[misc]
    """Runs a sync task to its end, and only starts an async one."""

    def __init__(
        self,
        app: Any,
        seat: Seat,
        coroutines: Coroutines,
        options: Mapping[str, Any],
        before_slow_task: Callable[[], None],
    ) -> None:
        # Not solo's, which would send `worker_process_init` a second time.
        BasePool.__init__(self, 1, app=app)
        self.start()
        self.soft_time_limit: float | None = options.get("soft_timeout")
        self.time_limit: float | None = options.get("timeout")
        # By request. The dispatcher's own.
        self.deliveries: Mapping[Any, Delivery] = {}
        self._seat = seat
        self._coroutines = coroutines
        self._before_slow_task = before_slow_task
        self._unleased = count(EVERYTHING - 1, -1)
        self._pid = os.getpid()

    def on_apply(self, target: Any, args: Any, kwargs: Any, **options: Any) -> None:
        accept, report = options.get("accept_callback"), options.get("callback")
        delivery = self.deliveries.get(getattr(accept, "__self__", None))
        serial = (delivery and delivery.serial) or next(self._unleased)
        soft = options.get("soft_timeout") or self.soft_time_limit
        hard = options.get("timeout") or self.time_limit
        if accept:
            accept(self._pid, time.monotonic())
        if delivery and delivery.request.type in self._coroutines.task_names:
            self._seat.starts[serial % RING_ENTRIES] = time.monotonic()
            trace = partial(target, *args, **kwargs)
            self._coroutines.start(Job(delivery.request, trace, soft, hard, options["callback"]))
            return
        if not (delivery and delivery.quick):
            self._before_slow_task()
        try:
            self._seat.begin(serial, time.monotonic(), soft, hard)
            result = target(*args, **kwargs)
        finally:
            self._seat.end()
        if report:
            report(result)
