"""Every job, in the order of the report. Each module here lists its own in `JOBS`."""

from benchmarks.jobs import beyond_celery, countdown, drain, idle, loads, memory, pool, send

JOBS = [
    job
    for module in (drain, send, beyond_celery, pool, idle, countdown, memory, loads)
    for job in module.JOBS
]
