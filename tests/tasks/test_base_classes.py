"""The kinds of base class that real apps have."""

import subprocess
import sys
from contextvars import ContextVar
from uuid import UUID, uuid4

import pytest
from celery import Task
from pydantic import BaseModel, SkipValidation

from beatqueue import PayloadError, task

TENANT = uuid4()


class Item(BaseModel):
    sku: str


def test_a_base_that_wraps_the_call_surrounds_the_function(eager):
    context = ContextVar("context")

    class InContext(Task):
        def __call__(self, *args, **kwargs):
            with context.set("app"):
                return self.run(*args, **kwargs)

    eager.Task = InContext

    @task
    def show(item: Item) -> tuple[str, Item]:
        return context.get(), item

    assert show.delay({"sku": "a"}).get() == ("app", Item(sku="a"))


def test_a_base_may_add_arguments_as_it_sends(eager):
    class ForTenant(Task):
        def apply_async(self, args=None, kwargs=None, **options):
            return super().apply_async(args, {**kwargs, "tenant": TENANT, "_trace": "t"}, **options)

        def __call__(self, *args, _trace, **kwargs):
            return super().__call__(*args, **kwargs)

    @task(base=ForTenant)
    def show(item: Item, tenant: UUID) -> tuple[Item, UUID]:
        return item, tenant

    assert show.delay(Item(sku="a")).get() == show.si({"sku": "a"}).delay().get() == (Item(sku="a"), TENANT)
    with pytest.raises(PayloadError, match="item: missing"):
        show.delay()
    with pytest.raises(PayloadError, match="itme: no such parameter"):
        show.delay(itme=1)


@pytest.mark.parametrize("where", ["apply_async", "__call__"])
def test_a_parameter_that_the_base_puts_first_is_skipped(eager, where):
    class AtSend(Task):
        def apply_async(self, args=None, kwargs=None, **options):
            return super().apply_async(("request", *args), kwargs, **options)

    class AtCall(Task):
        def __call__(self, *args, **kwargs):
            return super().__call__("request", *args, **kwargs)

    @task(base=AtSend if where == "apply_async" else AtCall, bind=True, injected=["request"])
    def show(self, request: NotImportedHere, item: Item):  # noqa: F821
        return request, item

    assert show.delay({"sku": "a"}).get() == ("request", Item(sku="a"))
    with pytest.raises(PayloadError, match=r"item\.sku"):
        show.delay({})


def test_a_base_may_swap_an_id_for_its_object(eager):
    class Event:
        def __init__(self, id):
            self.id = id

    class EventTask(Task):
        def __call__(self, event, *args, **kwargs):
            return super().__call__(Event(event), *args, **kwargs)

    @task(base=EventTask)
    def show(event: SkipValidation[Event], count: int):
        return event.id, count

    assert show.delay(7, "2").get() == (7, 2)


def test_a_base_that_sends_later_still_refuses_now_and_sends_the_value_as_it_was(eager):
    later = []

    class Deferred(Task):
        def apply_async(self, *args, **kwargs):
            later.append(lambda: super(Deferred, self).apply_async(*args, **kwargs))

    @task(base=Deferred)
    def show(item: Item):
        return item.sku

    with pytest.raises(PayloadError, match=r"item\.sku"):
        show.delay({})
    item = Item(sku="before")
    assert show.delay(item) is None
    item.sku = "after"
    assert [send().get() for send in later] == ["before"]


DJANGO = """
import os, django, pytest
from celery import Celery
from django.conf import settings
from django.db import transaction
from beatqueue import PayloadError, task

os.environ["DJANGO_SETTINGS_MODULE"] = "unused"
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
django.setup()
app = Celery(broker="memory://")
app.conf.task_always_eager = True
seen = []

@task
def note(number: int):
    seen.append(number)

with transaction.atomic():
    with pytest.raises(PayloadError):
        note.delay_on_commit("one")
    with pytest.raises(PayloadError):
        note.apply_async_on_commit(["one"])
    note.delay_on_commit("1")
    note.apply_async_on_commit(kwargs={"number": "2"}, countdown=1)
    assert seen == []
assert seen == [1, 2]
"""


def test_a_django_task_refuses_before_the_commit_and_sends_after_it():
    subprocess.run([sys.executable, "-c", DJANGO], check=True)
