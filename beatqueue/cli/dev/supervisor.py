"""Running the services, and starting them anew when the code changes."""

import importlib.util
import os
import signal
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import watchfiles

from beatqueue.cli.dev.services import Service, show_line, stop_all

LOOK_EVERY_MS = 200


class Supervisor:
    """It takes over INT, TERM and HUP at once. A second one does not wait for running tasks."""

    def __init__(self) -> None:
        self._stopping, self._hurry = threading.Event(), threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(
                number, lambda *_: (self._hurry if self._stopping.is_set() else self._stopping).set()
            )

    def run(self, start: Callable[[], list[Service]], watched: Sequence[Path]) -> None:
        services: list[Service] | None = None
        try:
            # The first services start once the watch has, so that no change is missed.
            for changes in watchfiles.watch(
                *watched,
                watch_filter=watchfiles.PythonFilter(extra_extensions=(".env",)),
                stop_event=self._stopping,
                rust_timeout=LOOK_EVERY_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                if paths := sorted({path for _, path in changes}):
                    others = f" and {len(paths) - 1} more" if paths[1:] else ""
                    show_line("dev", f"{os.path.relpath(paths[0])}{others} changed. Reloading.")
                    stop_all(services or (), self._hurry)
                    services = None
                    _forget_bytecode(paths)
                if services is None and not self._stopping.is_set():
                    services = start()
                _report_ended(services or [])
        finally:
            show_line("dev", "Stopping. Press Ctrl-C again not to wait for running tasks.")
            stop_all(services or (), self._hurry)


def _report_ended(services: list[Service]) -> None:
    for service in [service for service in services if service.exit_code is not None]:
        services.remove(service)
        service.end()
        show_line(
            "dev", f"The {service.name} ended with code {service.exit_code}. Save a file to start it again."
        )


def _forget_bytecode(paths: Sequence[str]) -> None:
    """Python would miss a change that keeps a file's size and comes within a second of the last."""
    for path in paths:
        Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)
