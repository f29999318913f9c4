"""Saying so when a worker has schedules and nothing is sending them."""

from contextlib import suppress
from typing import Any

from celery import bootsteps

from beatqueue.broker.errors import BrokerError
from beatqueue.broker.server import Server
from beatqueue.schedule import tenure
from beatqueue.schedule.trouble import Trouble

# Also the time that a scheduler which starts with the worker has to show itself.
LOOK_EVERY_SECONDS = 20


class Vigil(bootsteps.StartStopStep):  # type: ignore[misc]
    """Subclassed for each worker, to give it these two."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    server: Server
    namespace: str

    def create(self, consumer: Any) -> None:
        self._timer: Any = None
        self._no_scheduler = Trouble(
            "No scheduler is running, so the schedules of %r are not being sent. Set beat_scheduler to "
            "'beatqueue:Scheduler', and run `celery beat` or `celery worker -B`.",
            "A scheduler is running.",
        )

    def start(self, consumer: Any) -> None:
        self._timer = consumer.timer.call_repeatedly(LOOK_EVERY_SECONDS, self._look)

    def stop(self, consumer: Any) -> None:
        if self._timer is not None:
            self._timer.cancel()

    shutdown = stop

    def _look(self) -> None:
        with suppress(BrokerError):
            record = tenure.read(self.server.call, self.server.keys.own(tenure.record_name(self.namespace)))
            if record.now - record.alive_at > LOOK_EVERY_SECONDS * 1_000_000:
                self._no_scheduler.report(self.namespace)
            else:
                self._no_scheduler.clear()
