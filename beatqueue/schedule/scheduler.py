"""`beatqueue:Scheduler`, the class that `celery beat` and `celery worker -B` run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from celery import beat

from beatqueue.schedule.crons.registry import crons_of
from beatqueue.schedule.declarations import Declarations, default_entries
from beatqueue.schedule.entries import Entries
from beatqueue.schedule.importing.stock_file import stock_last_runs
from beatqueue.schedule.liveness import Liveness, liveness_path
from beatqueue.schedule.loop import Loop
from beatqueue.schedule.store.url import database_url, shown
from beatqueue.settings import load_settings

logger = logging.getLogger(__name__)


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    """Sends each slot of an app's schedules once, from any number of replicas that share a database.

    Nothing is opened before the first tick: beat builds a second scheduler for its banner, `worker -B`
    forks, and `beat_init` receivers may still add entries.
    """

    def __init__(self, app: Any, *args: Any, schedule_filename: str | None = None, **kwargs: Any) -> None:
        self._settings = load_settings(app)
        # The working directory, unless beat was told to keep its state elsewhere.
        self._url = database_url(self._settings, Path(schedule_filename or "").parent)
        self._entries = Entries(app)
        self._declared: tuple[tuple[int, int], Declarations] | None = None
        self._loop: Loop | None = None
        self._liveness = Liveness(liveness_path(self._settings))
        self._stock_file = schedule_filename
        self._ticking = False
        super().__init__(app, *args, **kwargs)

    @property
    def info(self) -> str:
        return f"    . db -> {shown(self._url)}\n    . namespace -> {self._settings.namespace}"

    @property
    def data(self) -> Entries:
        """What the base class shows as `schedule`."""
        return self._entries

    @data.setter
    def data(self, entries: Mapping[Any, Any]) -> None:
        if entries is not self._entries:
            self._entries.replace(entries)

    def setup_schedule(self) -> None:
        self._entries.take_configured()
        self.install_default_entries(self._entries)

    def install_default_entries(self, data: Mapping[Any, Any]) -> None:
        self._entries.update(default_entries(self.app, data))

    def tick(self, *_: Any, **__: Any) -> float:
        self._ticking = True
        try:
            if self._loop is None:
                self._loop = Loop(self.app, self._settings, self._url, self.max_interval)
            wait = self._loop.turn(self._declarations())
            self._liveness.ticked(self._loop.database_away.cause, self._loop.broker_away.cause)
            return wait
        finally:
            self._ticking = False

    def close(self) -> None:
        # Beat calls this from its signal handler, perhaps inside a tick, and again once that has unwound.
        if not self._ticking:
            loop, self._loop = self._loop, None
            if loop is not None:
                self._liveness.end()
                loop.close()
            super().close()

    def _declarations(self) -> Declarations:
        self._entries.take_configured()
        version = (self._entries.version, crons_of(self.app).version)
        if self._declared is None or self._declared[0] != version:
            reported = set(self._declared[1].refusals if self._declared else ())
            last_runs = {} if self._declared else stock_last_runs(self._stock_file)
            code = Declarations(self.app, self._settings.namespace, self._entries.as_written, last_runs)
            for refusal in code.refusals:
                if refusal not in reported:
                    logger.error("%s", refusal)
            self._declared = (version, code)
        return self._declared[1]
