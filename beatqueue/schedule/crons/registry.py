"""Each app's cron jobs, from imported modules and from `beatqueue_crons_dir`."""

from collections import defaultdict
from functools import partial
from typing import Any

from beatqueue.schedule.crons import directory
from beatqueue.schedule.crons.declared import TASK_PREFIX, Declared
from beatqueue.schedule.jobs import Job
from beatqueue.schedule.names import storable
from beatqueue.schedule.readings import read_id
from beatqueue.schedule.refusals import Refusal, reason_of
from beatqueue.settings import load_settings
from beatqueue.tasks.celery_internals import for_every_app


class Crons:
    def __init__(self, app: Any) -> None:
        self.version = 0
        # Those that declare jobs, outside of the directory.
        self.modules: set[str] = set()
        self._app = app
        self._directory = (given := load_settings(app).crons_dir) and given.expanduser().resolve()
        self._has_read_directory = False
        self._places = defaultdict[str, set[str]](set)
        self._jobs: dict[str, Job] = {}
        self._refusals: dict[tuple[str, str], Refusal] = {}

    def jobs(self) -> list[Job]:
        return list(self._jobs.values())

    def refusals(self) -> list[Refusal]:
        return [self._refusals[name] for name in sorted(self._refusals)]

    def add(self, declared: Declared) -> None:
        self.version += 1
        given = declared.id_in(self._directory)
        job_id = storable(str(given).strip()[:1000]) or declared.place
        places = self._places[job_id]
        places.add(declared.place)
        self._refusals.pop(("job", job_id), None)
        if self._jobs.pop(job_id, None):
            self._app.tasks.pop(TASK_PREFIX + job_id)
        try:
            # Neither wins, as processes may import the two in different orders.
            if len(places) > 1:
                raise ValueError(
                    f"its id is declared at {' and '.join(sorted(places))}. Give each its own id="
                )
            job = declared.job(self._app, read_id(given))
            declared.register_task(self._app, job)
            self._jobs[job_id] = job
        except ValueError as error:
            self._refusals["job", job_id] = Refusal(job_id, reason_of(error))

    def read_directory(self) -> None:
        if self._directory is None or self._has_read_directory:
            return
        self._has_read_directory = True
        for found in directory.read(self._directory):
            if isinstance(found, Refusal):
                self._refusals[found.kind, found.id] = found
            else:
                self.add(found)


def declare(declared: Declared) -> None:
    if not directory.collect(declared):
        for_every_app(partial(_add, declared))


def crons_of(app: Any) -> Crons:
    """The modules that declare jobs must have been imported."""
    app.finalize()
    crons = _held_by(app)
    crons.read_directory()
    return crons


def _add(declared: Declared, app: Any) -> None:
    _held_by(app).add(declared)
    _held_by(app).modules.add(declared.function.__module__)


def _held_by(app: Any) -> Crons:
    if not hasattr(app, "beatqueue_crons"):
        app.beatqueue_crons = Crons(app)
    crons: Crons = app.beatqueue_crons
    return crons
