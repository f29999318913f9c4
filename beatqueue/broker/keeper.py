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
from beatqueue.broker.journal import JOURNAL_BYTES, Journal, Progress
from beatqueue.broker.leases import Leases, Move, deadline_of, serial_of
from beatqueue.broker.options import Options
from beatqueue.broker.reaping import reap
from beatqueue.broker.server import Server

LOOK_EVERY_SECONDS = 0.05
STALL_SECONDS = 0.05
# Covers the instant between a worker's look at the clock and its note in the journal being seen.
MARK_MARGIN_SECONDS = 0.01
ORPHANS_EXIT_SECONDS = 2


class Brief(NamedTuple):
    """Stored after the journal, in the same file, which keeps passwords off the command line."""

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


def keep(brief: Brief, journal: Journal) -> None:
    housekeeper = Housekeeper(Server(brief.address, brief.options), brief.holder)
    leases = Leases(housekeeper.server, brief.holder)
    next_tick, corrected = 0.0, (0.0, False)
    # Standard input is a pipe that ends when the worker and all its forked children have.
    while os.getppid() == brief.worker_pid and not _ended(LOOK_EVERY_SECONDS):
        now = time.monotonic()
        if now >= next_tick:
            next_tick = now + housekeeper.tick_seconds
            housekeeper.tick()
        state = behind_since, shutting_down = journal.behind_since, journal.shutting_down
        if state != corrected and (shutting_down or 0 < behind_since < now - STALL_SECONDS):
            with suppress(BrokerError):
                if correct_marks(leases, journal, shutting_down or brief.blocks_while_running):
                    corrected = state
    # If a child lives on, or the server is away, the leases are left to run out.
    with suppress(BrokerError):
        if _ended(ORPHANS_EXIT_SECONDS):
            reap(leases, journal)
        else:
            correct_marks(leases, journal, hand_back=True)
    housekeeper.close()


def _ended(timeout: float) -> bool:
    return bool(select.select([sys.stdin], [], [], timeout)[0])


def main() -> None:
    # These are often sent to the whole process group, and the worker needs its leases to the end.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    # The worker reads these lines and passes them to its own log.
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    descriptor = int(sys.argv[1])
    brief = pickle.loads(os.pread(descriptor, os.fstat(descriptor).st_size, JOURNAL_BYTES))
    keep(brief, Journal(descriptor))


if __name__ == "__main__":
    main()
