"""One prefork worker, on beatqueue's transport and then on Celery's own."""

import base64
import json
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import uuid4

import pytest
from celery import chain, chord, group
from celery.beat import ScheduleEntry, Scheduler, SchedulingError
from celery.exceptions import SoftTimeLimitExceeded
from pydantic import SecretStr

from beatqueue import PayloadError
from beatqueue.broker.dead_letters import boxes, read_letters
from beatqueue.tasks.errors import PermanentError
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from tests.support.project import Project
from tests.tasks.result_backend import listening_for_results

SOURCE = """
import asyncio
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated
from uuid import UUID

from pydantic import BaseModel, Field, SecretStr

from beatqueue import task
from beatqueue.tasks.errors import PermanentError

if TYPE_CHECKING:
    from fractions import Fraction

@task
def pack(item: Item) -> Item:
    assert type(item) is Item
    return item

@task
def add_to(box: Item, item: Item) -> Item:
    record(item.sku, box.sku)
    return Item(SKU=box.sku + item.sku)

class Item(BaseModel):
    sku: str = Field(alias="SKU")
    count: int = 1

@dataclass
class Address:
    city: str

class Login(BaseModel):
    user: str
    password: SecretStr

@task
def gather(items: list[Item]) -> list[Item]:
    return items

@task
def describe(
    items: list[Item], gift: Item | None, to: Address | Item, boxes: Annotated[int, Field(gt=0)]
) -> str:
    return repr([items, gift, to, boxes])

@task
def echo(on: date, at: datetime, total: Decimal, id: UUID) -> tuple[date, datetime, Decimal, UUID]:
    record(str(id), [type(value).__name__ for value in (on, at, total, id)])
    return on, at, total, id

@task(bind=True)
def again(self, item: Item, bad: bool = False) -> Item:
    if not self.request.retries:
        self.retry(args=[{} if bad else Item(SKU=item.sku + "+")], countdown=0)
    return item

@task(bind=True, autoretry_for=(Exception,))
def eager_to_retry(self, item: Item):
    record(self.request.id)

@task(bind=True)
def sends_badly(self):
    record(self.request.id)
    pack.delay({})

@task(bind=True)
def gives_up(self):
    record(self.request.id)
    raise PermanentError("no such customer")

@task(bind=True)
def flaky(self, item: Item):
    record(self.request.id, time.time())
    raise OSError(item.sku)

def from_cents(args, kwargs):
    kwargs["total"] = Decimal(kwargs.pop("cents")) / 100
    return args, kwargs

@task(bind=True, upgrade=from_cents, backoff=0)
def charge(self, total: Decimal, currency: str = "EUR") -> str:
    if not self.request.retries:
        raise OSError
    return f"{total} {currency}"

@task(bind=True, backoff=0)
def log_in(self, login: Login, *, token: SecretStr, note: str = "") -> Login:
    if not self.request.retries:
        raise OSError
    record(self.request.id, [login.password.get_secret_value(), token.get_secret_value()])
    return login

@task
def unlock(token: SecretStr) -> int:
    return len(token)

@task
def unresolvable(part: Fraction) -> Fraction: ...

@task
def on_error(request, exc, traceback):
    record(request.id + "-errback", type(exc).__name__)

@task(soft_time_limit=0.3, attempts=1)
async def overrun():
    try:
        await asyncio.sleep(60)
    finally:
        record("overrun")

@task(bind=True, attempts=1)
def crash_once(self):
    record(self.request.id)
    if not (HERE / "crashed").exists():
        (HERE / "crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)

@task(queue="email")
def mail() -> str:
    return "sent"

@app.task
def plain(value):
    return value

app.conf.beat_schedule = {
    "pack": {"task": "shop.add_to", "schedule": 0.2, "args": [Item(SKU="box"), Item(SKU="scheduled")]}
}
"""


@pytest.fixture(scope="module", params=["beatqueue:Transport", None], ids=["beatqueue", "stock"])
def running(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    with Valkey(directory / "valkey") as valkey, closing(Project(directory, valkey.url)) as project:
        project.valkey = valkey
        serializers = ["json", "pickle", "msgpack"]
        settings = {"result_backend": project.broker_url, "accept_content": serializers}
        project.define(SOURCE, broker_transport=request.param, worker_lost_wait=0.1, **settings)
        project.log = project.worker(pool="prefork")
        with listening_for_results(project.shop.app):
            yield project


@pytest.fixture
def shop(running):
    running.shop.app.set_current()
    return running.shop


def assert_dead(running, result, reason):
    """On Celery's own transport there are no dead letters, and the failure is only logged."""
    running.log.wait_for_output(f"[{result.id}] raised")
    if running.shop.app.conf.broker_transport:
        with running.shop.app.connection() as connection:
            server = connection.transport.server

        def reasons():
            letters = (letter for box in boxes(server) for letter in read_letters(server, box))
            return [letter.box.reason for letter in letters if letter.cover.task_id == result.id]

        assert wait_for(reasons) == [reason]


def test_a_model_goes_through_every_way_to_send(shop, running):
    a, b = shop.Item(SKU="a"), shop.Item(SKU="b")
    ab = shop.Item(SKU="ab")
    sent = [
        (shop.pack.delay(a), a),
        (shop.pack.apply_async(kwargs={"item": a}), a),
        (shop.pack.s(a).delay(), a),
        (chain(shop.pack.s(a), shop.add_to.s(b))(), ab),
        (chain(shop.plain.s({"SKU": "a"}), shop.add_to.s(item=b), shop.pack.s())(), ab),
        (chain(shop.pack.s(a), shop.plain.s())(), {"SKU": "a"}),
        (group(shop.pack.s(a), shop.pack.s(b))(), [a, b]),
        (chord([shop.pack.s(a), shop.pack.s(b)])(shop.gather.s()), [a, b]),
        (shop.again.delay(a), shop.Item(SKU="a+")),
        (shop.pack.map([a]).delay(), [{"SKU": "a"}]),
        (shop.add_to.starmap([(a, b)]).delay(), [{"SKU": "ab"}]),
        (shop.pack.chunks([(a,), (b,)], 1)(), [[{"SKU": "a"}], [{"SKU": "b"}]]),
    ]
    assert [result.get(60) for result, _ in sent] == [expected for _, expected in sent]
    shop.pack.apply_async([a], link=shop.add_to.s(shop.Item(SKU="linked")))
    assert running.wait_for_records("linked") == ["a"]


def test_beat_sends_a_model_from_the_schedule(running):
    settings = {"beat_scheduler": "beatqueue:Scheduler"} if running.shop.app.conf.broker_transport else {}
    beat = running.start("celery", "beat", settings=settings)
    assert running.wait_for_records("scheduled")[0] == "box"
    beat.kill()


def test_a_schedule_with_a_bad_dict_is_refused(shop):
    entry = ScheduleEntry("e", "shop.pack", schedule=1, args=[{}], app=shop.app)
    with pytest.raises(SchedulingError, match=r"item\.SKU"):
        Scheduler(shop.app, lazy=True).apply_async(entry)
    with pytest.raises(PayloadError, match=r"item\.SKU"):
        shop.app.add_periodic_task(1, shop.pack.s({}))


def test_a_bad_dict_fails_in_the_caller_with_nothing_queued(shop, running):
    good, bad, idle = shop.Item(SKU="a"), {"count": 1}, {"queue": "idle"}
    sends = [
        lambda: shop.pack.delay(bad),
        lambda: shop.pack.apply_async([bad], **idle),
        lambda: shop.pack.s(bad),
        lambda: shop.pack.s().apply_async([bad], **idle),
        lambda: shop.app.signature("shop.pack", [bad]).apply_async(**idle),
        lambda: chain(shop.pack.s(good), shop.add_to.s(bad)).apply_async(**idle),
        lambda: chain(shop.pack.s(good), shop.app.signature("shop.add_to", [bad])).apply_async(**idle),
        lambda: chain(shop.pack.s(good), shop.add_to.s()).apply_async(**idle),
        lambda: shop.pack.apply_async([good], link=shop.add_to.s(bad), **idle),
        lambda: group(shop.pack.s(item) for item in [bad]).apply_async(**idle),
        lambda: shop.pack.map([good, bad]),
        lambda: shop.pack.chunks([(good,), (bad,)], 1),
    ]
    for send in sends:
        with pytest.raises(PayloadError, match=r"item(\.SKU: Field required|: missing)"):
            send()
    assert not running.valkey.client.exists("idle")
    shop.pack.apply_async([good], **idle)
    assert running.valkey.client.exists("idle")


def test_a_bad_dict_given_to_retry_fails_the_task_that_gave_it(shop):
    with pytest.raises(PayloadError, match=r"item\.SKU"):
        shop.again.delay(shop.Item(SKU="a"), bad=True).get(60)


def test_the_whole_annotation_is_converted(shop):
    item = shop.Item(SKU="a")
    described = shop.describe.delay([{"SKU": "a"}], None, shop.Address("Porto"), "2").get(60)
    assert described == repr([[item], None, shop.Address("Porto"), 2])


@pytest.mark.parametrize("serializer", ["json", "pickle", "msgpack"])
def test_dates_decimals_and_uuids_keep_their_types_with_any_serializer(shop, running, serializer):
    values = date(2027, 1, 2), datetime(2027, 1, 2, 3, tzinfo=UTC), Decimal("1.10"), uuid4()
    assert shop.echo.apply_async(values, serializer=serializer).get(60) == values
    assert running.records(str(values[3])) == [["date", "datetime", "Decimal", "UUID"]]


def test_a_producer_that_is_not_python_can_write_the_payload(shop, running):
    id = str(uuid4())
    body = [[{"user": "ana", "password": "foreign-hunter2"}], {"token": 5}, {}]
    message = {
        "body": base64.b64encode(json.dumps(body).encode()).decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"task": "shop.log_in", "id": id},
        "properties": {
            "body_encoding": "base64",
            "delivery_tag": id,
            "delivery_info": {"exchange": "", "routing_key": "celery"},
        },
    }
    running.valkey.client.lpush("celery", json.dumps(message))
    with pytest.raises(PayloadError, match="token"):
        shop.app.AsyncResult(id).get(60)
    running.log.wait_for_output(f"[{id}] raised")
    assert "foreign-hunter2" not in running.log.output


def test_a_bad_payload_in_the_worker_is_invalid_and_not_retried(shop, running):
    result = shop.app.send_task("shop.eager_to_retry", [{"count": 1}])
    with pytest.raises(PayloadError, match=r"shop\.eager_to_retry: item\.SKU: Field required"):
        result.get(60)
    assert_dead(running, result, "invalid")
    assert running.records(result.id) == []
    assert f"[{result.id}] retry" not in running.log.output


@pytest.mark.parametrize(("name", "error"), [("sends_badly", PayloadError), ("gives_up", PermanentError)])
def test_a_final_error_from_the_body_is_neither_retried_nor_invalid(shop, running, name, error):
    result = getattr(shop, name).apply_async(link_error=shop.on_error.s())
    with pytest.raises(error):
        result.get(60)
    assert_dead(running, result, "failed")
    assert len(running.records(result.id)) == 1
    assert running.records(f"{result.id}-errback") == [error.__name__]


def test_a_step_that_cannot_take_the_last_result_is_the_one_that_fails(shop, running):
    result = chain(shop.plain.s("not an item"), shop.eager_to_retry.s())()
    with pytest.raises(PayloadError, match="item"):
        result.get(60)
    assert_dead(running, result, "invalid")
    assert result.parent.get(60) == "not an item"


def test_an_old_payload_is_upgraded_on_every_attempt(shop):
    assert shop.app.send_task("shop.charge", kwargs={"cents": 150}).get(60) == "1.5 EUR"
    assert shop.charge.delay(Decimal(2)).get(60) == "2 EUR"
    with pytest.raises(PayloadError, match=r"total: missing; upgrade: raised KeyError"):
        shop.app.send_task("shop.charge").get(60)


def test_secrets_arrive_whole_and_stay_out_of_logs_and_headers(shop, running):
    login = shop.Login(user="ana", password="hunter2")
    result = shop.log_in.delay(login, token=SecretStr("hunter3"))
    assert result.get(60) == login
    assert running.records(result.id) == [["hunter2", "hunter3"]]
    assert shop.unlock.map(["hunter4"]).delay().get(60) == [7]
    assert shop.unlock.chunks([["hunter4"], ["a"]], 1)().get(60) == [[7], [1]]
    running.log.wait_for_output(f"[{result.id}] succeeded")
    assert "hunter" not in running.log.output

    shop.log_in.apply_async([login], {"token": "hunter3", "note": "shown"}, queue="unread")
    shop.unlock.map(["hunter4"]).apply_async(queue="unread")
    shop.unlock.chunks([["hunter4"]], 1).apply_async(queue="unread")
    messages = running.valkey.client.lrange("unread", 0, -1)
    headers = [str(json.loads(message)["headers"]) for message in messages]
    assert len(headers) == 3
    assert "shown" in headers[-1]
    assert "hunter" not in "".join(headers)


def test_an_annotation_that_cannot_be_resolved_fails_that_task_alone(shop):
    with pytest.raises(TypeError, match="Fraction"):
        shop.app.send_task("shop.unresolvable", [1]).get(60)


def test_a_soft_time_limit_ends_an_async_task(shop, running):
    with pytest.raises(SoftTimeLimitExceeded):
        shop.overrun.delay().get(60)
    assert running.records("overrun") == [None]


def test_a_plain_worker_consumes_a_queue_that_a_task_names(shop):
    assert shop.mail.delay().get(60) == "sent"


def test_a_failing_task_backs_off_and_a_crashed_one_runs_again(shop, running):
    flaky, crashed = shop.flaky.delay({"SKU": "down"}), shop.crash_once.delay()
    with pytest.raises(OSError, match="down"):
        flaky.get(60)
    first, second, third = running.records(flaky.id)
    assert second - first >= 1
    assert third - second >= 2
    wait_for(crashed.successful)
    assert len(running.records(crashed.id)) == 2
