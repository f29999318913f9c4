"""The queues' gauges. One process at a time reports them, so that their sum over all processes is right."""

import logging
import os
import secrets
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from functools import partial

from kombu.exceptions import OperationalError
from opentelemetry.metrics import Meter, Observation

from beatqueue.broker.errors import BrokerError, ConfigurationError
from beatqueue.queues.connection import open_server
from beatqueue.queues.queues import Queues
from beatqueue.queues.records import Depth
from beatqueue.telemetry import environment, names
from beatqueue.telemetry.labels import MAX_QUEUES, OTHER
from beatqueue.telemetry.role import Role

logger = logging.getLogger(__name__)

STATES = ("ready", "delayed", "prefetched", "running", "orphaned", "dead")
# The reporter is replaced once it has missed this many of its own collections.
TERM_COLLECTIONS = 2.5
MIN_TERM_SECONDS = 5
MAX_TERM_SECONDS = 3600
# The ages come from the reading just made for the depths.
FRESH_SECONDS = 0.05

# KEYS: the reporter. ARGV: this process, its term in milliseconds (0 resigns). Returns 1 if it is elected.
_STAND = """#!lua flags=allow-oom
local reporter = redis.call('GET', KEYS[1])
if reporter and reporter ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1])
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


class Reporter:
    def __init__(self) -> None:
        self._queues, self._server = Queues(Role.app), open_server(Role.app)
        self._name = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._gaps = deque([environment.metric_interval_seconds()], maxlen=4)
        self._read_at: float | None = None
        self._depths: list[Depth] = []
        self._is_elected = False

    def read(self, anew: bool) -> list[Depth]:
        """Nothing if another process reports, or if the broker is away: a gap is truer than a zero."""
        with self._lock:
            if self._read_at is not None:
                if (gap := time.monotonic() - self._read_at) >= FRESH_SECONDS:
                    self._gaps.append(gap)
                elif not anew:
                    return self._depths
            term = min(max(TERM_COLLECTIONS * max(self._gaps), MIN_TERM_SECONDS), MAX_TERM_SECONDS)
            self._depths = []
            with suppress(BrokerError, OperationalError):
                self._is_elected = self._stand(term)
                self._depths = self._queues.depths() if self._is_elected else []
            self._read_at = time.monotonic()
            return self._depths

    def resign(self) -> None:
        if self._is_elected:
            with suppress(BrokerError):
                self._stand(0)

    def _stand(self, seconds: float) -> bool:
        key = self._server.keys.own("telemetry-reporter")
        return bool(self._server.call("EVAL", _STAND, 1, key, self._name, int(seconds * 1000)))


_reporters: dict[int, Reporter] = {}
_meter: Meter | None = None


def report_to(meter: Meter) -> None:
    """And no longer to any other."""
    global _meter
    _meter = meter
    depths, ages = partial(_depths, meter), partial(_ages, meter)
    meter.create_observable_gauge("beatqueue.queue.depth", [depths], "{task}", "Tasks in each state.")
    meter.create_observable_gauge("beatqueue.queue.oldest_age", [ages], "s", "The oldest ready task's wait.")


def resign() -> None:
    """For good, since the SDK collects once more as it shuts down."""
    Role.reporter_pid = None
    if reporter := _reporters.get(os.getpid()):
        reporter.resign()


def _depths(meter: Meter, _: object) -> list[Observation]:
    counts: Counter[tuple[str, str]] = Counter()
    for queue, depth in _read(meter, anew=True):
        counts.update({(queue, state): getattr(depth, state) for state in STATES})
    return [
        Observation(count, {names.DESTINATION: queue, names.QUEUE_STATE: state})
        for (queue, state), count in counts.items()
    ]


def _ages(meter: Meter, _: object) -> list[Observation]:
    ages: dict[str, float] = {}
    for queue, depth in _read(meter, anew=False):
        # A task that stock's transport sent does not say when.
        if depth.oldest_age is not None or not depth.ready:
            seconds = depth.oldest_age.total_seconds() if depth.oldest_age else 0.0
            ages[queue] = max(ages.get(queue, 0.0), seconds)
    return [Observation(seconds, {names.DESTINATION: queue}) for queue, seconds in ages.items()]


def _read(meter: Meter, anew: bool) -> list[tuple[str, Depth]]:
    """Each queue under its label. Where there are too many, the fullest keep their names."""
    if (pid := os.getpid()) != Role.reporter_pid or meter is not _meter:
        return []
    if pid not in _reporters:
        try:
            _reporters[pid] = Reporter()
        except ConfigurationError as error:
            logger.info("The queues' gauges are not reported. %s", error)
            Role.reporter_pid = None
            return []
    depths = _reporters[pid].read(anew)
    depths = sorted(depths, key=lambda depth: -sum(getattr(depth, state) for state in STATES))
    return [(depth.queue if rank < MAX_QUEUES else OTHER, depth) for rank, depth in enumerate(depths)]
