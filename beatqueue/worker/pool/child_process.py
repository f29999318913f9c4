"""A child, as its parent sees it."""

import os
import signal
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NamedTuple

import billiard
from celery import signals

from beatqueue.broker.fetching import Holder
from beatqueue.worker.pool.orders import Order
from beatqueue.worker.pool.seat import EVERYTHING, UNWIND_SECONDS, Seat


class Cut(NamedTuple):
    """A task that the parent has told to stop."""

    serial: int
    # None if it was terminated on request.
    time_limit: float | None
    kill_at: float


def receivers_of_moved_signals() -> set[object]:
    """Of the signals that prefork sends in the parent, and this pool in its children."""
    moved = (signals.task_received, signals.task_revoked, signals.task_rejected, signals.task_unknown)
    return {key for each in moved for key, _ in each.receivers}


class ChildProcess:
    def __init__(
        self, index: int, seat: Seat, holder: Holder, main: Callable[[Seat, Holder, Connection], None]
    ) -> None:
        self.index = index
        self.seat = seat
        self.holder = holder
        self.cut: Cut | None = None
        self.warned_at_serial = 0
        self.has_orders = False
        self.receivers = receivers_of_moved_signals()
        seat.journal.holder = holder.leases.holder
        self._pipe, far_end = Pipe()
        self._process = billiard.get_context("fork").Process(target=main, args=(seat, holder, far_end))
        # As on prefork, for log lines and for %i and %I in the name of the log file.
        self._process.name = self._process.name.replace("Process", "PoolWorker")
        self._process.index = index
        self._process.daemon = True
        self._process.start()
        far_end.close()
        self.pid: int = self._process.pid
        self.sentinel: int = self._process.sentinel
        # A child whose task holds the interpreter reads nothing, and must not hold up its parent.
        self._sender = ThreadPoolExecutor(1, "beatqueue-orders")

    @property
    def exit_code(self) -> int | None:
        code: int | None = self._process.exitcode
        return code

    @property
    def is_retiring(self) -> bool:
        return self.seat.journal.shutting_down

    def tell(self, order: Order) -> None:
        self._sender.submit(self._pipe.send, order)

    def read_totals(self) -> Counter[str]:
        """The tasks that it has started since the last call, by name."""
        totals: Counter[str] = Counter()
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                totals.update(self._pipe.recv())
        return totals

    def retire(self) -> None:
        """It ends once its running tasks have. Safe in a signal handler."""
        self.seat.journal.begin_shutdown()

    def cut_short(self, serial: int, number: int, time_limit: float | None = None) -> None:
        # SIGUSR1 only raises an exception that the task may catch.
        if number != signal.SIGUSR1:
            self.cut = Cut(serial, time_limit, time.monotonic() + UNWIND_SECONDS)
        if not self.seat.must_end_at_once:
            self.seat.doom(serial)
        if number in (signal.SIGTERM, signal.SIGUSR1):
            self.signal(number)
        else:
            self.signal_if_doomed(number)

    def cut_everything_short(self) -> None:
        self.retire()
        if not self.seat.must_end_at_once:
            self.cut_short(EVERYTHING, signal.SIGTERM)

    def signal_if_doomed(self, number: int) -> None:
        """The child is held still meanwhile, so that the signal cannot hit its next task."""
        self.signal(signal.SIGSTOP)
        if self.exit_code is None:
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if self.seat.is_doomed or self.seat.must_end_at_once:
            self.signal(number)
        self.signal(signal.SIGCONT)

    def signal(self, number: int) -> None:
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def close(self) -> None:
        self._sender.shutdown(wait=False, cancel_futures=True)
        self._pipe.close()
        self._process.join()
