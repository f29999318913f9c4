"""`unique`, `debounce`, limits and retention, as a user declares them."""

import json
import os
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise

import celery
import pytest
from celery.exceptions import ImproperlyConfigured, MaxRetriesExceededError
from pydantic import SecretStr

from beatqueue import Celery, task
from beatqueue.broker.dead_letters import Keep, boxes, read_letters
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from tests.support.project import Project
from tests.tasks.result_backend import listening_for_results


@pytest.fixture(params=[Celery, celery.Celery], ids=["ours", "transport alone"])
def app(request, valkey):
    with request.param("shop", broker=valkey.url) as app:
        app.conf.broker_transport = "beatqueue:Transport"
        yield app


def headers(valkey):
    return [json.loads(raw)["headers"] for raw in reversed(valkey.client.lrange("celery", 0, -1))]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"unique": "tenent"}, "names 'tenent'.*tenant, size"),
        ({"unique": 60}, "True, names of parameters or a function"),
        ({"unique": True, "unique_until": "done"}, "'started' and 'finished'"),
        ({"unique": True, "unique_until": 0}, "from 1 ms"),
        ({"unique_until": 5}, "needs unique="),
        ({"unique": True, "debounce": 1}, "not both"),
        ({"debounce": True}, "takes seconds"),
        ({"debounce": float("nan")}, "takes seconds"),
        ({"concurrency": 0}, "whole number from 1"),
        ({"rate": 100}, "'100/m'"),
        ({"rate": "0/s"}, "whole number from 1"),
        ({"rate": "5/fortnight"}, "takes seconds"),
        ({"limit_by": "tenant"}, "needs a concurrency or a rate"),
        ({"limits": [{"concurency": 1}]}, "keys concurrency"),
        ({"limits": [{"rate": "1/s", "name": "a"}] * 2}, "same name"),
        ({"keep_completed": True}, "a count"),
        ({"keep_failed": "10"}, "a count"),
        ({"keep_failed": timedelta(days=1000)}, "366 days"),
        ({"outbox": "yes"}, "True or False"),
    ],
)
def test_a_bad_option_fails_at_import(options, complaint):
    def work(tenant: str, size: int = 1): ...

    with pytest.raises((TypeError, ValueError), match=complaint):
        task(**options)(work)


def test_amounts_are_read_as_people_write_them(app, valkey):
    rates = ["10/s", " 100 / Minute", "5 per 10s", (7, timedelta(hours=1))]

    @task(limits=[{"rate": rate} for rate in rates], keep_completed="7d", keep_failed=(10, 60))
    def work(): ...

    work.delay()
    assert [each["rate"] for each in headers(valkey)[0]["beatqueue_limits"]] == [
        [10, 1], [100, 60], [5, 10], [7, 3600],
    ]  # fmt: skip
    assert (work.beatqueue_keep_completed, work.beatqueue_keep_failed) == (Keep(seconds=604800), Keep(10, 60))


def test_equal_arguments_are_one_call_however_they_are_written(app, valkey):
    @task(unique=True, bind=True)
    def bill(self, total: Decimal, tags: dict[str, int] | None = None, token: SecretStr | None = None): ...

    first = bill.delay("1.50")
    same = [bill.delay(Decimal("1.5")), bill.delay(total=1.5, tags=None), bill.s("1.5").delay()]
    assert {each.id for each in same} == {first.id}
    assert bill.delay(1, {"a": 1, "b": 2}).id == bill.delay(1, {"b": 2, "a": 1}).id != first.id
    assert bill.delay(1, token="hunter2").id != bill.delay(1, token="hunter3").id
    assert len(headers(valkey)) == 4
    assert "hunter" not in repr(headers(valkey))


@pytest.mark.parametrize("by", ["tenant", ["tenant"], lambda tenant, size=1: tenant])
def test_a_key_decides_what_is_a_duplicate_also_in_bulk(app, valkey, by):
    @task(unique=by)
    def sync(tenant: str, size: int = 1): ...

    @task(unique=by)
    def other(tenant: str, size: int = 1): ...

    first = sync.delay("a")
    many = [each.id for each in sync.delay_many([("a", 2), ("b", 1), ("b", 2)])]
    assert [each["id"] for each in headers(valkey)] == [first.id, many[1]]
    assert many == [first.id, many[1], many[1]]
    assert other.delay("a").id != first.id


def test_a_key_is_the_same_in_every_process():
    code = (
        "import inspect; from beatqueue.tasks.policies.keys import Key;"
        "print(Key('unique', True, inspect.signature(lambda a: 0)).of('t', (set('abcdefgh'),), {}))"
    )
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", code], env=env) for env in environments}) == 1


def test_an_argument_that_the_base_class_adds_is_part_of_the_key(app):
    tenants = iter("aab")

    class PerTenant(celery.Task):
        def apply_async(self, args, kwargs, **options):
            return super().apply_async(args, kwargs | {"tenant": next(tenants)}, **options)

    @task(unique=True, base=PerTenant)
    def sync(tenant: str): ...

    assert sync.delay().id == sync.delay().id != sync.delay().id


def test_another_transport_refuses_what_it_would_ignore():
    with Celery("shop", broker="memory://") as app:

        @task(unique=True, rate="1/s")
        def sync(): ...

        with pytest.raises(ImproperlyConfigured, match="has rate, unique"):
            sync.delay()
        app.conf.task_always_eager = True
        assert sync.delay().successful()


SOURCE = """
from beatqueue import task

@task(unique=True, bind=True, backoff=0, autoretry_for=(OSError,))
def export(self, name: str, failures: int = 0) -> str:
    record(name, self.request.retries)
    hold(f"{name}{self.request.retries}")
    if self.request.retries < failures:
        raise OSError
    return name

@task(unique=True, unique_until="started")
def refresh(name: str):
    record(name)
    hold(name)

@task(unique=True, unique_until="1h")
def digest(name: str) -> str:
    return name

@task(unique=True)
def double(number: int) -> int:
    return number * 2

@task(unique=True, bind=True)
def poll(self, name: str) -> list[str]:
    if self.request.parent_id:
        return []
    return [self.apply_async((name,), countdown=600).id for _ in range(2)]

@task(bind=True, backoff=600)
def perishable(self, wait: int | None = None) -> int:
    if self.request.retries:
        return self.request.retries
    raise OSError if wait is None else self.retry(countdown=wait)

@task(debounce=1, debounce_by="page")
def index(page: str, version: int) -> int:
    record(page, version)
    return version

@task(concurrency=1, limit_by="tenant")
def crunch(tenant: str):
    record(tenant)
    hold(tenant)

@task(limits=[{"rate": "1/300ms", "name": "api"}])
def fetch(): record("api", time.time())

@task(limits=[{"rate": "1/300ms", "name": "api"}])
def post(): record("api", time.time())

@task(keep_completed=2, keep_failed=1, attempts=1)
def kept(fails: bool):
    assert not fails
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    with Valkey(directory / "valkey") as valkey, closing(Project(directory, valkey.url)) as project:
        project.define(SOURCE, result_backend=valkey.url)
        project.worker(pool="threads", concurrency=4)
        with listening_for_results(project.shop.app):
            yield project


@pytest.fixture
def shop(running):
    running.shop.app.set_current()
    return running.shop


def test_a_task_is_unique_through_its_retries_until_its_result_is_there(running, shop):
    first = shop.export.delay("report", 1)
    for attempt in (0, 1):
        running.wait_for_records("report", attempt + 1)
        duplicate = shop.export.delay("report", 1)
        assert duplicate.id == first.id
        running.open(f"report{attempt}")
    assert duplicate.get(30) == "report"
    assert shop.export.delay("report", 1).id != first.id


def test_a_task_that_is_unique_while_pending_can_be_sent_again_once_it_starts(running, shop):
    first = shop.refresh.delay("cache")
    running.wait_for_records("cache")
    wait_for(lambda: shop.refresh.delay("cache").id != first.id)
    running.open("cache")
    running.wait_for_records("cache", 2)


def test_a_unique_task_can_send_its_own_successor_once(shop):
    first = shop.poll.delay("feed")
    successor, duplicate = first.get(30)
    assert first.id != successor == duplicate == shop.poll.delay("feed").id


def test_a_task_that_would_expire_before_its_retry_fails_instead(shop):
    with pytest.raises(OSError):
        shop.perishable.apply_async(expires=300).get(30)
    with pytest.raises(MaxRetriesExceededError):
        shop.perishable.apply_async((600,), expires=300).get(30)
    assert shop.perishable.apply_async((0,), expires=300).get(30) == 1


def test_a_misspelt_option_of_a_bulk_or_deferred_send_is_refused(app, valkey):
    @task
    def work(): ...

    with pytest.raises(TypeError, match="Did you mean 'countdown'"):
        work.delay_many([()], countdwn=100)
    with pytest.raises(TypeError, match="Did you mean 'queue'"):
        work.apply_async_on_commit(Queue="mail")
    work.delay_many([()], app_id="shop")
    assert len(headers(valkey)) == 1


def test_a_period_outlasts_the_task(shop):
    first = shop.digest.delay("daily")
    assert first.get(30) == "daily"
    assert shop.digest.delay("daily").id == first.id


def test_duplicates_leave_no_subscriptions_behind(shop):
    before = len(shop.app.backend.result_consumer.subscribed_to)
    for _ in range(20):
        shop.digest.delay("again")
    assert len(shop.app.backend.result_consumer.subscribed_to) <= before + 1


def test_a_canvas_never_waits_for_a_dropped_member(shop):
    shop.double.apply_async((2,), countdown=600)
    shop.digest.delay("body").get(30)
    assert (shop.double.s(1) | shop.double.s()).delay().get(30) == 4
    assert celery.group(shop.double.s(2), shop.double.s(2)).delay().get(30) == [4, 4]
    assert celery.chord([shop.double.s(2)] * 2, shop.digest.si("body")).delay().get(30) == "body"


def test_a_burst_runs_once_with_its_last_arguments(running, shop):
    handles = shop.index.delay_many([("home", 1), ("about", 7), ("home", 2), ("home", 3)])
    assert [handle.get(30) for handle in handles] == [3, 7, 3, 3]
    assert running.records("home") == [3]


def test_a_saturated_tenant_does_not_hold_up_another(running, shop):
    running.open("small")
    big = shop.crunch.delay_many([("big",)] * 20)
    running.wait_for_records("big")
    shop.crunch.delay("small").get(30)
    assert len(running.records("big")) == 1
    running.open("big")
    assert [handle.get(30) for handle in big] == [None] * 20


def test_tasks_share_a_named_rate(running, shop):
    began = celery.group(shop.fetch.si(), shop.post.si(), shop.fetch.si(), shop.post.si()).delay()
    began.get(30)
    times = sorted(running.records("api"))
    assert sum(later - earlier for earlier, later in pairwise(times)) > 0.6


def test_a_task_keeps_as_many_as_it_asks_for(shop):
    ids = [shop.kept.delay(fails) for fails in (False, False, False, True, True)]
    for result in ids:
        result.get(30, propagate=False)
    server = shop.app.connection_for_write().transport.server

    def kept():
        found = {*boxes(server), *boxes(server, completed=True)}
        return {box.reason: len(list(read_letters(server, box))) for box in found if box.policy}

    wait_for(lambda: kept() == {"completed": 2, "failed": 1})


def test_a_worker_on_another_transport_says_what_it_ignores(project):
    project.write(SOURCE, broker_transport=None)
    project.worker().wait_for_output("shop.kept has keep_completed, keep_failed")
