"""Values from the caller, through the serializer, into the function and back."""

import dataclasses
import enum
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    StrictInt,
    computed_field,
    field_serializer,
    field_validator,
    model_validator,
)

from beatqueue import PayloadError, task
from beatqueue.tasks.payload.plain import is_plain

ID = UUID("12345678-1234-5678-1234-567812345678")


class Item(BaseModel):
    sku: str
    quantity: int = Field(1, gt=0)


class GiftItem(Item):
    note: str


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str = "Rex"


class Email(BaseModel):
    to: str
    subject: str = ""


class Sms(BaseModel):
    to: str
    flash: bool = False


class Aliased(BaseModel):
    model_config = ConfigDict(extra="forbid")
    both: int = Field(alias="Both")
    read: int = Field(validation_alias="Read")
    written: int = Field(serialization_alias="Written")
    either: int = Field(validation_alias=AliasChoices(AliasPath("a", 0), "Either"))
    deep: int = Field(validation_alias=AliasPath("b", "c"))

    @computed_field
    def total(self) -> int:
        return self.both + self.read

    @cached_property
    def cached(self):
        return object()


class Login(BaseModel):
    user: str
    password: SecretStr = Field(min_length=3)
    key: SecretBytes | None = None
    pin: Secret[int] | None = None
    hidden: str = Field("", exclude=True)


class Exact(BaseModel):
    model_config = ConfigDict(strict=True)
    id: UUID
    at: datetime
    pair: tuple[int, int]
    raw: bytes


class Tree(BaseModel):
    name: str
    children: list[Tree] = []
    type: str = "leaf"


class Open(BaseModel, extra="allow"):
    pass


class Encoded(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    raw: bytes


class Page[T](BaseModel):
    items: list[T]


class Rounded(BaseModel):
    price: float

    @field_serializer("price")
    def write(self, price):
        return round(price)


class Stateful(BaseModel):
    _token: str = PrivateAttr("")


class Doubled(BaseModel):
    number: Annotated[int, AfterValidator(lambda number: number * 2)]


class Renamed(BaseModel):
    name: str

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"name": data.pop("name")} if isinstance(data, dict) else data


@dataclasses.dataclass
class Point:
    x: float
    on: date | None = None


class Pair(NamedTuple):
    left: int
    right: Decimal


class Row(TypedDict):
    id: UUID
    type: str


class Colour(enum.Enum):
    RED = "red"


class Connection:
    pass


def changed(instance, **values):
    for name, value in values.items():
        setattr(instance, name, value)
    return instance


def aliased():
    instance = Aliased.model_validate({"Both": 1, "Read": 2, "written": 3, "a": [4], "b": {"c": 5}})
    assert instance.cached
    return instance


def echo_task(annotation):
    arrived = []

    @task(name=f"echo-{uuid4()}")
    def echo(value: annotation) -> annotation:
        arrived.append(value)
        return value

    return echo, arrived


CARRIED = [
    (int, 10**30),
    (float, 0.1),
    (str, "naïve \0 😀"),
    (bytes, b"text"),
    (bytes, b"\xff\x00"),
    (str | bytes, "text"),
    (bytes | str, "text"),
    (date, date(2027, 2, 28)),
    (datetime, datetime(2027, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=-3, minutes=-30)))),
    (time, time(1, 2, 3)),
    (timedelta, timedelta(days=-400, microseconds=1)),
    (Decimal, Decimal("1.10")),
    (UUID, ID),
    (UUID | str, str(ID)),
    (Path, Path("a/b")),
    (IPv4Address, IPv4Address("192.0.2.1")),
    (HttpUrl, HttpUrl("https://example.com/a")),
    (Colour, Colour.RED),
    (tuple[int, str], (1, "1")),
    (set[UUID], {ID}),
    (deque[int], deque([1])),
    (dict[int, Decimal], {1: Decimal(2)}),
    (Mapping[str, Item], {"a": Item(sku="a")}),
    (Sequence[Item], [Item(sku="a")]),
    (Iterable[Item], [Item(sku="a")]),
    (list[Item], [Item(sku="a", quantity=2)]),
    (Item | None, None),
    (Item | None, Item(sku="a")),
    (Item | GiftItem, GiftItem(sku="a", note="b")),
    (int | str, "1"),
    (Cat | Dog, Dog()),
    (Email | Sms, Sms(to="a")),
    (Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
    (Annotated[int, Field(gt=0)], 1),
    (Aliased, aliased()),
    (SecretStr, SecretStr("hunter2")),
    (SecretStr | int, 5),
    (dict[str, SecretStr], {"a": SecretStr("hunter2")}),
    (Secret[date], Secret[date](date(2000, 1, 1))),
    (list[Login], [Login(user="a", password="hunter2", key=b"\xff", pin=1234, hidden="h")]),
    (Exact, Exact(id=ID, at=datetime(2027, 1, 1, tzinfo=UTC), pair=(1, 2), raw=b"\xfe")),
    (Tree, Tree(name="a", children=[Tree(name="b", children=[Tree(name="c")])])),
    (Open, Open(anything=[1, {"a": None}])),
    (Encoded, Encoded(raw=b"\xff")),
    (Page[Item], Page[Item](items=[Item(sku="a")])),
    (RootModel[list[UUID]], RootModel[list[UUID]]([ID])),
    (Renamed, Renamed(name="a")),
    (Point, Point(1.5, date(2027, 1, 1))),
    (Pair, Pair(1, Decimal("2.5"))),
    (Row, {"id": ID, "type": "a"}),
    (Any, {"a": [1, 1.0, True, None, "b"]}),
]


@pytest.mark.parametrize(("annotation", "value"), CARRIED, ids=lambda case: type(case).__name__)
def test_a_value_arrives_and_returns_equal_and_of_the_same_type(eager, annotation, value):
    echo, arrived = echo_task(annotation)
    results = [echo.delay(value).get(), echo.s(value).delay().get(), echo.si(value=value).delay().get()]
    assert len(arrived) == 3
    for each in arrived + results:
        assert each == value
        assert type(each) is type(value)
    assert is_plain(echo.to_wire([value])[0][0])


@pytest.mark.parametrize(
    ("annotation", "value", "converted"),
    [
        (int, "5", 5),
        (UUID, str(ID), ID),
        (Decimal, "1.10", Decimal("1.10")),
        (list[Item], ({"sku": "a"},), [Item(sku="a")]),
        (Iterable[int], iter("12"), [1, 2]),
        (Point, Point(1), Point(1.0)),
        (Sequence[int], (1, 2), [1, 2]),
        (dict[str, Sequence[Item]], {"a": ({"sku": "a"},)}, {"a": [Item(sku="a")]}),
        (list[float], [2**53, Decimal("0.1"), "1.5"], [2.0**53, 0.1, 1.5]),
        (Annotated[float, AfterValidator(lambda number: number // 1)], Decimal("1.5"), 1.0),
        (dict[int, str], {1: "a", "2": "b"}, {1: "a", 2: "b"}),
        (Doubled, {"number": 2}, Doubled(number=2)),
        (Renamed, {"name": "a"}, Renamed(name="a")),
    ],
)
def test_the_function_gets_the_value_converted_once(eager, annotation, value, converted):
    @task
    def show(value: annotation):
        return repr(value)

    assert show.delay(value).get() == repr(converted)


@pytest.mark.parametrize(
    ("annotation", "value", "problem"),
    [
        (Annotated[int, Field(gt=0)], 0, "value: Input should be greater than 0"),
        (StrictInt, "5", "value: Input should be a valid integer"),
        (list[Item], [{"sku": "a"}, {"quantity": 1}], r"value\[1\].sku: Field required"),
        (Iterable[int], [1, "x"], r"value\[1\]"),
        (Item, changed(Item(sku="a"), quantity=0), "value.quantity"),
        (Item, Item.model_construct(), "value.sku"),
        (Point, Point("far"), "value.x"),
        (Item, GiftItem(sku="a", note="b"), "GiftItem would arrive as Item"),
        (float, 2**53 + 1, "value: a float cannot hold"),
        (float | None, Decimal("0.12345678901234567890123"), "a float cannot hold"),
        (dict[int, list[float]], {"1": [0, 2**53 + 1]}, r"\[1\]: a float cannot hold"),
        (set[float], [2**53 + 1], "a float cannot hold"),
        (dict[float, int], {2**53 + 1: 1}, "value.key: a float cannot hold"),
        (Page[Point], {"items": [{"x": 2**53 + 1}]}, r"value.items\[0\].x: a float cannot hold"),
        (dict[int, str], {1: "a", "1": "b"}, "value.key: two keys"),
        (list[dict[int, str]], [{"1": "a", "01": "b"}], "two keys"),
        (time, time(9, tzinfo=ZoneInfo("Europe/Paris")), "would not arrive equal"),
        (Sequence[str], "ab", "value"),
        (Any, (1, 2), "tuple would arrive as list"),
        (Any, ID, "UUID would arrive as str"),
        (Any, SecretStr("a"), "SecretStr would arrive as str"),
        (Any, {1: "a"}, "value.key: int would arrive as str"),
        (Any, Item(sku="a"), "Item would arrive as dict"),
        (dict, {"at": date(2027, 1, 1)}, "value.at: date would arrive as str"),
        (Any, {"a": [{"__type__": "decimal", "__value__": "1"}]}, "__type__"),
        (Any, math.inf, "infinity"),
        (float | None, math.nan, "NaN"),
        (Point, Point(math.inf), "infinity"),
        (Any, "\ud800", "JSON cannot carry"),
        (date | str, date(2027, 1, 1), "date would arrive as str"),
        (Connection, Connection(), "JSON cannot carry"),
        (Rounded, Rounded(price=1.5), "value.price: would not arrive equal"),
        (Doubled, Doubled(number=2), "value.number: would not arrive equal"),
        (Stateful, changed(Stateful(), _token="a"), "private attributes"),
    ],
    ids=lambda case: type(case).__name__,
)
def test_a_bad_value_or_one_that_json_would_alter_is_refused(eager, annotation, value, problem):
    echo, arrived = echo_task(annotation)
    for send in echo.delay, echo.s, echo.si:
        with pytest.raises(PayloadError, match=problem):
            send(value)
    assert not arrived


def test_a_value_that_holds_itself_is_refused(eager):
    loop = []
    loop.append(loop)
    with pytest.raises(PayloadError, match="JSON cannot carry"):
        echo_task(Any)[0].delay(loop)


def test_a_time_in_a_repeated_hour_keeps_its_instant_and_offset(eager):
    second = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    assert echo_task(datetime)[0].delay(second).get().isoformat() == "2027-10-31T02:30:00+01:00"


def test_a_model_keeps_which_fields_were_set_and_its_generated_defaults(eager):
    class Patch(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        name: str | None = None
        email: str | None = None
        tags: list[str] = Field(default_factory=list)
        notes: list[str] = []

    patch = Patch(name=None)
    patch.notes.append("added in place")
    arrived = echo_task(Patch)[0].delay(patch).get()
    assert arrived == patch
    assert arrived.model_fields_set == {"id", "name", "notes"}


def test_the_wire_form_is_plain_json(eager):
    @task
    def ship(id: UUID, items: list[Item], on: date, *, total: Decimal, label: bytes, token: SecretStr): ...

    assert ship.to_wire(
        (ID, [Item(sku="a", quantity=2), Item(sku="b")], date(2027, 1, 2)),
        {"total": Decimal("1.10"), "label": b"\xff", "token": SecretStr("t")},
    ) == (
        (str(ID), [{"sku": "a", "quantity": 2}, {"sku": "b"}], "2027-01-02"),
        {"total": "1.10", "label": {"base64": "/w=="}, "token": "t"},
    )


def test_the_models_own_serialization_still_masks_its_secrets(eager):
    login = Login(user="a", password="hunter2")
    echo_task(Login)[0].delay(login)
    assert "hunter2" not in login.model_dump_json()


class Account(BaseModel):
    password: str

    @field_validator("password")
    @classmethod
    def long_enough(cls, password):
        raise ValueError(f"{password!r} is too weak")


@pytest.mark.parametrize(
    ("annotation", "value", "problem"),
    [
        (int, "hunter2", "value"),
        (Login, {"user": None, "password": "hunter2"}, "value.user"),
        (Account, {"password": "hunter2\n"}, "value.password: .* is too weak"),
        (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "hunter2"}, "'cat', 'dog'"),
        (dict[int, int], {"hunter2": 1}, "value.key"),
        (Annotated[str, AfterValidator({}.__getitem__)], "hunter2", "KeyError"),
        (Annotated[SecretStr, AfterValidator(lambda text: int(text.get_secret_value()))], "hunter2", "int"),
    ],
)
def test_an_error_shows_no_values(eager, annotation, value, problem):
    with pytest.raises(PayloadError, match=problem) as refusal:
        echo_task(annotation)[0].delay(value)
    error = refusal.value
    assert "hunter2" not in f"{error!r} {error.__cause__!r} {error.__context__!r}"


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
offsets = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
leaves = st.sampled_from(
    [
        (int, st.integers()),
        (bool, st.booleans()),
        (float, st.floats(allow_nan=False, allow_infinity=False)),
        (str, st.text()),
        (bytes, st.binary()),
        (date, st.dates()),
        (datetime, st.datetimes(timezones=st.none() | offsets)),
        (timedelta, st.timedeltas(timedelta(days=-99999), timedelta(days=99999))),
        (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
        (UUID, st.uuids()),
        (SecretStr, st.text().map(SecretStr)),
        (Item, st.builds(Item, sku=st.text(), quantity=st.integers(1))),
        (Cat | Dog, st.builds(Cat) | st.builds(Dog)),
        (Point, st.builds(Point, st.floats(-1, 1), st.dates())),
        (Any, json_values),
    ]
)


def containers(inner):
    def around(kind, values):
        return st.sampled_from(
            [
                (list[kind], st.lists(values, max_size=3)),
                (tuple[kind, int], st.tuples(values, st.integers())),
                (dict[UUID, kind], st.dictionaries(st.uuids(), values, max_size=3)),
                (kind | None, st.none() | values),
                (Page[kind], st.lists(values, max_size=2).map(lambda items: Page[kind](items=items))),
            ]
        )

    return inner.flatmap(lambda case: around(*case))


def types_within(value):
    if isinstance(value, BaseModel | Point):
        return type(value), types_within(vars(value))
    if isinstance(value, dict):
        return [types_within(pair) for pair in value.items()]
    return (type(value), *map(types_within, value)) if isinstance(value, list | tuple) else type(value)


@settings(max_examples=250)
@given(st.recursive(leaves, containers, max_leaves=4), st.data())
def test_any_nesting_of_supported_types_makes_the_round_trip(eager, case, data):
    annotation, values = case
    value = data.draw(values)
    echo, arrived = echo_task(annotation)
    returned = echo.delay(value).get()
    assert arrived == [value] == [returned]
    assert types_within(arrived[0]) == types_within(value) == types_within(returned)
