"""Keeps the right number of children alive, enforces their time limits, and stops them."""

import signal
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from multiprocessing.connection import wait
from typing import Any

from celery.worker import state

from beatqueue.broker.fetching import Holder
from beatqueue.settings import load_settings
from beatqueue.worker.keeper_process import KeeperProcess
from beatqueue.worker.pool import remains
from beatqueue.worker.pool.awaiting import find_async_tasks
from beatqueue.worker.pool.buckets import Buckets
from beatqueue.worker.pool.child import run_child
from beatqueue.worker.pool.child_process import ChildProcess
from beatqueue.worker.pool.seat import EVERYTHING, Seat
from beatqueue.worker.pool.solitude import Solitude

TICK_SECONDS = 0.05
# A child that cannot even start is not replaced any faster than this.
CRASH_PAUSE_SECONDS = 1.0


class Supervisor:
    def __init__(self, consumer: Any, holder: Holder, keeper: KeeperProcess) -> None:
        self.size: int = consumer.pool.limit
        self.children: list[ChildProcess] = []
        self.on_start: Callable[[ChildProcess], None] = lambda child: None
        self.on_exit: Callable[[ChildProcess], None] = lambda child: None
        # By process id: the serial that a remote command saw running there.
        self.seen_running: dict[int, int] = {}
        self._consumer = consumer
        self._holder = holder
        self._keeper = keeper
        tasks = consumer.app.tasks
        most_coroutines = load_settings(consumer.app).async_concurrency
        self._main = partial(run_child, consumer, Buckets(tasks), find_async_tasks(tasks), most_coroutines)
        self._free_seats: list[Seat] = []
        self._solitude = Solitude()
        self._fill_at = 0.0
        self._is_stopping = False

    def tick(self) -> None:
        for child in self.children.copy():
            has_exited = child.exit_code is not None
            self.collect_totals(child)
            if has_exited:
                self._see_off(child)
            else:
                self._enforce(child)
        self.fill()
        self._solitude.arrange([child.seat for child in self.children])

    def collect_totals(self, child: ChildProcess) -> None:
        if totals := child.read_totals():
            state.total_count.update(totals)
            state.all_total_count[0] += totals.total()

    def fill(self) -> None:
        while self._is_short() and time.monotonic() >= self._fill_at:
            seat = self._free_seats.pop() if self._free_seats else Seat(self._keeper.add_journal())
            taken = {child.index for child in self.children}
            holder = Holder(self._holder.leases.server, self._holder.profile, seat.journal.has_started)
            child = ChildProcess(
                next(index for index in count() if index not in taken), seat, holder, self._main
            )
            self.children.append(child)
            if self._is_stopping:
                child.retire()
            self.on_start(child)

    def grow(self, more: int) -> None:
        self.size += more
        self.fill()

    def shrink(self, fewer: int) -> None:
        idle = [child for child in self._working if not (child.seat.running or child.seat.coroutines)]
        if not idle:
            raise ValueError("Can't shrink pool. All processes busy!")
        for child in idle[:fewer]:
            child.retire()
            self.size -= 1

    def terminate(self, pid: int, number: int) -> None:
        for child in self.children:
            if child.pid == pid and (serial := self.seen_running.get(pid) or child.seat.running):
                child.cut_short(serial, number)

    # These two run in signal handlers.

    def begin_shutdown(self) -> None:
        self._is_stopping = True
        for child in self.children:
            child.retire()

    def cut_all_short(self) -> None:
        self.begin_shutdown()
        for child in self.children:
            child.cut_everything_short()

    def join(self) -> None:
        self.begin_shutdown()
        while self.children:
            wait([child.sentinel for child in self.children], TICK_SECONDS)
            self.tick()
            # The event loop has ended, and the events of lost tasks would wait for it.
            if self._consumer.event_dispatcher:
                self._consumer.event_dispatcher.flush()

    def _is_short(self) -> bool:
        # Each place may also have one child that only sees its coroutines to their end.
        return not self._is_stopping and len(self._working) < self.size and len(self.children) < 2 * self.size

    @property
    def _working(self) -> list[ChildProcess]:
        # One that is retiring counts until its sync task has ended.
        return [child for child in self.children if not child.is_retiring or child.seat.running]

    def _enforce(self, child: ChildProcess) -> None:
        seat, serial = child.seat, child.seat.running
        if cut := child.cut:
            if seat.was_cut and cut.serial != EVERYTHING:
                remains.settle_cut(self._consumer, child)
            elif cut.serial not in (serial, EVERYTHING) and not seat.was_cut:
                child.cut = None
            elif time.monotonic() > cut.kill_at:
                child.signal_if_doomed(signal.SIGKILL)
        elif seat.is_past_hard_limit and seat.running == serial:
            child.cut_short(serial, signal.SIGTERM, time_limit=seat.time_limits[1])
        elif seat.is_past_soft_limit and child.warned_at_serial != serial:
            child.warned_at_serial = serial
            soft_limit = seat.time_limits[0]
            child.signal(signal.SIGUSR1)
            remains.report_soft_limit(self._consumer, child, serial, soft_limit)

    def _see_off(self, child: ChildProcess) -> None:
        self.children.remove(child)
        self.on_exit(child)
        child.close()
        if child.exit_code and not child.seat.was_busy_since(0):
            self._fill_at = time.monotonic() + CRASH_PAUSE_SECONDS
        if remains.settle_all(self._consumer, child):
            child.seat.clear()
            self._free_seats.append(child.seat)
