"""Finishing a batch before stopping."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

GRACE_SECONDS = 5


@contextmanager
def stop_deferred() -> Iterator[None]:
    """Hold TERM and INT back until the block ends, the grace runs out or a second one comes.

    Beat's handlers raise wherever the loop happens to be. In the middle of a send nobody would know if
    the message had landed, and an ordinary deploy could repeat a slot.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[tuple[int, threading.Timer]] = []

    def release() -> None:
        while handlers:
            signal.signal(*handlers.popitem())
        if held:
            number, timer = held.pop()
            timer.cancel()
            signal.raise_signal(number)

    def hold(number: int, _: object) -> None:
        if held:
            release()
            return
        timer = threading.Timer(GRACE_SECONDS, signal.pthread_kill, (threading.get_ident(), number))
        held.append((number, timer))
        timer.start()

    handlers = {number: signal.signal(number, hold) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        release()
