"""An app with a job and a task of each kind, and the real processes that run and serve it."""

import re
from contextlib import closing, contextmanager
from threading import Thread
from uuid import uuid4

import httpx
import uvicorn
from celery import Celery
from fastapi import FastAPI

from beatqueue.admin.serving import listen, url_of
from beatqueue.client import Client
from beatqueue.testing.waiting import wait_for

TOKEN = "a-token-that-may-do-everything"
READ_TOKEN = "a-token-that-may-only-read"
MARKUP = """<img src=x onerror="window.pwned=1">'"</script><b>"""
NEVER = "0 0 29 2 *"

SOURCE = f"""
from beatqueue import cron, task

MARKUP = {MARKUP!r}


@cron({NEVER!r}, name="Nightly report", description="Adds up the day.", timezone="Europe/Lisbon")
def report(ctx):
    ctx.log("Adding up", {{"apiKey": "sk-live-123"}})
    return {{"orders": 3, "snake_case": True}}


@cron({NEVER!r})
def broken(ctx):
    raise RuntimeError("no route to postgresql://shop:hunter2@db/shop")


@cron({NEVER!r})
def held(ctx):
    hold("held")
    (HERE / "held.gate").unlink()


@cron({NEVER!r}, id="markup " + MARKUP, name=MARKUP, description=MARKUP)
def with_markup(ctx):
    ctx.log(MARKUP)
    raise ValueError(MARKUP)


@cron("61 * * * *")
def refused(ctx):
    pass


@app.task
def echo(value=None):
    record("echoes", value)
    return value


@app.task
def charge(gate, password=None, **details):
    if not (HERE / f"{{gate}}.gate").exists():
        raise ValueError(f"declined at {{gate}}")
    record(gate)


@task(keep_completed=10)
def kept(value: int) -> None:
    pass
"""


def unique(prefix="n"):
    """Of letters only, since errors that differ in digits are grouped."""
    return prefix + uuid4().hex[:10].translate(str.maketrans("0123456789abcdef", "ghijklmnopqrstuv"))


def start_admin(project, *arguments, **options):
    admin = project.start("beatqueue", "admin", "--port", "0", *arguments, **options)
    admin.wait_for_output("The dashboard is at")
    admin.link = wait_for(lambda: re.search(r"is at (\S+).*\n", admin.output))[1]
    admin.url = admin.link.partition("#")[0].rstrip("/")
    return admin


@contextmanager
def hosted(admin, prefix):
    """Mount it in a host app, serve that from a thread, and give the URL."""
    host = FastAPI()
    host.mount(prefix, admin)
    server = uvicorn.Server(uvicorn.Config(host, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with listen("127.0.0.1", 0) as listener, closing(admin.state.desk):
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url_of(listener) + prefix
        finally:
            wait_for(lambda: server.started)
            server.should_exit = True
            thread.join()


class Shop:
    def __init__(self, project, **settings):
        self.project = project
        settings = {"beatqueue_admin_token": TOKEN, "beatqueue_admin_read_token": READ_TOKEN, **settings}
        project.write(SOURCE, beat_scheduler="beatqueue:Scheduler", result_expires=None, **settings)
        self.worker = project.worker(pool="threads", concurrency=4, wait=False)
        self.beat = project.start("celery", "beat", "-l", "INFO")
        self.admin = start_admin(project)
        self.url = self.admin.url
        self.client = Client(self.url, TOKEN)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=f"{self.url}/api/admin", headers=headers, timeout=60)
        self.app = Celery("shop", broker=project.broker_url, set_as_current=False)
        self.app.conf.broker_transport = "beatqueue:Transport"
        self.worker.wait_for_output("ready.")
        wait_for(lambda: self.client.health().has_live_scheduler, "the scheduler")

    def send(self, name, *args, kwargs=None, **options):
        return self.app.send_task(f"shop.{name}", args, kwargs, **options).id

    def kill_some(self, count=1, gate=None, **options):
        """Make dead letters with an error of their own. They succeed once the gate is opened."""
        gate = gate or unique()
        ids = [self.send("charge", gate, **options) for _ in range(count)]
        wait_for(lambda: all(self.client.dead(one).total for one in ids), "the tasks to die")
        return gate, ids

    def close(self):
        self.client.close()
        self.http.close()
        self.app.close()
