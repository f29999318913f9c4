"""Sends the tasks, and remembers which sends returned."""

import threading
import time
from contextlib import nullcontext
from random import Random
from typing import Any

from kombu.exceptions import OperationalError
from redis import RedisError

from beatqueue.queues.connection import has_switched
from beatqueue.transport.batch import batched
from chaos.plan import Plan

BATCH_SIZES = (1, 1, 10, 100)
PAUSE_SECONDS = 0.02


class Producer(threading.Thread):
    def __init__(self, app: Any, plan: Plan) -> None:
        super().__init__(daemon=True)
        # It stops once this many sends have returned, until the number is raised.
        self.allowance = 0
        self.accepted = 0
        self.attempted = 0
        # A send that raised may or may not have landed. It is never made again.
        self.doubtful: set[int] = set()
        self.stopping = threading.Event()
        self._app, self._plan = app, plan
        self._batches = has_switched(app)
        self._chance = Random(f"tasks {plan.seed}")

    def run(self) -> None:
        while self.accepted < self._plan.tasks and not self.stopping.is_set():
            if (room := min(self.allowance, self._plan.tasks) - self.accepted) <= 0:
                time.sleep(PAUSE_SECONDS)
                continue
            size = min(self._chance.choice(BATCH_SIZES), room) if self._batches else 1
            numbers = range(self.attempted, self.attempted + size)
            self.attempted += size
            try:
                self._send(numbers)
                self.accepted += size
            except OperationalError, RedisError, OSError:
                self.doubtful.update(numbers)
                time.sleep(PAUSE_SECONDS)

    def _send(self, numbers: range) -> None:
        with (
            self._app.producer_or_acquire() as producer,
            batched(producer) if len(numbers) > 1 else nullcontext(),
        ):
            for number in numbers:
                name, options = self._plan.draw_task(number, self._chance, time.time())
                if self._plan.limit_key(number) is None:
                    self._app.send_task(name, producer=producer, **options)
                else:
                    # `send_task` would bypass the limit.
                    self._app.tasks[name].apply_async(producer=producer, **options)
