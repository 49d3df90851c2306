import json
from typing import Literal

import jsonschema
import msgspec
import pydantic
import pytest

from stretto_drivers.chat.strict import ANTHROPIC, OPENAI, strict_schema, without_placeholders


class Month(pydantic.BaseModel):
    title: str = pydantic.Field(min_length=3)
    default: float = pydantic.Field(ge=-90)
    unit: Literal["C", "F"] = "C"
    note: str | None = "none"


class City(pydantic.BaseModel):
    months: list[Month]
    warmest: Month | None = None
    twins: list["City"] = []


class Cat(msgspec.Struct, tag=True):
    lives: int = 9


class Dog(msgspec.Struct, tag=True):
    tricks: int | None = 0


class Home(msgspec.Struct):
    pets: list[Cat | Dog]


def nodes(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from nodes(inner)


@pytest.mark.parametrize("schema", [City.model_json_schema(), msgspec.json.schema(Home)])
def test_every_object_is_closed_with_all_its_fields_required(schema):
    before = json.dumps(schema)
    strict = strict_schema(schema, OPENAI)
    objects = [node for node in nodes(strict) if node.get("type") == "object"]
    assert objects[0] is strict
    assert all(node["additionalProperties"] is False for node in objects)
    assert all(node["required"] == list(node["properties"]) for node in objects)
    assert json.dumps(schema) == before


def test_a_strict_reply_fits_the_original_once_its_placeholders_are_out():
    schema = City.model_json_schema()
    month = {"title": "May", "default": 20, "unit": None, "note": None}
    answer = {"months": [month], "warmest": month, "twins": None}
    jsonschema.validate(answer, strict_schema(schema, OPENAI))
    city = City.model_validate_json(without_placeholders(json.dumps(answer), schema))
    assert city.months[0] == city.warmest == Month(title="May", default=20, unit="C", note=None)


def test_each_member_of_a_union_keeps_the_nulls_that_it_allows():
    text = json.dumps({"pets": [{"type": "Cat", "lives": None}, {"type": "Dog", "tricks": None}]})
    assert msgspec.json.decode(without_placeholders(text, msgspec.json.schema(Home)), type=Home).pets == [
        Cat(9),
        Dog(None),
    ]


def test_a_constraint_that_the_provider_lacks_is_put_in_words():
    month = strict_schema(Month.model_json_schema(), ANTHROPIC)
    assert month["required"] == ["title", "default"]
    assert "minimum" not in month["properties"]["default"]
    assert "-90" in month["properties"]["default"]["description"]


@pytest.mark.parametrize(
    "field", [{}, True, {"type": "object"}, {"type": "array"}, {"allOf": [{"type": "string"}]}]
)
def test_a_schema_with_a_free_form_part_is_not_made_strict(field):
    assert strict_schema({"type": "object", "properties": {"x": field}}, OPENAI) is None


def test_text_that_is_not_json_is_left_for_the_caller_to_judge():
    assert without_placeholders('{"t": "ab', {"type": "object"}) == '{"t": "ab'
