"""The app of every contender. Run as a script, it stores a peer's schedules.

It is run from a copy, as django-celery-beat has an environment of its own that holds nothing of ours.
"""

import json
import os
from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import Any

from celery import Celery

PLAN = json.loads(os.environ["BENCHMARK_PLAN"])
EVERY = timedelta(hours=1)
LAST_RUN = datetime.fromtimestamp(PLAN["due_at"], UTC) - EVERY
NUMBERS = range(PLAN["size"])

app = Celery("benchmark")
app.conf.update(PLAN["settings"])


@app.task(name="nothing")  # type: ignore[untyped-decorator]
def nothing(number: int) -> None:
    pass


def store_in_redbeat() -> None:
    entry = import_module("redbeat").RedBeatSchedulerEntry
    for number in NUMBERS:
        entry(f"job{number}", "nothing", EVERY, [number], app=app, last_run_at=LAST_RUN).save()


def store_in_django() -> None:
    import_module("django.core.management").call_command("migrate", verbosity=0)
    models: Any = import_module("django_celery_beat.models")
    hourly = models.IntervalSchedule.objects.create(every=1, period="hours")
    shared = {"task": "nothing", "interval": hourly, "last_run_at": LAST_RUN}
    tasks = (models.PeriodicTask(name=f"job{number}", args=f"[{number}]", **shared) for number in NUMBERS)
    models.PeriodicTask.objects.bulk_create(tasks)


if PLAN["contender"] == "stock":
    shared = {"task": "nothing", "schedule": EVERY, "last_run_at": LAST_RUN}
    app.conf.beat_schedule = {f"job{number}": {"args": [number], **shared} for number in NUMBERS}
elif PLAN["contender"] == "django":
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "django.sqlite3"}
    import_module("django.conf").settings.configure(
        INSTALLED_APPS=["django_celery_beat"], DATABASES={"default": database}, TIME_ZONE="UTC"
    )
    import_module("django").setup()

if __name__ == "__main__":
    {"redbeat": store_in_redbeat, "django": store_in_django}[PLAN["contender"]]()
