"""The command line of the listings benchmark."""

import os
import random
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from urllib.parse import quote

import click
import httpx

from beatqueue.testing.process import Process, free_port
from beatqueue.testing.valkey import Valkey
from benchmarks.listings import seeding
from benchmarks.report import describe_machine

APP = "benchmarks.listings.app"
COMMAND_ROUNDS = 3
# {id} and {offset} are drawn anew for each request.
PATHS = (
    "api/admin/cron",
    "api/admin/cron?offset={offset}",
    "api/admin/cron?search={number}",
    "api/admin/cron?state=failing",
    "api/admin/cron?state=idle&offset={offset}",
    "api/admin/cron/{id}",
    "api/admin/cron/{id}/logs",
    "api/admin/queues",
    "api/admin/dead",
    "api/admin/dead/groups",
    "api/admin/delayed",
    "api/admin/overview",
    "metrics",
    "",
    "schedules?offset={offset}",
    "schedule?id={id}",
    "dead",
    "delayed",
)
COMMANDS = ("schedules list", "schedules history {id}", "queues list", "dead list", "delayed list")


@click.command()
@click.option("--database", default="sqlite", help="sqlite, postgres, or the URL of one to fill and to keep.")
@click.option("--schedules", type=click.IntRange(min=1), default=100_000, show_default=True)
@click.option("--runs", type=click.IntRange(min=1), default=5_000_000, show_default=True)
@click.option("--dead", type=click.IntRange(0, 5000), default=5000, show_default=True)
@click.option("--delayed", type=click.IntRange(min=0), default=10_000, show_default=True)
@click.option("--requests", type=click.IntRange(min=2), default=40, show_default=True, help="For each path.")
def main(database: str, schedules: int, runs: int, dead: int, delayed: int, requests: int) -> None:
    """Time listings over HTTP and on the command line, with a worker and a scheduler running."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="beatqueue-listings-")))
        token, port = secrets.token_hex(), str(free_port())
        os.environ["CELERY_BROKER_URL"] = stack.enter_context(Valkey(directory)).url
        os.environ["BEATQUEUE_DATABASE_URL"] = _open_database(database, directory, stack)
        os.environ["BEATQUEUE_ADMIN_TOKEN"] = token
        app = import_module(APP).app

        def start(sign: str, program: str, *words: str) -> None:
            process = Process(
                [sys.executable, "-m", program, "-A", APP, *words], directory / f"{words[0]}.log"
            )
            stack.callback(process.kill)
            process.wait_for_output(sign)

        seeding.fill_database(app, schedules, runs)
        start("ready.", "celery", "worker", "-P", "solo", "-l", "INFO", "--without-mingle")
        start("Scheduling", "celery", "beat", "-l", "INFO")
        start("dashboard is at", "beatqueue", "admin", "--port", port)
        seeding.fill_broker(app, dead, delayed)

        click.echo(describe_machine())
        click.echo(
            f"{schedules:,} schedules, {runs:,} runs, {dead:,} dead letters, {delayed:,} delayed tasks."
        )
        headers = {"Authorization": f"Bearer {token}"}
        http = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60)
        )
        for line in (*_time_paths(http, schedules, requests), *_time_commands()):
            click.echo(line)


def _open_database(kind: str, directory: Path, stack: ExitStack) -> str:
    if kind != "postgres":
        return f"sqlite:///{directory}/beatqueue.sqlite3" if kind == "sqlite" else kind
    server = import_module("tests.support.postgres").Postgres(durable=True)
    stack.callback(server.remove)
    server.start()
    return str(server.create_database())


def _time_paths(http: httpx.Client, schedules: int, requests: int) -> Iterator[str]:
    draw = random.Random(1)

    def get(path: str) -> None:
        number = draw.randrange(schedules)
        id = quote(seeding.schedule_id(number), safe="")
        http.get(path.format(id=id, offset=number, number=number)).raise_for_status()

    yield f"\n{'GET':<48}{'p50, ms':>10}{'p95, ms':>10}"
    for path in PATHS:
        get(path)
        times = [1000 * _seconds(partial(get, path)) for _ in range(requests)]
        yield f"/{path:<47}{median(times):>10.1f}{quantiles(times, n=20, method='inclusive')[-1]:>10.1f}"


def _time_commands() -> Iterator[str]:
    def run(*words: str) -> float:
        once = partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)
        return median(_seconds(once) for _ in range(COMMAND_ROUNDS))

    importing = run("-c", f"import {APP}")
    heading = f"beatqueue, past {importing:.2f} s to import the app"
    yield f"\n{heading:<48}{'p50, s':>10}"
    for command in COMMANDS:
        words = command.format(id=seeding.schedule_id(0)).split()
        yield f"{command:<48}{run('-m', 'beatqueue', '-A', APP, *words) - importing:>10.2f}"


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
