"""Runs a connection's consumers, inside Celery's event loop or from `drain_events`."""

import math
import os
import selectors
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol


class Source(Protocol):
    @property
    def step_at(self) -> float:
        """The monotonic time at which it next wants a step."""

    def step(self, now: float) -> bool:
        """Do what is due, and return whether a message was delivered."""


class Poller:
    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._watched: dict[int, Callable[[], None]] = {}
        self._hub: Any = None
        self._timer: Any = None
        self._timer_at = math.inf
        self._pipe: tuple[int, int] | None = None
        self._pipe_is_set = self._turning = self._woken = False

    def watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._watched[descriptor] = on_readable
        if self._hub is not None:
            self._hub.add_reader(descriptor, self._on_readable, on_readable)

    def unwatch(self, descriptor: int) -> None:
        """Must come before the descriptor is closed: epoll keeps it while a forked child has it."""
        if self._watched.pop(descriptor, None) and self._hub is not None and descriptor in self._hub.readers:
            self._hub.remove(descriptor)

    def attach(self, hub: Any) -> None:
        self._hub = hub
        self._timer_at = math.inf
        self.allow_waking()
        for descriptor, on_readable in list(self._watched.items()):
            self.watch(descriptor, on_readable)
        self.wake()

    def allow_waking(self) -> None:
        if self._pipe is None:
            self._pipe = os.pipe()
            os.set_blocking(self._pipe[0], False)
            self.watch(self._pipe[0], self._on_pipe)

    def wake(self) -> None:
        """Ask for a turn, after changing a source's `step_at`. Safe from any thread."""
        self._woken = True
        if not self._turning:
            self._set_pipe()

    def drain(self, timeout: float | None) -> None:
        """Return once something was delivered, or raise `TimeoutError`."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        out_of_time = False
        # The first look does not wait; it keeps a busy source from hiding the sockets of the others.
        self._wait(0)
        while not self._turn():
            if out_of_time:
                raise TimeoutError
            self._wait(min(deadline, self._next_step()) - time.monotonic())
            out_of_time = time.monotonic() >= deadline

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        pipe, self._pipe = self._pipe, None
        for descriptor in pipe or ():
            self.unwatch(descriptor)
            os.close(descriptor)
        self._hub = None

    def _next_step(self) -> float:
        return min([source.step_at for source in self.sources], default=math.inf)

    def _wait(self, seconds: float) -> None:
        with selectors.DefaultSelector() as selector:
            for descriptor, on_readable in self._watched.items():
                selector.register(descriptor, selectors.EVENT_READ, on_readable)
            for key, _ in selector.select(min(max(seconds, 0), 60)):
                key.data()

    def _turn(self) -> bool:
        self._turning, self._woken = True, False
        delivered = False
        try:
            for source in self.sources.copy():
                if source.step_at <= (now := time.monotonic()):
                    delivered |= source.step(now)
        finally:
            self._turning = False
            self._plan_next_turn()
        return delivered

    def _plan_next_turn(self) -> None:
        if self._pipe is None:
            return
        step_at = self._next_step()
        wait = step_at - time.monotonic()
        if self._woken or wait <= 0:
            # Never a timer of no length: after ten of those, the hub sleeps for a second.
            self._set_pipe()
        elif self._hub is not None and step_at < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer, self._timer_at = self._hub.call_later(wait, self._on_timer), step_at

    def _set_pipe(self) -> None:
        if not self._pipe_is_set and (pipe := self._pipe):
            self._pipe_is_set = True
            os.write(pipe[1], b"!")

    def _on_pipe(self) -> None:
        if pipe := self._pipe:
            with suppress(BlockingIOError):
                os.read(pipe[0], 4096)
        self._pipe_is_set = False

    def _on_timer(self) -> None:
        # The hub logs and drops what a timer raises, so the turn is left to the pipe.
        self._timer, self._timer_at = None, math.inf
        self.wake()

    def _on_readable(self, on_readable: Callable[[], None]) -> None:
        on_readable()
        self._turn()
