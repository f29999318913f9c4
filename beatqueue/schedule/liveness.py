"""A file that tells a container's probe when this machine's scheduler last completed a tick."""

import logging
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from beatqueue.schedule.names import digest
from beatqueue.settings import Settings

logger = logging.getLogger(__name__)

WRITE_EVERY_SECONDS = 1.0


class Tick(msgspec.Struct):
    pid: int
    at: float
    database_problem: str | None = None
    broker_problem: str | None = None


def liveness_path(settings: Settings) -> Path:
    name = f"beatqueue-scheduler-{os.getuid()}-{digest(settings.namespace.encode()):x}.json"
    return settings.liveness_file or Path(tempfile.gettempdir(), name)


def last_tick(path: Path) -> Tick | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Tick)
    except FileNotFoundError, ValueError:
        return None


class Liveness:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._write_at = 0.0
        self._has_warned = False

    def ticked(self, database_problem: str | None, broker_problem: str | None) -> None:
        if time.monotonic() < self._write_at:
            return
        self._write_at = time.monotonic() + WRITE_EVERY_SECONDS
        tick = Tick(os.getpid(), time.time(), database_problem, broker_problem)
        try:
            # Put in place whole, so that a probe never reads half of it, and no link there is followed.
            with tempfile.NamedTemporaryFile(dir=self._path.parent, delete_on_close=False) as file:
                file.write(msgspec.json.encode(tick))
                file.close()
                Path(file.name).replace(self._path)
        except OSError as error:
            if not self._has_warned:
                logger.warning("Liveness probes will fail. Set beatqueue_liveness_file. %s", error)
            self._has_warned = True

    def end(self) -> None:
        with suppress(OSError):
            if (tick := last_tick(self._path)) and tick.pid == os.getpid():
                self._path.unlink()
