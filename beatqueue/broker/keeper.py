"""The keeper: a small process beside each worker, which renews its leases while it lives.

Threads and timers stall when a task holds the interpreter; another process does not. It is
run as `python -m beatqueue.broker.keeper`, and must import nothing heavy.
"""

import logging
import os
import pickle
import select
import signal
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from beatqueue.broker.address import Address
from beatqueue.broker.errors import BrokerError
from beatqueue.broker.housekeeping import Housekeeper
from beatqueue.broker.journal import BRIEF_BYTES, Journal, Progress
from beatqueue.broker.leases import Leases, Move, deadline_of, serial_of
from beatqueue.broker.options import Options
from beatqueue.broker.reaping import reap
from beatqueue.broker.server import Server

# How long a holder may be silent before the keeper speaks for it, and how often the keeper looks.
STALL_SECONDS = 0.05
CHILD_STALL_SECONDS = 0.01
# Covers the instant between a worker's look at the clock and its note in the journal being seen.
MARK_MARGIN_SECONDS = 0.002
ORPHANS_EXIT_SECONDS = 2


class Brief(NamedTuple):
    """Stored before the journals, in the same file, which keeps passwords off the command line."""

    address: Address
    options: Options
    holder: str
    worker_pid: int
    # Whether tasks run on the worker's only thread, so that one slow task holds up all that it has.
    blocks_while_running: bool


def correct_marks(leases: Leases, journal: Journal, hand_back: bool) -> bool:
    """Tell the server what the worker has not. Return whether that is all there is to tell."""
    now, marks = time.monotonic(), leases.marks()
    progress = {token: journal.progress(serial_of(token)) for token in leases.tokens()}
    leases.ack(token for token in progress if progress[token] is Progress.DONE)
    waiting = {token: marks.get(token, "") for token in progress if progress[token] is Progress.WAITING}
    lapsed = {
        token: mark
        for token, mark in waiting.items()
        if not mark or deadline_of(mark) + MARK_MARGIN_SECONDS < now
    }
    if hand_back:
        leases.requeue([Move(token, if_mark=mark) for token, mark in lapsed.items()])
    else:
        leases.unmark({token: mark for token, mark in lapsed.items() if mark})
    return len(lapsed) == len(waiting)


class Ward:
    """One holder that the keeper looks after."""

    def __init__(self, leases: Leases, journal: Journal, stall_seconds: float, blocks: bool) -> None:
        self.leases = leases
        self.journal = journal
        self._stall_seconds = stall_seconds
        self._blocks = blocks
        self._corrected = (0.0, False)

    def look(self, now: float) -> None:
        state = behind_since, shutting_down = self.journal.behind_since, self.journal.shutting_down
        if state != self._corrected and (shutting_down or 0 < behind_since < now - self._stall_seconds):
            with suppress(BrokerError):
                if correct_marks(self.leases, self.journal, shutting_down or self._blocks):
                    self._corrected = state


class Keeper:
    def __init__(self, brief: Brief, descriptor: int) -> None:
        self._brief = brief
        self._descriptor = descriptor
        self._housekeeper = Housekeeper(Server(brief.address, brief.options), brief.holder)
        self._housekeeper.more_holders = lambda: list(self._children)
        leases = Leases(self._housekeeper.server, brief.holder)
        self._worker = Ward(leases, Journal(descriptor), STALL_SECONDS, brief.blocks_while_running)
        self._seats: list[Journal] = []
        self._children: dict[str, Ward] = {}

    def keep(self) -> None:
        next_tick = 0.0
        # Standard input is a pipe that ends when the worker and all its forked children have.
        while os.getppid() == self._brief.worker_pid and not _ended(self._look_every()):
            self._find_children()
            now = time.monotonic()
            if now >= next_tick:
                next_tick = now + self._housekeeper.tick_seconds
                self._housekeeper.tick()
            for ward in (self._worker, *self._children.values()):
                ward.look(now)
        # If a child lives on, or the server is away, the leases are left to run out.
        all_ended = _ended(ORPHANS_EXIT_SECONDS)
        self._find_children()
        with suppress(BrokerError):
            for ward in (*self._children.values(), self._worker):
                if all_ended:
                    reap(ward.leases, ward.journal)
                else:
                    correct_marks(ward.leases, ward.journal, hand_back=True)
        self._housekeeper.close()

    def _look_every(self) -> float:
        return CHILD_STALL_SECONDS if self._children else STALL_SECONDS

    def _find_children(self) -> None:
        while len(self._seats) < self._worker.journal.seats:
            self._seats.append(Journal(self._descriptor, len(self._seats) + 1))
        server = self._housekeeper.server
        self._children = {
            name: self._children.get(name) or Ward(Leases(server, name), journal, CHILD_STALL_SECONDS, True)
            for journal in self._seats
            if (name := journal.holder)
        }


def _ended(timeout: float) -> bool:
    return bool(select.select([sys.stdin], [], [], timeout)[0])


def main() -> None:
    # These are often sent to the whole process group, and the worker needs its leases to the end.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    # The worker reads these lines and passes them to its own log.
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    descriptor = int(sys.argv[1])
    brief = pickle.loads(os.pread(descriptor, BRIEF_BYTES, 0))
    Keeper(brief, descriptor).keep()


if __name__ == "__main__":
    main()
