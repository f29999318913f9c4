"""A process's way to one server: its idle links, and how long it keeps trying."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, ClassVar, Self

from beatqueue.broker.address import Address
from beatqueue.broker.errors import Unavailable
from beatqueue.broker.keys import Keys
from beatqueue.broker.link import Link, Word
from beatqueue.broker.options import Options
from beatqueue.broker.script import load_script

logger = logging.getLogger(__name__)

MICROSECONDS = 1_000_000
MAX_IDLE_LINKS = 32
SCAN_PAGE = 500
# Enough to ride out a dropped connection, without making every request wait on a server that is down.
HURRIED_PAUSES_SECONDS = (0, 0.05, 0.15, 0.3)
PATIENT_PAUSE_SECONDS = 0.2
PATIENT_TIMEOUT_SECONDS = 1.5
REMIND_EVERY_SECONDS = 30


class Server:
    """Every command may run twice, since one whose reply is lost is sent again.

    A hurried process raises `Unavailable` within `publish_timeout`. A patient one, which is
    what a worker is, keeps trying for as long as `Server.is_patient` says.
    """

    is_patient: ClassVar[Callable[[], bool]] = staticmethod(lambda: False)
    _shared: ClassVar[list[Any]] = []

    def __init__(self, address: Address, options: Options, always_hurried: bool = False) -> None:
        self.address = address
        self.options = options
        self.keys = Keys(options, address.db)
        self._always_hurried = always_hurried
        self._idle: list[Link] = []
        self._pid = os.getpid()

    @classmethod
    def shared(cls, address: Address, options: Options) -> Self:
        """The process's one `Server` for these settings."""
        for server in cls._shared:
            if server.address == address and server.options == options:
                return server  # type: ignore[no-any-return]
        cls._shared.append(server := cls(address, options))
        return server

    @classmethod
    def close_shared(cls) -> None:
        for server in cls._shared:
            server.close()

    def call(self, *words: Word) -> Any:
        return self.borrow(lambda link: link.call(*words))

    def run(self, script: str, keys: Sequence[str], request: object, *messages: bytes) -> Any:
        return self.borrow(lambda link: link.evaluate(load_script(script), keys, request, *messages))

    def scan(self, command: str, key: str, page: int = SCAN_PAGE) -> Iterator[tuple[bytes, bytes]]:
        """The pairs of a hash or sorted set, by HSCAN or ZSCAN. A pair may come twice."""
        cursor: Word = 0
        while cursor != b"0":
            cursor, flat = self.call(command, key, cursor, "COUNT", page)
            yield from pairs(flat)

    def now(self) -> int:
        """The server's clock, in microseconds since the epoch."""
        seconds, microseconds = self.call("TIME")
        return int(seconds) * MICROSECONDS + int(microseconds)

    def borrow[T](self, action: Callable[[Link], T]) -> T:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self.close()
        try:
            link = self._idle.pop()
        except IndexError:
            link = Link(self.address)
        try:
            return self.insist(link, action)
        finally:
            if len(self._idle) < MAX_IDLE_LINKS:
                self._idle.append(link)
            else:
                link.close()

    def insist[T](self, link: Link, action: Callable[[Link], T]) -> T:
        """Do `action` on `link`, again and again while the server is away and patience lasts."""
        started = time.monotonic()
        # Half, so that a connection that died silently leaves time to open another.
        link.timeout = PATIENT_TIMEOUT_SECONDS if self._patient() else self.options.publish_timeout / 2
        reported_at = None
        for failures in count():
            try:
                result = action(link)
                break
            except Unavailable as error:
                now = time.monotonic()
                if not self._patient():
                    link.timeout = self._pause_briefly(failures, started, error)
                elif failures:
                    if reported_at is None or now - reported_at > REMIND_EVERY_SECONDS:
                        logger.warning("beatqueue is waiting for the broker. %s", error)
                        reported_at = now
                    time.sleep(PATIENT_PAUSE_SECONDS)
        if reported_at is not None:
            logger.warning("beatqueue reached the broker again after %.1f s.", time.monotonic() - started)
        return result

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _patient(self) -> bool:
        return not self._always_hurried and Server.is_patient()

    def _pause_briefly(self, failures: int, started: float, error: Unavailable) -> float:
        """Return the time left for another try, or raise `error` if there is none."""
        if failures >= len(HURRIED_PAUSES_SECONDS):
            raise error
        pause = HURRIED_PAUSES_SECONDS[failures]
        # The margin lets the error reach the caller inside the timeout.
        left = started + self.options.publish_timeout * 0.95 - time.monotonic() - pause
        if left <= 0:
            raise error
        time.sleep(pause)
        return left


def pairs[T](flat: Sequence[T]) -> Iterator[tuple[T, T]]:
    return zip(flat[::2], flat[1::2], strict=True)


def microseconds(seconds: float) -> int:
    return round(seconds * MICROSECONDS)


# At once, because `worker -B` goes on to close every descriptor, and their numbers get reused.
os.register_at_fork(after_in_child=Server.close_shared)
