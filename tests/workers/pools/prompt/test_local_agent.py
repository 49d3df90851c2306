"""A real model, of 135 million parameters, with no native tools."""

from typing import Annotated

import msgspec
import pytest

import stretto
from stretto import Agent, ToolTask, Workflow

pytestmark = [pytest.mark.model, pytest.mark.long]

LOCAL = {"provider": "local", "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "params": {"temperature": 0}}
# One thread, because llama.cpp's threads wait for each other by spinning, and other tests run beside these.
SETTINGS = {"models": {"default": LOCAL | {"options": {"threads": 1}}}}

Word = Annotated[str, msgspec.Meta(max_length=20)]


class Month(msgspec.Struct):
    month: Word
    celsius: int


class City(msgspec.Struct):
    name: Word
    months: Annotated[list[Month], msgspec.Meta(min_length=2, max_length=2)]


@stretto.function
def get_weather(city: str):
    """Get the current weather in a city."""
    return f"It is 23 degrees and foggy in {city}."


@stretto.function
def add(a: int, b: int):
    """Add two numbers."""
    return a + b


def test_a_nested_value_comes_back_under_the_native_strategy(client):
    agent = Agent("city", output_schema=City, structured_output_strategy="native", max_tokens=200)
    value = client.run(
        agent, args=["Write as JSON: the city of Lisbon has 18 degrees in May and 21 in June."]
    )
    city = msgspec.convert(value, City)
    assert (city.name, len(city.months)) == ("Lisbon", 2)


def test_it_picks_a_tool_and_streams_an_answer_from_its_result(client):
    run = client.submit(Agent("weather", tools=[get_weather, add]), args=["What is the weather in Lisbon?"])
    events = list(run.events())
    assert "23" in run.result()
    assert next(event.data["tool"] for event in events if event.type == "tool_call") == "get_weather"
    assert "".join(event.data["text"] for event in events if event.type == "token") == run.result()


def test_it_writes_a_tools_arguments(client):
    assert client.run(Workflow("sum", [ToolTask("sum", "What is 1234 + 4321?", tool=add)])) == 5555
