"""What is measured. A slot that is lost or repeated ends the run with an error."""

import json
import random
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from statistics import quantiles
from typing import Any

import psutil

from beatqueue.schedule.clock import HOUR, wall_time
from beatqueue.schedule.names import SLOT_HEADER, schedule_key
from beatqueue.schedule.store.bulk import insert_new
from beatqueue.schedule.store.database import LONG_STALL_MS, Database
from beatqueue.schedule.store.tables import runs
from beatqueue.schedule.store.url import database_url
from beatqueue.settings import load_settings
from beatqueue.testing.waiting import wait_for
from benchmarks.job import Figure, Figures, percentiles
from benchmarks.schedulers.bench import OURS, QUEUE, Bench, number_in

# For storing the schedules and starting, so that each scheduler is idle when they fall due.
SECONDS_TO_PREPARE_10_000 = {"sqlite": 6, "postgres": 6, "stock": 8, "redbeat": 14, "django": 20}
RUNS_PER_SCHEDULE = 50
FEW = 100


def burst(bench: Bench) -> Figures:
    """All are due at one instant. The clock runs from then until the last message is in the queue."""
    _store_due_together(bench)
    bench.celery("beat").wait_for_output("maxinterval")
    _wait_until_due(bench)
    client: Any = bench.valkey.client
    while (sent := client.llen(QUEUE)) < bench.size and time.time() < bench.due_at + bench.patience:
        time.sleep(0.005)
    seconds = time.time() - bench.due_at
    numbers = list(map(number_in, client.lrange(QUEUE, 0, -1)))
    if len(set(numbers)) != len(numbers):
        raise AssertionError("A slot was sent twice.")
    rate = {Figure("sent", "per s", more_is_better=True): sent / seconds}
    return rate | ({Figure("all sent", "s"): seconds} if sent == bench.size else {})


def history(bench: Bench) -> Figures:
    """As `burst`, with a worker, until the database has every run's outcome."""
    _store_due_together(bench, 2)
    bench.celery("beat")
    bench.celery("worker", "--pool", "solo", "--without-mingle")
    _wait_until_due(bench)
    database = _open(bench)

    def all_have_succeeded() -> bool:
        time.sleep(0.1)
        with database.read() as connection:
            query = "SELECT count(*) FROM beatqueue_runs WHERE state = 'succeeded'"
            return bool(connection.exec_driver_sql(query).scalar() == bench.size)

    wait_for(all_have_succeeded, timeout=bench.patience)
    return {Figure("all recorded", "s"): time.time() - bench.due_at}


def crowd(bench: Bench) -> Figures:
    """Idle at first. Then a hundred schedules fire each second, while another is edited each second."""
    started = time.perf_counter()
    _store_distant(bench)
    figures = {Figure("upsert_many", "s"): time.perf_counter() - started}
    beat = psutil.Process(bench.celery("beat").pid)
    wait_for(lambda: bench.schedules.health().has_live_scheduler)
    time.sleep(1)
    figures[Figure("idle CPU", "%")] = beat.cpu_percent(5)
    bench.schedules.upsert_many(_spec(-n - 1, every=1) for n in range(FEW))
    lags: list[float] = []
    for second in range(10):
        lags += _lags(bench, 1)
        bench.schedules.upsert(**_spec(second, cron=f"{second} 4 29 2 *"))
    return figures | percentiles("lag", lags) | {Figure("RSS", "MiB"): beat.memory_info().rss / 2**20}


def failover(bench: Bench) -> Figures:
    """Four replicas send a hundred slots a second. All but one are killed, at random moments."""
    replicas = [bench.celery("beat") for _ in range(4)]
    wait_for(lambda: len(bench.schedules.health().schedulers) == len(replicas))
    bench.schedules.upsert_many(_spec(number, every=1) for number in range(FEW))
    lags: list[float] = []
    for replica in replicas[1:]:
        lags += _lags(bench, 2 + random.random())
        replica.kill()
    lags += _lags(bench, 3)
    if any(bench.schedules.history(f"job{number}", outcome="missed") for number in range(FEW)):
        raise AssertionError("A slot was missed.")
    return {Figure("latest slot", "ms"): max(lags) * 1000}


def listings(bench: Bench) -> Figures:
    """With fifty runs for each schedule."""
    _store_distant(bench)
    _store_runs(bench)
    bench.celery("beat")
    wait_for(lambda: bench.schedules.health().has_live_scheduler)
    schedules, size = bench.schedules, bench.size

    def any_id() -> str:
        return f"job{random.randrange(size)}"

    calls: dict[str, Callable[[], object]] = {
        "first page": lambda: schedules.all(limit=50),
        "any page": lambda: schedules.all(limit=50, offset=random.randrange(size)),
        "search": lambda: schedules.all(search=any_id()[:6], limit=50),
        "idle ones": lambda: schedules.all(state="idle", limit=50),
        "failing ones": lambda: schedules.all(state="failing", limit=50),
        "counts": schedules.counts,
        "refused": schedules.refused,
        "health": schedules.health,
        "get": lambda: schedules.get(any_id()),
        "history": lambda: schedules.history(any_id()),
        "outcomes": lambda: schedules.recent_outcomes(any_id() for _ in range(50)),
        "pause": lambda: schedules.pause(any_id()),
    }
    figures = {Figure(f"{name} p95", "ms"): _p95_ms(call) for name, call in calls.items()}
    started = time.perf_counter()
    bench.run("-c", "import app")
    imported = time.perf_counter()
    bench.run("-m", "beatqueue", "-A", "app", "schedules", "list")
    return figures | {Figure("CLI past import", "s"): time.perf_counter() - 2 * imported + started}


def _spec(number: int, **timing: Any) -> dict[str, Any]:
    return {"id": f"job{number}", "task": "nothing", "args": [number], **timing}


def _store_due_together(bench: Bench, extra_seconds: float = 0) -> None:
    lead = SECONDS_TO_PREPARE_10_000[bench.contender] * max(bench.size / 10_000, 1)
    bench.due_at = time.time() + lead + extra_seconds
    if bench.contender in OURS:
        start = datetime.fromtimestamp(bench.due_at, UTC)
        bench.schedules.upsert_many(_spec(number, every=3600, start=start) for number in range(bench.size))
    elif bench.contender != "stock":
        bench.run("app.py")


def _wait_until_due(bench: Bench) -> None:
    if (left := bench.due_at - time.time()) < 0.5:
        raise TimeoutError("The scheduler was not ready in time. Is the machine busy?")
    time.sleep(left)


def _store_distant(bench: Bench) -> None:
    bench.schedules.upsert_many(_spec(n, cron=f"{n % 60} {n % 24} 29 2 *") for n in range(bench.size))


def _store_runs(bench: Bench) -> None:
    columns = ("schedule_key", "slot", "namespace", "state", "claimed_at", "started_at", "finished_at")
    slots = [wall_time() - hours * HOUR for hours in range(RUNS_PER_SCHEDULE, 0, -1)]
    keys = sorted(schedule_key("benchmark", f"job{number}") for number in range(bench.size))
    with _open(bench).write(LONG_STALL_MS) as connection:
        for start in range(0, len(keys), 1000):
            page = keys[start : start + 1000]
            rows = [(key, at, "benchmark", "succeeded", at, at, at + 1000) for key in page for at in slots]
            insert_new(connection, runs, columns, rows)


def _open(bench: Bench) -> Database:
    return Database(database_url(load_settings(bench.app)))


def _lags(bench: Bench, seconds: float) -> Iterator[float]:
    client: Any = bench.valkey.client
    until = time.time() + seconds
    while time.time() < until:
        if popped := client.brpop(QUEUE, 0.1):
            slot = datetime.fromisoformat(json.loads(popped[1])["headers"][SLOT_HEADER])
            yield time.time() - slot.timestamp()


def _p95_ms(call: Callable[[], object]) -> float:
    seconds = []
    for _ in range(40):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return quantiles(seconds, n=20, method="inclusive")[-1] * 1000
