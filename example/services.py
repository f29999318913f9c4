"""Starting, watching and stopping the shop's processes. In production, your process manager does this."""

import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import TimeoutExpired

from beatqueue.testing.process import Process
from beatqueue.testing.waiting import wait_for

REPOSITORY = Path(__file__).parent.parent
STOP_SECONDS = 20
SERVICE_ENVIRONMENT = {"PYTHONPATH": str(REPOSITORY), "PYTHONUNBUFFERED": "1"}


class Services(ExitStack):
    """Runs `celery` commands in `directory`, shows their logs, and stops them all on exit."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._processes: dict[str, Process] = {}
        self._lines_shown: dict[str, int] = {}
        self.callback(self._stop_all)

    def start(self, name: str, *arguments: str) -> None:
        command = [sys.executable, "-m", "celery", "--quiet", "-A", "example.shop", *arguments, "-l", "INFO"]
        log = self._directory / f"{name}.log"
        self._processes[name] = Process(command, log, self._directory, SERVICE_ENVIRONMENT)

    def kill(self, name: str) -> None:
        self._show_logs()
        self._processes.pop(name).kill()

    def count(self, name: str, text: str) -> int:
        return self._processes[name].output.count(text)

    def watch_until(self, name: str, text: str, times: int = 1) -> None:
        """Show the logs until that of `name` holds `text` this many times."""

        def seen() -> bool:
            found = self.count(name, text) >= times
            self._show_logs()
            if ended := [other for other, process in self._processes.items() if not process.running]:
                raise ChildProcessError(f"{ended[0]} ended early")
            return found

        wait_for(seen, f"{name} to log {text!r}")

    def _show_logs(self) -> None:
        for name, process in self._processes.items():
            lines = process.output.split("\n")[:-1]
            for line in filter(None, lines[self._lines_shown.get(name, 0) :]):
                print(f"  {name:<11} | {line}", flush=True)
            self._lines_shown[name] = len(lines)

    def _stop_all(self) -> None:
        with ExitStack() as last_resort:
            for process in self._processes.values():
                last_resort.callback(process.kill)
            for name, process in self._processes.items():
                try:
                    process.stop(STOP_SECONDS)
                except TimeoutExpired:
                    print(f"{name} did not stop in {STOP_SECONDS} s, and is killed.")
        self._show_logs()
