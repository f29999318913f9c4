"""One use of `@cron`, and the job and the task that it becomes in an app."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from beatqueue.schedule import readings
from beatqueue.schedule.crons.running import GRACE_SECONDS, run_job
from beatqueue.schedule.jobs import Job, Traits, fingerprint
from beatqueue.schedule.timetables import read_schedule
from beatqueue.schedule.wording import expression_of

DEFAULT_TIMEOUT_SECONDS = 300
TASK_PREFIX = "cron."
# Between the exception that a pool raises in a job and the end of its process.
KILL_AFTER_SECONDS = 3
# Celery has no way to exempt one task from the app's time limit.
AS_GOOD_AS_NO_LIMIT_SECONDS = 3650 * 86_400


class Declared:
    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        self.function = function
        self.options = options
        code = inspect.unwrap(function).__code__
        self.path = Path(code.co_filename).resolve()
        # The same if a file is imported twice, under two names.
        self.place = f"{self.path}:{code.co_firstlineno}"

    def id_in(self, directory: Path | None) -> Any:
        if self.options["id"] is not None:
            return self.options["id"]
        return self.path.stem if directory and self.path.is_relative_to(directory) else self.function.__name__

    def job(self, app: Any, job_id: str) -> Job:
        """Raises `ValueError` if any of it is bad."""
        options = self.options
        self._takes_context()
        readings.read_count("attempts", options["attempts"])
        schedule = options["schedule"]
        trigger, _ = read_schedule(
            schedule, job_id, options["timezone"], lambda: readings.app_zone(app), options["dst"]
        )
        window, backlog = readings.read_catch_up(options["catch_up"])
        summary = " ".join((inspect.getdoc(self.function) or "").partition("\n\n")[0].split())
        traits = Traits(
            name=readings.read_text("name", options["name"]),
            description=readings.read_text("description", options["description"] or summary[:1000]),
            expression=" ".join(schedule.split()) if isinstance(schedule, str) else expression_of(trigger),
            enabled=readings.read_flag("enabled", options["enabled"]),
            overlap=readings.read_overlap(options["overlap"]),
            backlog=backlog,
            is_cron_job=True,
            timeout_seconds=readings.read_timeout(options["timeout"]),
        )
        queue = readings.read_text("queue", options["queue"])
        job = Job(
            job_id, trigger, TASK_PREFIX + job_id, (), {}, {"queue": queue} if queue else {}, window, traits
        )
        job.fingerprint = fingerprint(job)
        return job

    def register_task(self, app: Any, job: Job) -> None:
        from beatqueue.tasks.definition import Definition

        function, timeout = self.function, job.traits.timeout_seconds
        call = function if self._takes_context() else lambda _: function()

        def run(task: Any) -> Any:
            return run_job(task, job.id, call, timeout)

        options = {"name": job.task, "bind": True, "attempts": self.options["attempts"], **job.options}
        # A run is never started twice, and its result is in the history.
        options |= {"acks_late": False, "ignore_result": True}
        if timeout is not None or app.conf.task_time_limit or app.conf.task_soft_time_limit:
            soft = min(timeout or AS_GOOD_AS_NO_LIMIT_SECONDS, AS_GOOD_AS_NO_LIMIT_SECONDS) + GRACE_SECONDS
            options |= {"soft_time_limit": soft, "time_limit": soft + KILL_AFTER_SECONDS}
        Definition(run, options, {}).register(app)

    def _takes_context(self) -> bool:
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise ValueError("it is a generator, whose body would never run")
        # Its annotations may name what is imported only for type checking.
        signature = inspect.signature(self.function, annotation_format=Format.FORWARDREF)
        for arguments in ([None], []):
            with suppress(TypeError):
                signature.bind(*arguments)
                return bool(arguments)
        raise ValueError("its function must take one argument, a CronContext, or none")
