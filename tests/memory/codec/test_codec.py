"""What is stored comes back as it was, or is refused by its type and its place."""

import dataclasses
import datetime as dt
import decimal
import enum
import json
import pathlib
import subprocess
import sys
import threading
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import attrs
import dateutil.tz
import msgspec
import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import example, given, settings
from pydantic import BaseModel, Field

from stretto import StrettoError
from stretto.definitions.adapters import Invalid, convert
from stretto.errors import TemplateError
from stretto.templates.render import evaluate, render, to_text
from stretto_memory import values
from tests.support.values import ARRAYS, TOKYO, assert_same, nested

codec = values.Codec(None)
T = TypeVar("T")


@settings(max_examples=300)
@given(nested)
@example([ARRAYS, pathlib.Path("/a"), decimal.Decimal("19.90"), {"a": "\udce9"}])
def test_a_nested_value_comes_back_the_same_and_can_be_shown(value):
    stored = codec.copy(value)
    assert_same(stored, value)
    assert_same(evaluate("{{ it }}", lambda _: stored), value)
    assert len(json.loads(to_text([stored]).encode())) == 1
    assert values.identity(stored) == values.identity(value)


def test_what_equals_a_plain_value_arrives_as_that():
    class Name(str):
        pass

    sent = [np.int64(3), np.float32(0.5), np.bool_(False), np.str_("a"), Name("b"), {np.int8(1): 10**5000}]
    got = codec.copy(sent)
    assert got == sent
    assert list(map(type, got)) == [int, float, bool, str, str, dict]


def test_a_zone_with_no_name_keeps_its_offset_and_its_day():
    sent = dt.datetime(2031, 3, 1, 0, 30, tzinfo=dateutil.tz.gettz("Asia/Tokyo"))
    assert codec.copy(sent).isoformat() == "2031-03-01T00:30:00+09:00"


def test_plain_data_is_stored_as_in_format_1_and_that_reads_as_before():
    plain = {"a": [1, 2.5, None, True, b"x", {3: "é"}]}
    assert values.encode(plain) == msgspec.msgpack.encode(plain)
    moment = dt.datetime(2031, 3, 1, tzinfo=dt.UTC)
    assert codec.load(msgspec.msgpack.encode([moment, (1,), decimal.Decimal(2)])) == [moment, [1], "2"]


class Login(BaseModel):
    password: pydantic.SecretStr


@dataclasses.dataclass
class Box:
    content: Any


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"rows": [1, {"lock": threading.Lock()}]}, r"type lock at \['rows'\]\[1\]\['lock'\]"),
        ([Box(x for x in "a")], r"type generator at \[0\]\['content'\]"),
        (
            {"a": Login(password="hunter22")},
            r"SecretStr at \['a'\]\['password'\]. It would be stored in the clear",
        ),
        ({(1, 2): int}, r"type type at \[\(1, 2\)\]"),
        ((1, [object()]), r"type object at \[1\]\[0\]"),
        (pd.DataFrame({"a": [1]}).groupby("a"), "type DataFrameGroupBy"),
    ],
    ids=range(6),
)
def test_what_cannot_be_stored_is_refused_by_its_type_and_its_place(value, message):
    with pytest.raises(StrettoError, match=message):
        values.encode(value)


def test_a_value_that_holds_itself_is_refused():
    ring = []
    ring.append(ring)
    with pytest.raises(StrettoError, match="holds itself"):
        values.encode(ring)


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


class Pet(BaseModel):
    name: str


class Cat(Pet):
    lives: int = 9


class Twin(BaseModel):
    name: str


class Order(BaseModel, extra="allow"):
    express: bool = Field(False, alias="isExpress")
    cents: Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)]
    colour: Colour | str = Colour.RED
    pets: list[Pet] = []
    at: Point = Point(1, 2)
    _seen: int = pydantic.PrivateAttr(0)


class Card(BaseModel):
    number: str
    pin: int = Field(exclude=True)
    site: pydantic.HttpUrl

    @pydantic.field_serializer("number")
    def mask(self, number):
        return "****" + number[-2:]

    @pydantic.computed_field
    def length(self) -> int:
        return len(self.number)


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclasses.dataclass(frozen=True, slots=True)
class Stop:
    colour: Colour
    when: dt.datetime
    _note: str = ""


class Leg(msgspec.Struct, rename="camel", tag=True, omit_defaults=True):
    first_stop: Stop
    fare: decimal.Decimal | None = None


@attrs.define
class Seat:
    row: int


class Totals(TypedDict):
    day: dt.date


ORDER = Order(isExpress=True, cents=3, pets=[Cat(name="Tom", lives=2)], note="x")
ORDER._seen = 4
CARD = Card(number="123456", pin=1111, site="https://a.example/x")
STOP = Stop(Colour.RED, dt.datetime(2031, 3, 1, tzinfo=TOKYO), "n")


@pytest.mark.parametrize(
    ("sent", "hint"),
    [
        (ORDER, Order),
        (CARD, Card | None),
        ([Twin(name="a"), Pet(name="a"), Cat(name="a")], list[Pet | Twin]),
        (Page[Pet](items=[Cat(name="a")]), Page[Pet]),
        (pydantic.RootModel[list[int]]([1]), pydantic.RootModel[list[int]]),
        (pydantic.RootModel[dict[str, int]]({"a": 1}), pydantic.RootModel[dict[str, int]]),
        ({STOP: Colour.RED}, dict[Stop, Colour]),
        (frozenset([STOP]), frozenset[Stop]),
        ([Leg(STOP), Leg(STOP, decimal.Decimal("1.10"))], list[Leg]),
        (Seat(3), Seat),
        (Point(1, 2), Point),
        (Colour.RED, Colour),
        ({"day": dt.date(2031, 3, 1)}, Totals),
    ],
    ids=range(13),
)
def test_an_instance_arrives_as_it_was_where_its_class_is_named(sent, hint):
    twice = codec.copy(evaluate("{{ it }}", lambda _: codec.copy(sent)))
    got = convert(twice, hint)
    assert got == sent
    assert repr(got) == repr(sent)


def test_elsewhere_it_is_a_dict_of_what_its_library_shows_and_still_equals_it():
    assert codec.copy(Box(1)) == {"content": 1}
    assert codec.copy([ORDER, STOP, CARD]) == [ORDER, STOP, CARD]
    assert codec.copy(Pet(name="a")) != Twin(name="a")
    assert convert(codec.copy(ORDER), Order).model_fields_set == ORDER.model_fields_set
    assert to_text(codec.copy(CARD)) == '{"number": "****56", "site": "https://a.example/x", "length": 6}'
    assert codec.copy(Leg(STOP)) == {"type": "Leg", "firstStop": {"colour": "red", "when": STOP.when}}
    with pytest.raises(TemplateError):
        render("{{ card._exact }}", lambda _: codec.copy(CARD))


@dataclasses.dataclass
class Tally:
    since: Any

    def __post_init__(self):
        self._lock = threading.Lock()


def test_a_dataclass_that_keeps_a_lock_beside_its_fields_is_made_again_from_them():
    sent = Tally(dt.date(2031, 3, 1))
    assert codec.copy(sent) == {"since": sent.since}
    got = convert(codec.copy(sent), Tally)
    assert (got, got._lock.locked()) == (sent, False)
    with pytest.raises(StrettoError, match=r"type lock at \['since'\]"):
        values.encode(Tally(threading.Lock()))


def test_a_record_that_was_edited_as_a_dict_is_validated_again():
    edited = codec.copy(Pet(name="a"))
    edited["name"] = 5
    with pytest.raises(Invalid, match=r"at \$.name, Input should be a valid string"):
        convert(codec.copy(edited), Pet)


class Strict(BaseModel, strict=True):
    day: dt.date


@pytest.mark.parametrize(
    ("value", "hint", "wanted"),
    [
        ({"isExpress": True, "cents": 1}, Order, Order(isExpress=True, cents=1)),
        ({"express": True, "cents": 1}, Order, Order(isExpress=True, cents=1)),
        ({"day": "2031-03-01"}, Strict, Strict(day=dt.date(2031, 3, 1))),
        (pd.DataFrame({"name": ["a"]}), list[Pet], [Pet(name="a")]),
        (np.array([1.5]), list[float], [1.5]),
        ("3", int, 3),
        (2, float, 2),
        (dt.date(2031, 3, 1), str, "2031-03-01"),
        ("a", Literal["a"], "a"),
    ],
    ids=range(9),
)
def test_other_data_is_converted_as_pydantic_does(value, hint, wanted):
    assert repr(convert(value, hint)) == repr(wanted)


@pytest.mark.parametrize(
    ("template", "value", "text"),
    [
        ("{{ it * 3 }}", decimal.Decimal("19.90"), "59.70"),
        ("{{ it | tojson }}", {"town": "Αθήνα", "firm": "O'N & S"}, '{"town": "Αθήνα", "firm": "O\'N & S"}'),
        ("{{ it | tojson(indent=1) }}", ["<"], '[\n "<"\n]'),
        ("{{ it }}", {"c", "a", "b"}, '["a", "b", "c"]'),
        ("{{ it }}", ["caf\udce9"], '["caf\ufffd"]'),
        (
            "{{ it }}",
            pd.DataFrame({"a": [1, None]}, pd.Index(["x", "y"], name="id")),
            '[{"id": "x", "a": 1.0}, {"id": "y", "a": null}]',
        ),
        ("{{ it.sum() }} of {{ it }}", np.arange(3), "3 of [0, 1, 2]"),
        ("{{ it.name }}", pathlib.Path("/a/b.txt"), "b.txt"),
        ("{{ it }}", False, "False"),
    ],
    ids=range(9),
)
def test_a_template_shows_a_value_whole(template, value, text):
    assert render(template, lambda _: codec.copy(value)) == text


@pytest.mark.parametrize(
    ("call", "value"),
    [("to_csv", pd.DataFrame({"a": [1]})), ("tofile", np.arange(2)), ("write_text", pathlib.Path("unused"))],
    ids=range(3),
)
def test_a_template_cannot_reach_files_through_a_value(call, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TemplateError, match=f'may not use "{call}"'):
        render(f"{{{{ it.{call}('out') }}}}", lambda _: value)


def test_large_arrays_that_differ_in_the_middle_have_different_identities():
    one, other = np.zeros(5000), np.zeros(5000)
    other[2500] = 1
    assert values.identity(one) != values.identity(other)


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        ([1, 2], list[int], [1, 2]),
        ([1, "2"], list[int], [1, 2]),
        ([1, 2], set[int], {1, 2}),
        (["2027-01-02"], list[dt.date], [dt.date(2027, 1, 2)]),
        (2, float, 2),
        (2**53 + 1, float, float(2**53)),
    ],
)
def test_a_list_or_a_number_is_converted_only_where_it_does_not_fit(value, hint, expected):
    found = convert(value, hint)
    assert repr(found) == repr(expected)
    assert found is not value or hint is float


def test_plain_values_and_plain_functions_import_no_heavy_library():
    script = (
        "import sys, stretto, datetime, types\n"
        "from stretto_memory.values import Codec\n"
        "from stretto_workers.pools.code.invoke import invoke\n"
        "@stretto.function\n"
        "def f(a: int, b: dict, c: datetime.date, d: list[str], e: float): return a\n"
        "given = {'a': 1, 'b': {}, 'c': datetime.date.today(), 'd': ['x'], 'e': 0}\n"
        "invoke('__main__.f', (), Codec(None).copy(given), dict, types.SimpleNamespace(keep_file=None))\n"
        "print({'pydantic', 'numpy', 'pandas'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
