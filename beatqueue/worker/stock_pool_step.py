"""The bootstep of a worker on one of Celery's own pools."""

from typing import Any

from celery.exceptions import WorkerTerminate
from celery.platforms import EX_FAILURE

from beatqueue.transport.channel import Channel
from beatqueue.worker.intake import Intake
from beatqueue.worker.step import WorkerStep


class StockPoolStep(WorkerStep):
    _intake: Intake
    _has_spared_jobs = False

    def create_intake(self, consumer: Any) -> Intake:
        intake = Intake(consumer, self._holder, self._journal)
        consumer.on_task_request = intake.dispatcher.admit
        watch = intake.dispatcher.watch
        self._blocks_while_running = watch.is_solo
        if watch.is_solo or watch.has_threads or consumer.pool.is_green:
            consumer.cancel_active_requests = self._cancel_in_process
        return intake

    def start_intake(self, consumer: Any, channel: Channel) -> None:
        if not self._has_spared_jobs:
            self._has_spared_jobs = True
            self._spare_jobs_from_flush(consumer.pool)
        self._intake.start(channel)

    def stop_starting_tasks(self) -> None:
        self._intake.dispatcher.is_open = False

    def has_tasks_that_outlive_it(self) -> bool:
        """Threads cannot be cut short, and the interpreter waits for them before it exits."""
        watch = self._intake.dispatcher.watch
        return watch.has_threads and bool(watch.running)

    def _cancel_in_process(self) -> None:
        """On these pools Celery's cold stop raises in its signal handler, and on solo fails the task."""
        watch = self._intake.dispatcher.watch
        if watch.is_solo and watch.running:
            raise WorkerTerminate(EX_FAILURE)
        for request in list(watch.running) if watch.pool.is_green else ():
            watch.pool.terminate_job(request.worker_pid)
        # Celery would now wait for the pool inside the handler, which may have interrupted a lock.
        watch.pool.stop = lambda: None

    def _spare_jobs_from_flush(self, pool: Any) -> None:
        """On a stop or a reconnect, Celery forgets every job that a child has not confirmed yet."""
        if (flush := pool.flush) is None:
            return

        def stop_then_flush() -> None:
            self._intake.stop()
            flush()
            self._intake.dispatcher.watch.keep_waiting_for_jobs()

        pool.flush = stop_then_flush
