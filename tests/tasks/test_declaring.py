"""Options, annotations and the shapes of calls."""

import asyncio
import functools
import pickle
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from celery import Celery, Task, chain, group, shared_task
from celery.beat import BeatLazyFunc
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, SecretStr, SkipValidation

from beatqueue import PayloadError, task


class Item(BaseModel):
    sku: str


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"atempts": 3}, TypeError, "Did you mean 'attempts'"),
        ({"Queue": "a"}, TypeError, "Did you mean 'queue'"),
        ({"colour": True}, TypeError, "no option 'colour'"),
        ({"attempts": 2, "max_retries": 1}, TypeError, "not both"),
        ({"backoff": 2, "max_retries": 1}, TypeError, "not both"),
        ({"attempts": 2, "retry_kwargs": {"max_retries": 1}}, TypeError, "not both"),
        ({"backoff": 2, "retry_backoff": True}, TypeError, "not both"),
        ({"attempts": 0}, ValueError, "1 or more"),
        ({"attempts": True}, ValueError, "1 or more"),
        ({"backoff": -1}, ValueError, "seconds"),
        ({"backoff": "soon"}, ValueError, "seconds"),
        ({"base": dict}, TypeError, "celery.Task"),
        ({"upgrade": "later"}, TypeError, "function"),
        ({"injected": ["sesion"]}, TypeError, "'sesion', which is not a parameter"),
        ({"pydantic": False}, ValueError, "always checks"),
    ],
)
def test_a_bad_option_fails_at_import(options, error, message):
    with pytest.raises(error, match=message):
        task(**options)(lambda session: None)


def test_only_a_function_that_runs_when_called_can_be_a_task(eager):
    def numbers():
        yield 1

    with pytest.raises(TypeError, match="generator"):
        task(numbers)
    with pytest.raises(TypeError, match="by keyword"):
        task("a.name")
    with pytest.raises(TypeError, match="Remove the other decorator"):
        task(shared_task(numbers))


def test_celerys_options_and_those_of_a_base_class_are_taken(eager):
    class Owned(Task):
        team = None

    @task(
        base=Owned, team="billing", name="charge", queue="cards", time_limit=5, backoff=timedelta(minutes=1)
    )
    def charge():
        """Takes the money."""

    assert (charge.team, charge.name, charge.queue, charge.time_limit) == ("billing", "charge", "cards", 5)
    assert isinstance(charge, Owned)
    assert (charge.__name__, charge.__doc__) == ("charge", "Takes the money.")


def test_celerys_pydantic_options_apply(eager):
    @task(pydantic=True, pydantic_strict=True, pydantic_context={"unit": "kg"})
    def weigh(grams: int, unit: Annotated[str, AfterValidator(lambda _, info: info.context["unit"])]):
        return unit

    assert weigh.delay(1, "").get() == "kg"
    with pytest.raises(PayloadError, match="grams"):
        weigh.delay("1", "")


def test_a_task_belongs_to_every_app_whenever_it_was_made(eager):
    eager.finalize()

    @task
    def double(number: int) -> int:
        return number * 2

    class Special(Task):
        pass

    with Celery("later", task_cls=Special, set_as_current=False) as later:
        assert isinstance(later.tasks[double.name], Special)
        assert later.tasks[double.name].apply(["2"]).get() == 4
    assert double.app is eager
    assert not isinstance(double, Special)


def test_importing_the_decorator_loads_no_sqlalchemy():
    code = "import sys; from beatqueue import task; assert 'sqlalchemy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_error_names_the_task_and_every_bad_field_and_survives_pickling(eager):
    @task(name="ship")
    def ship(id: UUID, item: Item, count: int): ...

    with pytest.raises(
        ValueError, match=r"task ship: id: .*; item.sku: .*; cuont: .*; count: missing"
    ) as bad:
        ship.delay("x", {}, cuont=1)
    assert not bad.value.invalid_message
    bad.value.invalid_message = True
    copy = pickle.loads(pickle.dumps(bad.value))
    assert (type(copy), str(copy), copy.invalid_message) == (PayloadError, str(bad.value), True)


def test_an_error_stays_short_however_many_items_are_bad(eager):
    @task
    def total(numbers: list[int]): ...

    with pytest.raises(PayloadError, match=r"; and 9950 more$"):
        total.delay([None] * 10_000)


@pytest.mark.parametrize(
    ("args", "kwargs", "problem"),
    [
        ((1, 2, 3), {}, "takes 2 positional, but got 3"),
        ((1, 2), {"b": 2}, "b: given twice"),
        ((), {"a": 1}, "a: no such parameter; a: missing"),
        ((1,), {1: 1}, "keys must be strings"),
        ("12", {}, "must be a list or a tuple"),
        ((1,), [1], "must be a dict"),
    ],
)
def test_a_call_of_the_wrong_shape_is_refused(eager, args, kwargs, problem):
    @task
    def add(a: int, /, b: int = 0): ...

    with pytest.raises(PayloadError, match=problem):
        add.apply_async(args, kwargs)


def test_every_kind_of_parameter_is_converted(eager):
    @task
    def call(a: int, /, b: Decimal, *rest: date, task: int = Field(7, gt=0), self: int = None, **more: Item):  # noqa: RUF013
        return repr([a, b, rest, task, self, more])

    expected = [1, Decimal(2), (date(2027, 1, 1),), 7, None, {"a": Item(sku="s")}]
    assert call.delay("1", "2", "2027-01-01", a={"sku": "s"}).get() == repr(expected)
    with pytest.raises(PayloadError, match=r"rest\[0\]: .*; task: .*; other.sku"):
        call.delay(1, 2, "never", task=0, other={})


def test_a_parameter_is_also_known_by_its_aliases(eager):
    @task
    def greet(user_id: Annotated[int, Field(validation_alias=AliasChoices("uid", "user"))]):
        return user_id

    assert [greet.apply((), {name: "1"}).get() for name in ("user_id", "uid", "user")] == [1, 1, 1]


def test_a_parameter_marked_skip_validation_is_left_to_the_serializer(eager):
    @task
    def kind(value: SkipValidation[Item]):
        return type(value).__name__

    assert kind.delay(uuid4()).get() == "UUID"


def test_a_direct_call_is_checked_and_returns_the_functions_own_value_without_retries(eager):
    calls = []

    @task
    def make(sku: str, depth: int = 0) -> Item:
        calls.append(sku)
        if sku == "bad":
            raise KeyError(sku)
        return Item(sku=make(sku, depth - 1).sku) if depth else Item(sku=sku)

    assert make("a") == make.delay("a", 1).get() == Item(sku="a")
    with pytest.raises(KeyError):
        make("bad")
    with pytest.raises(PayloadError, match="sku"):
        make(None)
    assert calls == ["a", "a", "a", "bad"]


def test_a_result_that_does_not_fit_fails_without_a_retry(eager):
    calls = []

    @task
    def make() -> Item:
        calls.append(1)
        return {"name": "a"}

    with pytest.raises(PayloadError, match=r"return.sku: Field required"):
        make.delay().get()
    assert calls == [1]


def test_a_signature_allows_for_arguments_that_come_later(eager):
    @task
    def join(first: Any, item: Item, on: date | None = None, *, sep: str = "-"):
        return sep.join([str(first), item.sku])

    assert join.s(Item(sku="b")).delay("a").get() == "a-b"
    assert join.s(item=Item(sku="b")).delay("a", sep="+").get() == "a+b"
    assert join.s().delay("a", Item(sku="b")).get() == "a-b"
    assert chain(join.s("a", {"sku": "b"}), join.s(Item(sku="c"), date(2027, 1, 1)))().get() == "a-b-c"
    for bad in (lambda: join.s({"name": "b"}), lambda: join.s(item={}), lambda: join.si("a")):
        with pytest.raises(PayloadError, match="item"):
            bad()


def test_a_signatures_value_is_not_converted_for_a_position_that_it_may_not_take(eager):
    @task
    def first(number: float, text: str = ""):
        return text

    @task
    def second(day: date, moment: datetime | None = None):
        return moment.isoformat()

    assert first.s("5").delay(1).get() == "5"
    midnight = datetime.fromisoformat("2027-01-01T00:00:00+01:00")
    assert second.s(midnight).delay(date(2027, 1, 1)).get() == midnight.isoformat()


def test_a_signature_may_hold_an_argument_that_beat_works_out_later(eager):
    @task
    def report(on: date): ...

    lazy = BeatLazyFunc(date.today)
    assert report.s(lazy).args == (lazy,)


def test_a_task_under_another_decorator_is_checked(eager):
    def with_database(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function("database", *args, **kwargs)

        return wrapper

    @task(injected=["database"])
    @with_database
    def save(database: NotImportedHere, number: int):  # noqa: F821
        return [database, number]

    assert save.delay("1").get() == ["database", 1]


def test_an_eager_async_task_runs_even_inside_the_callers_event_loop(eager):
    @task(bind=True)
    async def fetch(self, sku: str) -> tuple[Item, str | None]:
        await asyncio.sleep(0)
        return Item(sku=sku), self.request.id

    async def view():
        return fetch.apply_async(["a"], task_id="t").get(), await fetch("b")

    assert asyncio.run(view()) == ((Item(sku="a"), "t"), (Item(sku="b"), None))
    assert group(fetch.s("a"))().get()[0][0] == Item(sku="a")


def test_giving_up_on_retries_does_not_spell_out_a_secret(eager):
    @task(bind=True, attempts=1)
    def log_in(self, password: SecretStr):
        self.retry()

    error = log_in.delay("hunter2").result
    assert isinstance(error, log_in.MaxRetriesExceededError)
    assert "hunter2" not in f"{error!r} {vars(error)}"


LATE = """
from typing import TYPE_CHECKING
from pydantic import BaseModel
from beatqueue import task
if TYPE_CHECKING:
    from decimal import Decimal

@task
def late(order: Order, more: list["Line"]):
    return order.lines[0].count + more[0].count

@task
def hidden(total: Decimal | None): ...

@task
def hidden_result() -> Decimal: ...

@task
def hidden_inside(price: Price): ...

def nested():
    @task
    def local(value: Local):
        return value.count
    class Local(Line): ...
    return local

class Order(BaseModel):
    lines: list[Line]

class Line(BaseModel):
    count: int

class Price(BaseModel):
    amount: Decimal
"""


@pytest.fixture(params=["", "from __future__ import annotations"], ids=["deferred", "postponed"])
def late(request, eager, monkeypatch):
    module = type(sys)("late_annotations")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    eager.finalize()
    exec(request.param + LATE, vars(module))
    return module


def test_a_model_defined_after_its_task_is_resolved_on_first_use(late):
    assert late.late.delay({"lines": [{"count": "1"}]}, [{"count": 2}]).get() == 3
    assert late.nested().delay({"count": "4"}).get() == 4
    with pytest.raises(PayloadError, match=r"order.lines\[0\].count"):
        late.late.delay({"lines": [{}]}, [])


def test_a_type_imported_only_for_type_checking_is_an_error_and_never_unchecked(late):
    with pytest.raises(TypeError, match=r"'total' of late_annotations.hidden: .*Decimal.*TYPE_CHECKING"):
        late.hidden.delay(1)
    with pytest.raises(TypeError, match=r"'return' of .*Decimal"):
        late.hidden_result.delay()
    with pytest.raises(TypeError, match=r"'price' of .*Decimal"):
        late.hidden_inside.delay({"amount": 1})
    with pytest.raises(TypeError, match="Decimal"):
        late.hidden.apply([1]).get()
