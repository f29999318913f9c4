"""The routes as they are on the wire, and through the client."""

import asyncio
import re
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import quote
from zoneinfo import ZoneInfo

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from beatqueue import DeadFilter, TaskFilter
from beatqueue.client import ApiError, AsyncClient, Client, Conflict, Denied, Invalid, NotFound, Unavailable
from beatqueue.client.calls import endpoint
from beatqueue.client.endpoints import Endpoints
from beatqueue.testing.process import free_port
from beatqueue.testing.waiting import wait_for
from tests.admin.shop import MARKUP, NEVER, READ_TOKEN, TOKEN, start_admin, unique

JOB_FIELDS = {
    *("id", "name", "description", "schedule", "timezone", "enabled", "state", "lastRunAt", "nextRunAt"),
    *("lastDurationMs", "lastError", "totalRuns", "totalFailures"),
}
LOG_FIELDS = {
    *("jobId", "scheduledAt", "startedAt", "finishedAt", "durationMs", "success", "outcome", "error"),
    *("result", "logs", "manual"),
}


def error_of(response, status):
    assert response.status_code == status, response.text
    assert set(response.json()["error"]) == {"code", "message", "details"}
    return response.json()["error"]


def test_the_listing_has_jobs_in_camel_case_and_what_was_refused(shop):
    listing = shop.http.get("cron", params={"search": " NIGHTLY rep "}).json()

    [job] = listing["jobs"]
    assert set(job) >= JOB_FIELDS
    assert (job["id"], job["schedule"], job["timezone"]) == ("report", NEVER, "Europe/Lisbon")
    assert re.fullmatch(r"\d{4}-02-29T00:00:00Z", job["nextRunAt"])
    assert (listing["total"], listing["skipped"], listing["degraded"]) == (1, 1, False)
    assert listing["rejected"][0]["id"] == "refused"
    assert "61" in listing["rejected"][0]["reason"]
    assert shop.http.get("cron/report").json()["job"]["name"] == "Nightly report"
    assert "report" in [job.id for job in shop.client.declared_jobs().jobs]


def test_pages_cover_every_job_once(shop):
    prefix = unique()
    ids = [f"{prefix}-{number}" for number in range(7)]
    assert shop.client.upsert_many({"id": id, "task": "shop.echo", "cron": NEVER} for id in ids) == 7

    pages = [shop.client.jobs(search=prefix, limit=3, offset=offset) for offset in (0, 3, 6, 9)]

    assert [job.id for page in pages for job in page.jobs] == ids
    assert {page.total for page in pages} == {7}


def test_a_trigger_waits_and_gives_the_run_with_its_result_unrenamed(shop):
    response = shop.http.post("cron/report/trigger")

    assert response.status_code == 200
    log, job = response.json()["log"], response.json()["job"]
    assert set(log) >= LOG_FIELDS
    assert (log["success"], log["manual"], log["outcome"]) == (True, True, "succeeded")
    assert log["result"] == {"orders": 3, "snake_case": True}
    assert log["logs"] == ['Adding up {"apiKey": "***"}']
    assert job["lastRunAt"] == log["startedAt"]
    assert shop.http.get("cron/report/logs?limit=1").json()["logs"] == [log]


def test_a_run_that_fails_is_a_200_and_needs_attention(shop):
    response = shop.http.post("cron/broken/trigger")

    assert response.status_code == 200
    assert response.json()["log"]["success"] is False
    assert "no route" in response.json()["job"]["lastError"]
    [concern] = [one for one in shop.client.overview().concerns if one.job == "broken"]
    assert "no route" in concern.detail
    assert "hunter2" not in response.text + shop.http.get("overview").text + shop.http.get("dead").text


@pytest.mark.parametrize("query", ["async=1", "wait=0.2"])
def test_an_unfinished_run_is_a_202_and_refuses_a_second(shop, query):
    response = shop.http.post(f"cron/held/trigger?{query}")
    assert response.status_code == 202
    run_id = response.json()["runId"]

    assert error_of(shop.http.post("cron/held/trigger"), 409)["details"] == {"runId": run_id}
    with pytest.raises(Conflict, match=run_id):
        shop.client.trigger("held")
    shop.project.open("held")
    wait_for(lambda: shop.client.run(run_id).success)


def test_history_is_paged_by_time_and_filtered_by_outcome(shop):
    id = shop.client.upsert(unique(), "shop.echo", cron=NEVER).id
    runs = [shop.client.trigger(id).id for _ in range(3)]

    first = shop.client.logs(id, 2).logs
    rest = shop.client.logs(id, before=first[-1].scheduled_at).logs

    assert [run.id for run in first + rest] == runs[::-1]
    assert shop.client.logs(id, outcome="Timed out").logs == []
    assert shop.client.jobs(search=id, outcomes=2).outcomes == {id: ["succeeded"] * 2}


@pytest.mark.parametrize("limit", ["0", "-1", "ten", "1.5", "", "1001", "9" * 30])
def test_a_bad_limit_is_a_400_that_names_it(shop, limit):
    assert "limit" in error_of(shop.http.get("cron/report/logs", params={"limit": limit}), 400)["message"]


def test_enabled_pauses_resumes_and_resets_for_every_process_and_says_who_did(shop):
    id = shop.client.upsert(unique(), "shop.echo", cron=NEVER, enabled=False).id
    other = start_admin(shop.project)

    with Client(other.url, READ_TOKEN) as reader:
        for enabled, state in ((True, "idle"), (False, "paused"), (None, "disabled")):
            assert shop.http.put(f"cron/{id}", json={"enabled": enabled}).json()["job"]["state"] == state
            assert reader.job(id).state == state
        changes = reader.changes(id, limit=3)

    assert [change.action for change in changes] == ["reset", "pause", "resume"]
    assert {change.by for change in changes} == {"admin token from 127.0.0.1"}
    assert other.stop() == 0


@pytest.mark.parametrize(
    "body", [b"", b"{}", b'{"enabled": "false"}', b'{"enabled": 0}', b"[]", b"{", b"\xff"]
)
def test_a_switch_that_is_not_true_false_or_null_changes_nothing(shop, body):
    assert error_of(shop.http.put("cron/report", content=body), 400)["code"] == "invalid_request"
    assert shop.client.job("report").override is None


def test_a_body_is_json_whatever_curl_calls_it(shop):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert shop.http.put("cron/report", content=b'{"enabled": null}', headers=headers).status_code == 200


def test_what_is_unknown_is_a_404_on_each_route(shop):
    for method, path in [("GET", ""), ("GET", "/logs"), ("POST", "/trigger"), ("PUT", ""), ("DELETE", "")]:
        response = shop.http.request(method, f"cron/repor{path}", json={"enabled": True})
        assert "Did you mean 'report'?" in error_of(response, 404)["message"]
    assert "61" in error_of(shop.http.get("cron/refused"), 404)["message"]
    for path in ("runs/nothing", "tasks/nothing", "queues/nothing", "nothing", "cron/"):
        assert error_of(shop.http.get(path), 404)["code"] == "not_found"
    assert error_of(shop.http.patch("cron/report"), 405)["code"] == "method_not_allowed"


@pytest.mark.parametrize(
    "id", ["a/b", "report/logs", "x/trigger", "/", "..", "100%", "a%2Fb", "?#&+ é日本", MARKUP]
)
def test_any_id_reaches_its_own_job(shop, id):
    client = shop.client
    assert client.upsert(id, "shop.echo", cron=NEVER, args=[id]).id == id

    assert client.pause(id).id == id
    assert client.trigger(id).result == id
    assert [run.job_id for run in client.logs(id, 1).logs] == [id]
    assert client.remove(id) == 1
    with pytest.raises(NotFound):
        client.job(id)


def test_a_slash_that_a_proxy_has_decoded_still_reaches_its_job(shop):
    shop.client.upsert("tenant/7", "shop.echo", cron=NEVER)
    assert shop.http.get("cron/tenant/7").json()["job"]["id"] == "tenant/7"


def test_a_definition_that_was_read_back_cannot_overwrite_its_secrets_with_their_masks(shop):
    body = {"task": "shop.echo", "cron": NEVER, "kwargs": {"password": "***"}}
    answer = shop.http.put(f"cron/{unique()}/definition", json=body)
    assert (answer.status_code, "Send the real value" in answer.text) == (400, True)


def test_a_definition_takes_pythons_values_and_a_bad_one_stores_nothing(shop):
    id, start = unique(), datetime(2999, 1, 1, tzinfo=UTC)
    job = shop.client.upsert(
        id,
        "shop.charge",
        every=timedelta(hours=2),
        start=start,
        timezone=ZoneInfo("Asia/Tokyo"),
        args=["g", "pw"],
    )

    assert (job.schedule, job.args) == ("@every 2h", ["g", "***"])
    assert shop.client.preview(id, 2) == [start, start + timedelta(hours=2)]
    with pytest.raises(Invalid, match="value"):
        shop.client.upsert(id, "shop.kept", every="1h", args=["seven"])
    with pytest.raises(Invalid, match="evry"):
        shop.client.upsert(id, "shop.echo", evry="1h")
    with pytest.raises(Invalid):
        shop.client.remove("report")
    assert shop.client.job(id) == job


def test_a_queue_is_paused_limited_and_purged_on_the_record(shop):
    client, name = shop.client, f"{unique()}/purge"
    for _ in range(3):
        shop.send("echo", queue=name)

    assert [one.topic for one in client.overview().concerns if one.queue == name] == ["no_consumer"]
    assert 0 <= shop.http.get(f"queues/{quote(name, safe='')}").json()["queue"]["oldestAge"] < 60
    assert client.pause_queue(name).paused
    assert [one.topic for one in client.overview().concerns if one.queue == name] == ["queue_paused"]
    assert not client.resume_queue(name).paused
    assert client.limit_queue(name, rate=(5, timedelta(minutes=1))).limit.rate == (5, timedelta(minutes=1))
    assert client.limit_queue(name).limit is None
    assert client.purge(name) == 3
    assert client.queue(name).ready == 0
    assert name in [depth.queue for depth in client.queues()]
    latest = client.changes(name)[0]
    assert (latest.action, latest.detail) == ("purge queue", "3 deleted")


def test_dead_letters_are_grouped_replayed_and_deleted_by_what_was_chosen(shop):
    client = shop.client
    (gate, ids), (_, bystanders) = shop.kill_some(3), shop.kill_some()
    [group] = client.dead_by_error(DeadFilter(error=gate)).groups
    assert group.count == 3
    assert client.find(ids[0]).sightings[0].letter.error == f"ValueError('declined at {gate}')"

    assert client.delete_dead(ids[0]) == 1
    ids += shop.kill_some(gate=gate)[1]
    [regrouped] = client.dead_by_error(DeadFilter(error=gate)).groups
    assert (regrouped.key, regrouped.count) == (group.key, 3)
    assert regrouped.letter_id == client.dead(ids[-1]).letters[0].id
    assert client.delete_dead(ids[-1]) == 1
    shop.project.open(gate)
    assert client.replay(DeadFilter(group=group.key)) == 2

    shop.project.wait_for_records(gate, 2)
    assert client.dead(DeadFilter(ids=ids + bystanders)).total == 1
    assert client.dead(DeadFilter(ids=[])).total == client.delete_dead(DeadFilter(ids=[])) == 0


@pytest.mark.parametrize("body", [{}, {"queu": "celery"}, {"queue": None}, {"all": "yes"}, {"error": " "}])
def test_a_slip_in_a_filter_never_means_everything(shop, body):
    _, [id] = shop.kill_some()

    error_of(shop.http.post("dead/delete", json=body), 400)
    error_of(shop.http.post("delayed/cancel", json=body), 400)
    assert shop.client.dead(id).total == 1


def test_secrets_in_a_plain_tasks_arguments_are_masked_by_name_and_by_position(shop):
    gate = unique()
    dead = shop.send("charge", gate, "hunter2", kwargs={"api_key": "sk-live-123", "city": "Faro"})
    delayed = shop.send("charge", gate, "hunter2", countdown=3600)
    wait_for(lambda: shop.client.dead(dead).total and shop.client.delayed(delayed).total)

    paths = [f"api/admin/{path}" for path in ("dead", "delayed", f"tasks/{dead}", f"tasks/{delayed}")]
    for path in (*paths, "dead?each=1", "delayed", f"task?id={dead}"):
        text = shop.http.get(f"{shop.url}/{path}").text
        assert gate in text
        assert "hunter2" not in text
        assert "sk-live" not in text
    assert "Faro" in shop.client.dead(dead).letters[0].kwargs


def test_delayed_tasks_are_run_early_or_cancelled(shop):
    client, value = shop.client, unique()
    early, unwanted = (shop.send("echo", text, countdown=3600) for text in (value, "unwanted"))
    wait_for(lambda: client.delayed(TaskFilter(ids=[early, unwanted])).total == 2)

    assert client.cancel(unwanted) == 1
    assert client.run_now(TaskFilter(ids=[early], until=datetime.now(UTC) + timedelta(hours=2))) == 1

    wait_for(lambda: value in shop.project.records("echoes"))
    assert "unwanted" not in shop.project.records("echoes")
    assert client.find(unwanted).revoked_at


def test_completed_tasks_workers_and_a_dry_rollback_are_listed(shop):
    id = shop.send("kept", 7)

    [task] = wait_for(lambda: shop.client.completed(id).tasks)

    assert [worker.name for worker in shop.client.workers()] == [task.worker]
    assert shop.client.rollback(dry_run=True).live_workers == (task.worker,)
    wait_for(lambda: sum(queue.recent.completed for queue in shop.client.throughput(5)))


def test_prometheus_reads_the_metrics_and_a_paused_queue_asks_for_no_worker(shop):
    name = f'{unique()} "a\\b"'
    for _ in range(2):
        shop.send("echo", queue=name)

    def read(metric, **labels):
        families = text_string_to_metric_families(shop.client.metrics())
        samples = (sample for family in families for sample in family.samples)
        [value] = [one.value for one in samples if (one.name, one.labels) == (f"beatqueue_{metric}", labels)]
        return value

    assert read("queue_tasks", queue=name, state="ready") == read("queue_demand", queue=name) == 2
    assert read("queue_consumers", queue="celery") == read("scheduler_up") == read("schedules_rejected") == 1
    assert read("queue_oldest_age_seconds", queue=name) > 0
    assert read("tasks_ended_total", queue=name, outcome="completed") == 0
    shop.client.pause_queue(name)
    assert read("queue_demand", queue=name) == 0


@pytest.mark.slow
def test_a_queues_age_is_noted_by_the_workers(shop):
    name = unique()
    shop.send("echo", queue=name)

    def noted():
        return [ages[name] for ages in shop.client.ages(3).values() if ages.get(name)]

    assert max(wait_for(noted)) <= shop.client.queue(name).oldest_age + timedelta(seconds=0.1)


def test_the_async_client_gives_the_same_answers_and_errors(shop):
    async def use():
        async with AsyncClient(f"{shop.url}/api/admin/", TOKEN) as client:
            with pytest.raises(NotFound):
                await client.job("nothing")
            return await asyncio.gather(client.job("held"), client.trigger("report"))

    job, run = asyncio.run(use())

    assert job == shop.client.job("held")
    assert run == shop.client.run(run.id)


def test_the_client_tells_a_wrong_token_prefix_and_port_apart(shop):
    with Client(shop.url, READ_TOKEN) as reader, pytest.raises(Denied, match="not make changes"):
        reader.pause("report")
    with Client(f"{shop.url}/wrong", TOKEN) as lost, pytest.raises(ApiError, match="prefix") as caught:
        lost.job("report")
    assert not isinstance(caught.value, NotFound)
    with Client(f"http://127.0.0.1:{free_port()}", TOKEN) as alone, pytest.raises(Unavailable):
        alone.health()
    with pytest.raises(ValueError, match="http://"):
        Client("localhost:8765")


def test_the_client_has_a_method_for_each_route(shop):
    asked = []

    def note(request):
        asked.append(f"{request.method} {request.url.path}")
        return httpx.Response(503)

    with closing(Client(shop.url, transport=httpx.MockTransport(note))) as client:
        for name, method in vars(Endpoints).items():
            if isinstance(method, endpoint):
                describe = getattr(Endpoints, name)
                needed = describe.__code__.co_argcount - 1 - len(describe.__defaults__ or ())
                with pytest.raises(Unavailable):
                    getattr(client, name)(*([[]] if name == "upsert_many" else ["X"] * needed))

    paths = shop.http.get(f"{shop.url}/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {re.sub('{.+}', 'X', path)}" for path in paths for method in paths[path]}
    assert routes - set(asked) == {"GET /healthz"}


@pytest.mark.slow
def test_the_client_is_typed_and_loads_no_server_code(tmp_path):
    (tmp_path / "use.py").write_text(
        "import sys\n"
        "from typing import assert_type\n"
        "from beatqueue.client import AsyncClient, Client\n"
        "async def use(plain: Client, awaited: AsyncClient) -> None:\n"
        "    assert_type(plain.job('a').total_runs, int | None)\n"
        "    assert_type(await awaited.purge('a'), int)\n"
        "    plain.pause(7)  # pyright: ignore[reportArgumentType]\n"
        "assert not {'sqlalchemy', 'fastapi', 'celery'} & set(sys.modules)\n"
    )
    (tmp_path / "pyrightconfig.json").write_text('{"reportUnnecessaryTypeIgnoreComment": "error"}')
    for command in (["use.py"], ["-m", "pyright", "--pythonpath", sys.executable, "use.py"]):
        done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
