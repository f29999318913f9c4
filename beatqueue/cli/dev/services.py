"""Child processes whose output is shown line by line, each under its name."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import click

from beatqueue.cli.text import printable

NAME_WIDTH = 11
STOP_SECONDS = 10
_COLORS = {"dev": "green", "worker": "cyan", "dashboard": "blue"}


def show_line(name: str, text: str) -> None:
    label = click.style(f"{name:<{NAME_WIDTH}} |", fg=_COLORS.get(name, "magenta"))
    # Once the terminal has gone, the children must still be read and stopped.
    with suppress(OSError):
        click.echo(f"{label} {printable(text.expandtabs())}")


class Service:
    """In a process group of its own, so that Ctrl-C reaches only `dev`, which stops things in order."""

    def __init__(self, name: str, command: Sequence[str], env: Mapping[str, str]) -> None:
        self.name = name
        self._child = subprocess.Popen(
            command,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._relay, daemon=True)
        self._reader.start()

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def ask_to_stop(self) -> None:
        self._child.terminate()

    def end(self) -> None:
        """Kill whatever is left of it, and show its last lines."""
        # macOS refuses to signal a group of which only zombies are left.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()
        self._reader.join(1)

    def _relay(self) -> None:
        assert self._child.stdout is not None
        with self._child.stdout as lines:
            for line in lines:
                if line := line.rstrip():
                    show_line(self.name, line)


def stop_all(services: Iterable[Service], hurry: threading.Event) -> None:
    services = list(services)
    for service in services:
        service.ask_to_stop()
    give_up_at = time.monotonic() + STOP_SECONDS
    for service in services:
        while service.exit_code is None and time.monotonic() < give_up_at and not hurry.wait(0.02):
            pass
        if service.exit_code is None:
            show_line("dev", f"The {service.name} was still busy, and is killed.")
        service.end()
