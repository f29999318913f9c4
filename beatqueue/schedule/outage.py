"""Waiting for the database in the background, since each try to connect may take seconds."""

from threading import Event, Thread

from beatqueue.schedule.errors import DatabaseAway
from beatqueue.schedule.store.database import Database

TRY_EVERY_SECONDS = 0.5


class Outage:
    def __init__(self, database: Database, reason: str) -> None:
        self.reason = reason
        self._database = database
        self._ended = Event()
        Thread(target=self._wait, name="beatqueue-outage", daemon=True).start()

    @property
    def is_over(self) -> bool:
        return self._ended.is_set()

    def abandon(self) -> None:
        self._ended.set()

    def _wait(self) -> None:
        try:
            while not self._ended.wait(TRY_EVERY_SECONDS):
                try:
                    with self._database.write():
                        return
                except DatabaseAway as error:
                    self.reason = str(error)
        finally:
            self._ended.set()
