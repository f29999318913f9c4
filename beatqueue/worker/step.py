"""The bootstep that puts beatqueue inside a worker, from its start to its end."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from celery import bootsteps, signals
from celery.exceptions import WorkerShutdown

from beatqueue.broker.durability import enforce
from beatqueue.broker.errors import BrokerError, UnsafeServer
from beatqueue.broker.fetching import Holder
from beatqueue.broker.housekeeping import resign
from beatqueue.broker.keeper import Brief
from beatqueue.broker.leases import Profile
from beatqueue.broker.reaping import reap
from beatqueue.transport.channel import Channel
from beatqueue.transport.transport import Transport
from beatqueue.worker import patience, remote_control
from beatqueue.worker.keeper_process import KeeperProcess

logger = logging.getLogger("beatqueue.worker")


class WorkerStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """What a worker does whatever its pool."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    is_for_our_pool = False

    def include_if(self, consumer: Any) -> bool:
        # An app keeps its steps, and may start workers with different pools.
        is_for_its_pool = hasattr(consumer.pool, "beatqueue_step") == self.is_for_our_pool
        return is_for_its_pool and isinstance(consumer.conninfo.transport, Transport)

    def create(self, consumer: Any) -> None:
        self._server = server = consumer.conninfo.transport.server
        self._keeper = KeeperProcess()
        self._journal = self._keeper.journal
        profile = Profile(consumer.hostname, server.options.lease_seconds, server.options.max_deliveries)
        self._holder = Holder(server, profile, self._journal.has_started)
        self._has_started = self._blocks_while_running = False
        self._intake = remote_control.intakes[consumer] = self.create_intake(consumer)
        self._pid = os.getpid()

        conf = consumer.app.conf
        # Running tasks count against the prefetch across a reconnect, so there is nothing to reduce.
        conf.worker_enable_prefetch_count_reduction = False
        # They also keep their leases, so nobody else will run them.
        conf.worker_cancel_long_running_tasks_on_connection_loss = False
        on_startup = conf.broker_connection_retry_on_startup
        waits_at_start = conf.broker_connection_retry if on_startup is None else on_startup
        self._waits_at_start = waits_at_start
        patience.workers[self] = self._waits
        self._hear_of_shutdown(consumer.controller)

    def create_intake(self, consumer: Any) -> remote_control.Intake:
        raise NotImplementedError

    def start_intake(self, consumer: Any, channel: Channel) -> None:
        raise NotImplementedError

    def stop_starting_tasks(self) -> None:
        """Runs in a signal handler."""
        raise NotImplementedError

    def wait_for_soft_shutdown(self, wait: Callable[[], None]) -> None:
        wait()

    def has_tasks_that_outlive_it(self) -> bool:
        return False

    def start(self, consumer: Any) -> None:
        if not self._has_started:
            self._check_server(consumer)
            self._holder.enlist()
            server, name = self._server, self._holder.leases.holder
            self._keeper.start(
                Brief(server.address, server.options, name, self._pid, self._blocks_while_running)
            )
            # A full collection would pause the worker for tens of milliseconds, to look at its own code.
            gc.freeze()
            self._has_started = True
        channel = consumer.task_consumer.channel
        self.start_intake(consumer, channel)
        channel.readers[consumer.task_consumer] = self._intake

    def stop(self, consumer: Any) -> None:
        self._intake.stop()

    def shutdown(self, consumer: Any) -> None:
        if patience.workers.pop(self, None) is None:
            return
        self._journal.begin_shutdown()
        self._intake.stop()
        if self.has_tasks_that_outlive_it():
            atexit.register(self._leave)
        else:
            self._leave()

    def _waits(self) -> bool:
        if patience.is_stopping():
            # A warm stop sees its tasks to their end, which the server must hear of.
            return os.getpid() == self._pid and bool(self._holder.tokens)
        return self._waits_at_start or self._has_started or os.getpid() != self._pid

    def _leave(self) -> None:
        self._keeper.stop()
        if not self._has_started:
            return
        try:
            reap(self._holder.leases, self._journal)
            resign(self._server, self._holder.leases.holder)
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
            self.wait_for_soft_shutdown(wait_for_soft_shutdown)

        worker.wait_for_soft_shutdown = begin_then_wait

    def _on_shutting_down(self, sender: str, **_: Any) -> None:
        if sender == self._hostname:
            self.stop_starting_tasks()
            self._journal.begin_shutdown()
