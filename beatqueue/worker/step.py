"""The bootstep that puts beatqueue inside a worker, from its start to its end."""

import atexit
import logging
import os
import sys
from typing import Any

from celery import bootsteps, signals
from celery.exceptions import WorkerShutdown, WorkerTerminate
from celery.platforms import EX_FAILURE

from beatqueue.broker.durability import enforce
from beatqueue.broker.errors import BrokerError, UnsafeServer
from beatqueue.broker.fetching import Holder
from beatqueue.broker.keeper import Brief
from beatqueue.broker.leases import Profile
from beatqueue.broker.reaping import reap
from beatqueue.transport.transport import Transport
from beatqueue.worker import patience, remote_control
from beatqueue.worker.intake import Intake
from beatqueue.worker.keeper_process import KeeperProcess

logger = logging.getLogger("beatqueue.worker")


class BeatqueueStep(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def include_if(self, consumer: Any) -> bool:
        return isinstance(consumer.conninfo.transport, Transport)

    def create(self, consumer: Any) -> None:
        self._server = server = consumer.conninfo.transport.server
        self._keeper = KeeperProcess()
        self._journal = self._keeper.journal
        profile = Profile(consumer.hostname, server.options.lease_seconds, server.options.max_deliveries)
        self._holder = Holder(server, profile, self._journal.has_started)
        self._intake = remote_control.intakes[consumer] = Intake(consumer, self._holder, self._journal)
        self._has_started = False
        self._pid = os.getpid()

        consumer.on_task_request = self._intake.dispatcher.admit
        conf = consumer.app.conf
        # Running tasks count against the prefetch across a reconnect, so there is nothing to reduce.
        conf.worker_enable_prefetch_count_reduction = False
        # They also keep their leases, so nobody else will run them.
        conf.worker_cancel_long_running_tasks_on_connection_loss = False
        on_startup = conf.broker_connection_retry_on_startup
        waits_at_start = conf.broker_connection_retry if on_startup is None else on_startup
        patience.workers[self] = lambda: waits_at_start or self._has_started or os.getpid() != self._pid
        self._hear_of_shutdown(consumer.controller)
        if self._intake.dispatcher.watch.is_solo or self._intake.dispatcher.watch.has_threads:
            consumer.cancel_active_requests = self._cancel_in_process

    def start(self, consumer: Any) -> None:
        if not self._has_started:
            self._check_server(consumer)
            self._holder.enlist()
            is_solo = self._intake.dispatcher.watch.is_solo
            server, name = self._server, self._holder.leases.holder
            self._keeper.start(Brief(server.address, server.options, name, self._pid, is_solo))
            self._spare_jobs_from_flush(consumer.pool)
            self._has_started = True
        channel = consumer.task_consumer.channel
        self._intake.start(channel)
        channel.readers[consumer.task_consumer] = self._intake

    def stop(self, consumer: Any) -> None:
        self._intake.stop()

    def shutdown(self, consumer: Any) -> None:
        if patience.workers.pop(self, None) is None:
            return
        self._journal.begin_shutdown()
        self._intake.stop()
        watch = self._intake.dispatcher.watch
        if watch.has_threads and watch.running:
            # Threads cannot be cut short, and the interpreter waits for them before it exits.
            atexit.register(self._leave)
        else:
            self._leave()

    def _leave(self) -> None:
        self._keeper.stop()
        if not self._has_started:
            return
        try:
            reap(self._holder.leases, self._journal)
            self._server.call("ZREM", self._server.keys.promoters, self._holder.leases.holder)
        except BrokerError as error:
            logger.warning("Leases were not handed back, so they will run out by themselves. %s", error)

    def _check_server(self, consumer: Any) -> None:
        try:
            facts = enforce(self._server)
        except UnsafeServer as error:
            logger.critical("%s", error)
            raise WorkerShutdown(1) from None
        found = f"{facts}; " if facts else ""
        lease_seconds = self._server.options.lease_seconds
        line = f"beatqueue is active on {self._server.address}: {found}leases of {lease_seconds:g} s."
        # Like the banner, it shows at the default log level too.
        if logger.isEnabledFor(logging.INFO):
            logger.info("%s", line)
        elif not getattr(consumer.controller, "quiet", True):
            print(line, file=sys.__stdout__, flush=True)

    def _hear_of_shutdown(self, worker: Any) -> None:
        """The keeper then hands back unstarted tasks, even while a task holds the worker's only thread."""
        self._hostname = worker.hostname
        signals.worker_shutting_down.connect(self._on_shutting_down)
        wait_for_soft_shutdown = worker.wait_for_soft_shutdown

        # In a cold shutdown, the signal comes only after this wait.
        def begin_then_wait() -> None:
            self._on_shutting_down(self._hostname)
            wait_for_soft_shutdown()

        worker.wait_for_soft_shutdown = begin_then_wait

    def _on_shutting_down(self, sender: str, **_: Any) -> None:
        if sender == self._hostname:
            self._intake.dispatcher.is_open = False
            self._journal.begin_shutdown()

    def _cancel_in_process(self) -> None:
        """On these pools Celery's cold stop raises `NotImplementedError`, which on solo fails the task."""
        watch = self._intake.dispatcher.watch
        if watch.is_solo and watch.running:
            raise WorkerTerminate(EX_FAILURE)

    def _spare_jobs_from_flush(self, pool: Any) -> None:
        """On a stop or a reconnect, Celery forgets every job that a child has not confirmed yet."""
        if (flush := pool.flush) is None:
            return

        def stop_then_flush() -> None:
            self._intake.stop()
            flush()
            self._intake.dispatcher.watch.keep_waiting_for_jobs()

        pool.flush = stop_then_flush
