"""A child process in its own process group, with its output in a file."""

import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from beatqueue.testing.waiting import DEFAULT_TIMEOUT_SECONDS, wait_for


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Process:
    def __init__(
        self, command: Sequence[str], log: Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                command,
                cwd=cwd,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for_output(self, text: str, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        wait_for(lambda: not self.running or text in self.output, f"{text!r} in {self.log}", timeout)
        if text not in self.output:
            raise ChildProcessError(f"The process ended without printing {text!r}:\n{self.output}")

    def signal(self, number: int) -> None:
        """Signal the process alone."""
        self._child.send_signal(number)

    def signal_group(self, number: int) -> None:
        """Signal the process and all that it started."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait(self, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> int:
        return self._child.wait(timeout)

    def stop(self, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> int:
        """Ask for a clean exit, and return the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self) -> None:
        """End the whole group at once, as the loss of its machine would."""
        self.signal_group(signal.SIGKILL)
        self.wait()
