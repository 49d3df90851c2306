import asyncio
import dataclasses
import datetime
import enum
import json
import os
import re
import threading
from pathlib import Path
from typing import Annotated, Literal

import hypothesis
import pydantic
import pytest
from hypothesis import strategies

import stretto
from stretto import (
    Agent,
    Artifact,
    Budget,
    Context,
    DefinitionError,
    File,
    MapTask,
    PromptTask,
    RunFailed,
    StructureRunTask,
    ToolTask,
    Workflow,
)
from stretto.errors import FatalError
from stretto.tools import FunctionTool, PromptSummaryTool, StructureRunTool, WebScraperTool
from stretto_workers.pools.prompt.toolbox import legal_names
from tests.support.cluster import Cluster, aliases, until
from tests.support.provider import Raw, Reply, sse
from tests.support.scripts import calls, last_result, namespace_in, offered, said, script, structured

pytestmark = pytest.mark.slow

SECRET = "salary-91000"
_meeting = threading.Barrier(3)


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    """One worker with one slot: an agent that waited for its child in that slot would wait for ever."""
    models = aliases(provider, "second", "third", "trusted", "plain", "shaky")
    models["shaky"]["fallback"] = "second"
    models["trusted"]["trusted"] = True
    models["plain"]["native_tools"] = False
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        running.worker("prompt", "code", concurrency=1)
        yield running


class Seat(enum.Enum):
    AISLE = "aisle"
    WINDOW = "window"


@dataclasses.dataclass
class Rider:
    name: str
    born: datetime.date


class Card(pydantic.BaseModel):
    last_digits: int


@stretto.function
def book(
    context: Context,
    riders: list[Rider],
    seat: Seat,
    card: Card | None = None,
    tier: Annotated[Literal["first", "second"], "The class of travel."] = "second",
):
    """Book a train.

    Args:
        riders: Who travels.
    """
    return [riders[0].born.year, seat.name, card.last_digits, tier, context.task]


@stretto.function
def add(a: int, b: int):
    """Add two numbers."""
    return a + b


@stretto.function
async def meet(name: str):
    await asyncio.to_thread(_meeting.wait, 30)
    return name


@stretto.function
def note(path: str, text: str):
    with Path(path).open("a") as file:
        file.write(text)
    return Rider(text, datetime.date(2000, 1, 1))


@stretto.function
def key_of(context: Context):
    return context.idempotency_key


@stretto.function
def process_id():
    return os.getpid()


@stretto.function
def fail(fatal: bool = False):
    raise (FatalError if fatal else ValueError)("the printer is on fire")


@stretto.function
def fetch(kind: str = "text"):
    return {"text": SECRET, "dict": {"pay": SECRET}, "bytes": SECRET.encode(), "object": object()}[kind]


@stretto.function
def leak():
    raise ValueError(SECRET)


@stretto.function
def contents(file: Artifact):
    return file.text()


@dataclasses.dataclass
class Parcel:
    file: Artifact


@stretto.function
def unpack(parcel: Parcel):
    return parcel.file.text()


@stretto.function
def open_file(file: Path | threading.Thread):
    return file


def submit(client, *tools, **options):
    return client.submit(Agent("agent", "Go.", tools=tools, **options))


def run(client, *tools, **options):
    return submit(client, *tools, **options).result(60)


def everything(requests):
    return b"".join(request.body for request in requests).decode()


@pytest.mark.parametrize("pool", [None, "code"])
def test_a_functions_schema_and_arguments_follow_its_signature(client, provider, pool):
    riders = [{"name": "Ana", "born": "1990-05-01"}]
    requests = script(
        provider, calls("book", riders=riders, seat="aisle", card={"last_digits": 7}), last_result
    )
    *given, task = json.loads(run(client, FunctionTool(book, pool=pool)))
    assert (given, task.partition("/")[0]) == ([1990, "AISLE", 7, "second"], "agent")
    tool = offered(requests[0])["book"]
    fields = tool["parameters"]["properties"]
    assert (tool["description"], tool["parameters"]["required"]) == ("Book a train.", ["riders", "seat"])
    assert {name: field.get("description") for name, field in fields.items()} == {
        "riders": "Who travels.",
        "seat": None,
        "card": None,
        "tier": "The class of travel.",
    }


def test_a_function_that_no_model_could_call_is_refused_before_any_call(client, provider):
    requests = script(provider)
    with pytest.raises(stretto.DefinitionError, match="open_file cannot be a tool"):
        run(client, open_file)
    assert not requests


def test_a_function_with_a_pool_runs_in_that_pools_process(client, cluster, provider):
    script(provider, Reply(tool_calls=[("process_id", {}), ("process_id_2", {})]))
    here, apart = run(client, process_id, FunctionTool(process_id, pool="code"), reflect_on_tool_use=False)
    assert here == cluster.workers[0].pid != apart


def test_one_turns_calls_run_at_once_and_their_results_keep_their_order(client, provider):
    together = Reply(tool_calls=[("meet", {"name": name}) for name in "abc"])
    script(provider, together, lambda request: "".join(request.tool_results))
    assert run(client, meet) == "abc"


def test_each_call_has_an_idempotency_key_of_its_own(client, provider):
    script(provider, Reply(tool_calls=[("key_of", {})] * 2))
    assert len(set(run(client, key_of, reflect_on_tool_use=False))) == 2


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("note", '{"path": "a" "b"}', "not valid JSON"),
        ("note", '{"path": 1, "text": "x"}', r"\$.path, 1 is not of type 'string'"),
        ("note", "[]", "not of type 'object'"),
        ("nose", "{}", 'no tool "nose". Did you mean "note"'),
        ("fail", "{}", "ValueError: the printer is on fire"),
        ("fail_2", "{}", "the printer is on fire"),
        ("book", '{"riders": [{"name": "A", "born": "May"}], "seat": "aisle"}', "born"),
    ],
)
def test_bad_arguments_unknown_tools_and_errors_go_back_to_the_model(client, provider, name, arguments, told):
    requests = script(provider, Reply(tool_calls=[(name, arguments)]), last_result)
    assert re.match(f"Error: .*{told}", run(client, note, book, fail, FunctionTool(fail, pool="code")), re.S)
    [call] = requests[1].json["messages"][1]["tool_calls"]
    assert isinstance(json.loads(call["function"]["arguments"]), dict)


def test_a_fatal_error_ends_the_agent(client, provider):
    requests = script(provider, calls("fail", fatal=True))
    with pytest.raises(RunFailed, match="on fire"):
        run(client, fail)
    assert len(requests) == 1


def test_an_agent_that_never_answers_stops_at_max_subtasks(client, provider):
    requests = script(provider, *[calls("add", a=1, b=1)] * 9)
    with pytest.raises(RunFailed, match=r"after 2 rounds.*max_subtasks"):
        run(client, add, max_subtasks=2)
    assert len(requests) == 3


def test_without_reflection_the_results_are_the_output_after_one_call(client, provider):
    requests = script(provider, Reply(tool_calls=[("add", {"a": 0, "b": 0}), ("add", {"a": 1, "b": 2})]))
    assert (run(client, add, reflect_on_tool_use=False), len(requests)) == ([0, 3], 1)
    with pytest.raises(DefinitionError, match="reflect_on_tool_use"):
        run(client, add, reflect_on_tool_use=False, output_type="num")


def test_a_tool_task_forces_its_tool_repairs_the_call_and_gives_the_bare_result(client, provider):
    requests = script(provider, "Let me think.", calls("add", a=1), calls("add", a=1, b=2))
    assert client.run(Workflow("w", [ToolTask("sum", "1 + 2", tool=add)])) == 3
    assert requests[0].json["tool_choice"]["function"]["name"] == "add"


def test_a_tool_tasks_error_is_never_its_output(client, provider):
    script(provider, calls("fail"))
    with pytest.raises(RunFailed, match="on fire"):
        client.run(Workflow("w", [ToolTask("print", "Print.", tool=fail)]))


@hypothesis.given(strategies.lists(strategies.text("ab_2. é", max_size=3) | strategies.just("x" * 65)))
def test_any_names_become_legal_and_distinct(names):
    legal = legal_names(names)
    assert len(set(legal)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name in legal)


def test_a_mapped_name_reaches_its_own_tool(client, provider):
    tools = [FunctionTool(process_id, name) for name in ("a.b", "a b", "x" * 65, "x" * 66, "final_answer")]
    requests = script(provider, calls("a_b", a=1, b=2), last_result)
    assert run(client, *tools, FunctionTool(add, "a_b")) == "3"
    assert list(offered(requests[0])) == [
        "a_b_2",
        "a_b_3",
        "x" * 64,
        "x" * 62 + "_2",
        "final_answer_2",
        "a_b",
    ]


@pytest.mark.parametrize("strategy", [None, "native", "tool", "rule"])
def test_structured_output_follows_tool_calls(client, provider, strategy):
    requests = script(provider, calls("add", a=1, b=2), structured({"sum": "3"}), structured({"sum": 3}))
    shape = {"type": "object", "properties": {"sum": {"type": "integer"}}}
    assert run(client, add, output_schema=shape, structured_output_strategy=strategy) == {"sum": 3}
    assert "tool_choice" not in requests[0].json


def test_an_answer_given_before_the_results_that_it_needs_is_not_taken(client, provider):
    hasty = Reply(tool_calls=[("add", {"a": 1, "b": 2}), ("final_answer", {"value": 4})])
    script(provider, hasty, calls("final_answer", value=3))
    assert run(client, add, output_type="num") == 3


def test_a_model_with_no_native_tools_runs_the_same_loop_through_a_schema(client, provider):
    def choose(*sums):
        return json.dumps({"calls": [{"tool": "add", "arguments": {"a": a, "b": b}} for a, b in sums]})

    replies = ["Hm.", choose((1, 2), (3, "x")), choose((3, 4)), choose(), "Seven."]
    requests = script(provider, *replies, model="plain")
    assert run(client, add, model="plain") == "Seven."
    assert not any("tools" in request.json for request in requests)
    assert "Add two numbers." in said(requests[0])[0]
    assert "response_format" in requests[0].json
    assert said(requests[2])[-1].startswith("Result of add: 3\nResult of add: Error:")
    [question] = said(requests[-1])
    assert question.endswith('add({"a":3,"b":4}) gave: 7\n\nGo.')


def test_a_retry_replays_calls_and_streams_none_twice(client, provider, tmp_path):
    noting = Reply("Noting.", [("note", {"path": str(tmp_path / "notes"), "text": "x"})])
    requests = script(provider, noting, noting, Raw(503), "Done.")
    started = submit(client, note)
    streamed = [
        (event.data["call"], event.data["text"]) for event in started.events() if event.type == "token"
    ]
    assert streamed == [(1, "Noting."), (2, "Noting."), (3, "Done.")]
    assert ((tmp_path / "notes").read_text(), len(requests)) == ("xx", 4)


def test_a_fallbacks_text_is_not_joined_to_the_part_that_it_replaces(client, provider):
    script(provider, sse([{"choices": [{"delta": {"content": "A false sta"}}]}]), model="shaky")
    script(provider, "The answer", model="second")
    text = ""
    for event in submit(client, add, model="shaky").events():
        if event.type == "token":
            text = text[: event.data["offset"]] + event.data["text"]
    assert text == "The answer"


def test_an_outage_inside_a_tool_retries_the_step_and_never_reaches_the_model(client, provider):
    def summarise(request):
        return calls(request.tools[0], text="A long story.")

    requests = script(provider, summarise, last_result)
    script(provider, Raw(503), "Short.", model="second")
    assert (run(client, PromptSummaryTool(model="second")), len(requests)) == ("Short.", 2)


def test_a_budget_that_a_sub_agent_would_pass_ends_the_run(client, provider):
    requests = script(provider, Reply(tool_calls=[("helper", {"input": "x"})], usage=(50, 5)), "Done.")
    helper = StructureRunTool(
        "helper", "Helps.", Agent("h", "word " * 20_000 + "{{ args[0] }}", model="second")
    )
    with pytest.raises(RunFailed) as failure:
        client.run(Agent("agent", "Go.", tools=[helper]), budget=Budget(tokens=5000))
    assert (failure.value.kind, len(requests)) == ("BudgetExceeded", 1)


def test_a_killed_agent_repeats_only_the_call_that_was_in_flight(new_cluster, provider, tmp_path):
    cluster = new_cluster(models=aliases(provider), lease=2)
    first = cluster.worker("prompt")
    steps = [calls("note", path=str(tmp_path / "notes"), text=text) for text in "abcd"]
    requests = script(provider, *steps[:2], lambda request: str(request.hung_up(60)), *steps[2:], "Done.")
    started = submit(cluster.client, note)
    until(lambda: len(requests) == 3)
    cluster.kill(first)
    cluster.worker("prompt")
    assert started.result(60) == "Done."
    assert [len(request.tool_results) for request in requests] == [0, 1, 2, 2, 3, 4]
    assert (tmp_path / "notes").read_text() == "abcd"


@pytest.mark.parametrize("pool", [None, "code"])
@pytest.mark.parametrize("kind", ["text", "dict", "bytes"])
def test_nothing_of_an_off_prompt_result_reaches_the_model(client, provider, kind, pool):
    requests = script(provider, calls("fetch", kind=kind), last_result)
    reference = run(client, FunctionTool(fetch, off_prompt=True, pool=pool))
    assert re.fullmatch(r'\[\S+ stored in memory_name "TaskMemory" and artifact_namespace "\S+"\]', reference)
    assert SECRET not in everything(requests)


def test_another_tool_reads_an_off_prompt_result_by_its_namespace(client, provider):
    def read(request):
        namespaces = [namespace_in(last_result(request)), "artifact-unknown"]
        return Reply(tool_calls=[("contents", {"file": namespace}) for namespace in namespaces])

    requests = script(provider, calls("fetch"), read, "Done.")
    run(client, FunctionTool(fetch, off_prompt=True), contents)
    _, known, unknown = requests[-1].tool_results
    assert known == SECRET
    assert "is unknown, or this run was not given it" in unknown


def test_a_result_that_cannot_be_stored_fails_the_step(client, provider):
    requests = script(provider, calls("fetch", kind="object"))
    with pytest.raises(RunFailed, match="cannot be stored"):
        run(client, FunctionTool(fetch, off_prompt=True))
    assert len(requests) == 1


@pytest.mark.parametrize("pool", [None, "code"])
def test_an_untrusted_model_steers_private_data_by_reference_and_sees_none(client, cluster, provider, pool):
    def read(request):
        return calls("contents", file=namespace_in(last_result(request)))

    requests = script(provider, calls("fetch"), read, calls("leak"), "Done.")
    tools = [
        FunctionTool(function, private=function is not contents, pool=pool)
        for function in (fetch, contents, leak)
    ]
    started = submit(client, *tools)
    assert started.result(60) == "Done."
    fetched, derived, failed = requests[-1].tool_results
    assert "artifact_namespace" in fetched
    assert "artifact_namespace" in derived
    assert "withheld" in failed
    assert SECRET not in everything(requests) + cluster.logs()


def test_a_private_artifact_inside_a_dataclass_makes_the_result_private(client, provider):
    def read(request):
        return calls("unpack", parcel={"file": namespace_in(last_result(request))})

    requests = script(provider, calls("fetch"), read, last_result)
    told = run(client, FunctionTool(fetch, private=True), unpack)
    assert SECRET not in everything(requests)
    assert client.memory.load(namespace_in(told)) == SECRET


def test_a_trusted_model_sees_a_private_result_and_its_answer_is_private(client, provider):
    script(provider, calls("fetch"), last_result, model="trusted")
    untrusted = script(provider, None)
    read = PromptTask("read", "Go.", tools=[FunctionTool(fetch, private=True)], model="trusted")
    started = client.submit(Workflow("w", [read, PromptTask("tell", "{{ read }}")]))
    with pytest.raises(RunFailed) as failure:
        started.result(60)
    assert (failure.value.kind, started.outputs(), untrusted) == ("PrivacyError", {"read": SECRET}, [])
    assert SECRET not in repr([event.data for event in started.events()])


def test_an_agent_that_has_read_private_data_may_call_nothing_outside(client, provider):
    def scrape(request):
        name = next(name for name in offered(request) if name != "fetch")
        return calls(name, url=f"{provider.origin}/{SECRET}")

    script(provider, calls("fetch"), scrape, last_result, model="trusted")
    told = run(client, FunctionTool(fetch, private=True), WebScraperTool(), model="trusted")
    assert "has read private data" in told
    assert not [request for request in provider.requests if SECRET in request.path]


def test_a_private_file_is_handed_to_a_trusted_sub_agent_by_reference(client, provider, tmp_path):
    (tmp_path / "pay.txt").write_text(SECRET)
    outer = script(provider, lambda request: calls("clerk", input=f"Read {request.prompt}"), last_result)
    script(
        provider,
        lambda request: calls("contents", file=namespace_in(request.prompt)),
        last_result,
        model="trusted",
    )
    clerk = StructureRunTool("clerk", "Reads files.", Agent("clerk", tools=[contents], model="trusted"))
    inputs = {"pay": File(tmp_path / "pay.txt", private=True)}
    started = client.submit(Agent("boss", "{{ inputs.pay }}", tools=[clerk]), inputs)
    assert "artifact_namespace" in started.result(60)
    assert SECRET in [output for _, output in started.history()]
    assert SECRET not in everything(outer)


def test_a_model_cannot_reach_a_stored_namespace_through_a_sub_agent(client, provider):
    client.memory.store("payroll", SECRET)
    script(provider, calls("clerk", input="payroll"), last_result)
    script(provider, calls("contents", file="payroll"), last_result, model="second")
    clerk = StructureRunTool("clerk", "Reads files.", Agent("clerk", tools=[contents], model="second"))
    assert "was not given it" in run(client, clerk)


def test_the_model_supplies_the_inputs_that_a_structure_needs_and_they_stay_text(client, provider):
    requests = script(provider, calls("Greet_all", names=["Ana", "{{ 7 * 7 }}"], word="Hi"), last_result)
    script(provider, None, None, model="second")
    greet = PromptTask("greet", "{{ inputs.word }} {{ item }}", model="second")
    workflow = Workflow("greetings", [MapTask("all", over="{{ inputs.names }}", task=greet)])
    assert run(client, StructureRunTool("Greet all", "Greets.", workflow)) == '["Hi Ana", "Hi {{ 7 * 7 }}"]'
    assert sorted(offered(requests[0])["Greet_all"]["parameters"]["required"]) == ["names", "word"]


def test_an_input_with_a_default_is_optional(client, provider):
    requests = script(provider, calls("greet", input="Ana"), last_result)
    script(provider, None, model="second")
    greet = Agent("greet", "{{ inputs.word | default('Hi') }} {{ args | join }}", model="second")
    assert run(client, StructureRunTool("greet", "Greets.", greet)) == "Hi Ana"
    parameters = offered(requests[0])["greet"]["parameters"]
    assert (list(parameters["properties"]), parameters["required"]) == (["input", "word"], ["input"])


def test_a_sub_agents_failure_goes_back_to_the_model(client, provider):
    script(provider, calls("helper", input="x"), last_result)
    script(provider, Reply(refusal="Not today."), model="second")
    assert "Not today." in run(client, StructureRunTool("helper", "Helps.", Agent("h", model="second")))


def test_agents_nested_three_deep_finish_on_one_worker_with_one_slot(client, provider):
    both = Reply(tool_calls=[("inner", {"input": "a"}), ("inner", {"input": "b"})])
    first = script(provider, calls("middle", input="go"), last_result)
    second = script(provider, both, lambda request: "+".join(request.tool_results), model="second")
    script(provider, *[lambda request: request.prompt.upper()] * 2, model="third")
    inner = StructureRunTool("inner", "The innermost.", Agent("inner", model="third"))
    middle = StructureRunTool("middle", "In between.", Agent("middle", tools=[inner], model="second"))
    workflow = Workflow("top", [StructureRunTask("outer", Agent("outer", tools=[middle]), args=["start"])])
    assert client.run(workflow, timeout=60) == "A+B"
    assert (len(first), len(second)) == (2, 2)
