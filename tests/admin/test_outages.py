"""The API tells what is away, and serves what it can."""

import signal
from contextlib import closing

import pytest

from beatqueue.client import Client, Conflict, Unavailable
from beatqueue.testing.waiting import wait_for
from tests.admin.shop import NEVER, SOURCE, TOKEN, Shop, start_admin
from tests.support.postgres import shared_postgres

PAGES = (
    "",
    "schedules",
    "schedule?id=report",
    "queues",
    "dead",
    "delayed",
    "completed",
    "task?id=a",
    "changes",
)


def topics(client):
    return {concern.topic for concern in client.overview().concerns}


def page_statuses(shop):
    return {page: shop.http.get(f"{shop.url}/{page}").status_code for page in PAGES}


@pytest.mark.slow
def test_without_the_database_it_serves_the_last_known_state_and_says_so(project):
    postgres = shared_postgres()
    with closing(Shop(project, beatqueue_database_url=postgres.create_database())) as shop:
        client = shop.client
        client.upsert("made-at-run-time", "shop.echo", cron=NEVER)
        before = client.trigger("report")
        postgres.stop()

        listing = client.jobs()
        assert listing.degraded
        assert {"report", "made-at-run-time"} <= {job.id for job in listing.jobs}
        during = client.trigger("report")
        assert during.success
        logs = client.logs("report")
        assert logs.degraded
        assert [run.id for run in logs.logs] == [during.id, before.id]
        refusal = shop.http.put("cron/report", json={"enabled": False})
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "database_unavailable")
        for unknowable in (lambda: client.job("unheard-of"), client.changes):
            with pytest.raises(Unavailable):
                unknowable()
        assert client.pause_queue("celery").paused
        assert "missed this change" in shop.admin.output
        assert "database_away" in topics(client)
        assert "beatqueue_database_up 0" in client.metrics()
        assert shop.http.get(f"{shop.url}/healthz").json() == {"status": "degraded"}
        assert page_statuses(shop) == dict.fromkeys(PAGES, 200) | {"changes": 503}
        assert "correct-horse" not in refusal.text + shop.http.get("overview").text + shop.admin.output

        postgres.start()
        wait_for(lambda: not client.jobs().degraded)
        assert client.job("report").enabled


@pytest.mark.slow
def test_it_tells_of_each_process_that_goes_and_at_last_of_the_broker(project, valkey):
    with closing(Shop(project)) as shop:
        client = shop.client
        assert topics(client) == {"refused_job"}
        valkey.client.config_set("maxmemory", int(valkey.client.info()["used_memory"] * 1.2))
        assert "unsafe_server" in topics(client)
        valkey.client.config_set("maxmemory", 0)

        shop.beat.stop()
        shop.worker.stop()
        wait_for(lambda: topics(client) == {"refused_job", "no_scheduler", "no_worker"})

        valkey.process.signal(signal.SIGSTOP)
        assert client.overview().concerns[0].topic == "broker_away"
        valkey.kill()
        assert client.health().status == "down"
        assert shop.http.get(f"{shop.url}/healthz").status_code == 503
        for needs_it in (client.queues, client.dead, lambda: client.trigger("report")):
            with pytest.raises(Unavailable) as caught:
                needs_it()
            assert caught.value.code == "broker_unavailable"
        assert client.pause("report").state == "paused"
        assert client.logs("report").logs == []
        metrics = client.metrics()
        assert "beatqueue_broker_up 0" in metrics
        assert "queue_tasks" not in metrics
        served = {page for page, status in page_statuses(shop).items() if status != 503}
        assert served == {"", "schedules", "schedule?id=report", "changes"}

        valkey.start()
        wait_for(lambda: client.health().status == "ok")
        assert client.queue("celery").ready == 0
        assert "Traceback" not in shop.admin.output


def test_an_app_on_another_broker_has_its_schedules_served(project):
    project.write(SOURCE, broker_url="memory://", broker_transport=None, beatqueue_admin_token=TOKEN)
    with Client(start_admin(project).url, TOKEN) as client:
        assert client.health().status == "ok"
        assert client.overview().queues is None
        assert client.trigger("report").outcome == "sent"
        with pytest.raises(Conflict, match="redis://"):
            client.queues()
