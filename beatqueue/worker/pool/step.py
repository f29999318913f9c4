"""The bootstep of a worker whose children fetch for themselves."""

from typing import Any

from celery.worker import state

from beatqueue.transport.channel import Channel
from beatqueue.worker import remote_control
from beatqueue.worker.pool.foreman import COMMANDS, Foreman
from beatqueue.worker.pool.supervisor import Supervisor
from beatqueue.worker.step import WorkerStep

for _name in COMMANDS:
    remote_control.let_intakes_wrap(_name)


class _Running:
    """Stands in for the children's tasks, since a soft shutdown only waits if there are some."""


class PoolStep(WorkerStep):
    is_for_our_pool = True

    def create_intake(self, consumer: Any) -> Foreman:
        self._supervisor = consumer.pool.supervisor = Supervisor(consumer, self._holder, self._keeper)
        self._foreman = Foreman(consumer, self._holder, self._supervisor)
        consumer.create_task_handler = lambda: self._foreman.on_broadcast
        consumer.cancel_active_requests = self._supervisor.cut_all_short
        self._running = _Running()
        return self._foreman

    def start_intake(self, consumer: Any, channel: Channel) -> None:
        self._foreman.start(channel)

    def stop_starting_tasks(self) -> None:
        self._supervisor.begin_shutdown()

    def wait_for_soft_shutdown(self, wait: Any) -> None:
        if any(child.seat.running or child.seat.coroutines for child in self._supervisor.children):
            state.active_requests.add(self._running)
        try:
            wait()
        finally:
            state.active_requests.discard(self._running)
