"""Starts the keeper, passes on what it says, and starts it again if it ends."""

import logging
import os
import pickle
import selectors
import signal
import subprocess
import sys
import tempfile
import threading

from beatqueue.broker.journal import Journal
from beatqueue.broker.keeper import Brief

logger = logging.getLogger("beatqueue.keeper")

NUDGE_EVERY_SECONDS = 0.25
RESTART_PAUSE_SECONDS = 0.1


class KeeperProcess:
    """Must be made before the pool forks: the keeper knows by their copies of a pipe that all have ended."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.journal = Journal(self._file.fileno())
        self._lifeline = os.pipe()
        self._stopping = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None

    def start(self, brief: Brief) -> None:
        os.pwrite(self._file.fileno(), pickle.dumps(brief), 0)
        self._spawn()
        self._thread = threading.Thread(target=self._supervise, name="beatqueue-keeper", daemon=True)
        self._thread.start()

    def add_journal(self) -> Journal:
        """For a child that takes leases of its own."""
        journal = Journal(self._file.fileno(), self.journal.seats + 1)
        self.journal.seats += 1
        return journal

    def stop(self) -> None:
        self._stopping.set()
        if self._process is not None and self._thread is not None:
            self._process.kill()
            self._thread.join()
        self._file.close()
        for descriptor in self._lifeline:
            os.close(descriptor)

    def _spawn(self) -> None:
        descriptor = self._file.fileno()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "beatqueue.broker.keeper", str(descriptor)],
            stdin=self._lifeline[0],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[descriptor],
            # It must find beatqueue, and any credential provider, wherever this process did.
            env={**os.environ, "PYTHONPATH": os.pathsep.join([*sys.path, "."])},
        )

    def _supervise(self) -> None:
        while True:
            assert self._process is not None
            with self._process as process:
                self._relay_output(process)
                process.kill()
            if self._stopping.wait(RESTART_PAUSE_SECONDS):
                return
            logger.warning("The keeper ended with status %s, and is being started again.", process.returncode)
            while not self._respawn():
                if self._stopping.wait(1):
                    return

    def _respawn(self) -> bool:
        try:
            self._spawn()
        except OSError as error:
            logger.error("The keeper cannot be started, so leases may run out: %s", error)
            return False
        return True

    def _relay_output(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stderr is not None
        with selectors.DefaultSelector() as selector:
            selector.register(process.stderr, selectors.EVENT_READ)
            while not self._stopping.is_set():
                if selector.select(NUDGE_EVERY_SECONDS):
                    if not (output := os.read(process.stderr.fileno(), 65536)):
                        return
                    logger.warning("%s", output.decode(errors="replace").rstrip())
                elif process.poll() is None:
                    # A keeper that is stopped while its worker runs would let the leases run out.
                    process.send_signal(signal.SIGCONT)
                else:
                    return
