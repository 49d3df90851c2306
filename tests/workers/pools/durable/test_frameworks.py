"""Agents of seven real frameworks, changed only in their base URL, their key, and `context.step` on their tools."""

import asyncio
import json
import sys
import threading
from pathlib import Path

import pydantic
import pytest

import stretto
from stretto import AsyncContext, Budget, Context, RunFailed
from tests.support.cluster import Cluster, aliases, until
from tests.support.effects import Effects, answer, holds_no_worker, questions
from tests.support.provider import Reply

pytestmark = pytest.mark.long

QUIET = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "DO_NOT_TRACK": "1",
    "AGNO_TELEMETRY": "false",
    "OTEL_SDK_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
APART = Path(sys.prefix, "frameworks")  # those that do not fit the lock, which `make test-long` installs
LOCAL = {
    "provider": "local",
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "params": {"temperature": 0},
    "options": {"threads": 1},
}


class Reported(pydantic.BaseModel):
    summary: str


def tools_of(context, effects):
    def stock(sku: str) -> str:
        """Count what is in stock."""
        effects.add(f"stock {sku}")
        return f"{len(sku)} of {sku}"

    def order(sku: str, context: Context) -> str:
        """Order more, if a person agrees."""
        said = context.ask(f"Order {sku}?")
        effects.add(f"order {sku}")
        return f"the buyer said {said}"

    return context.step(stock), context.step(order)


@stretto.workflow
def with_griptape(context: Context, effects: Effects, question: str, stream: bool) -> str:
    import schema
    from griptape.drivers.prompt.openai import OpenAiChatPromptDriver
    from griptape.structures import Agent
    from griptape.tokenizers import SimpleTokenizer
    from griptape.tools import BaseTool
    from griptape.utils.decorators import activity

    counting, ordering = tools_of(context, effects)

    class Shop(BaseTool):
        @activity({"description": "Count what is in stock.", "schema": schema.Schema({"sku": str})})
        def stock(self, sku: str) -> str:
            return counting(sku)

        @activity({"description": "Order more.", "schema": schema.Schema({"sku": str})})
        def order(self, sku: str) -> str:
            return ordering(sku)

    driver = OpenAiChatPromptDriver(
        model="default",
        base_url=context.gateway.url,
        api_key=context.gateway.key,
        tokenizer=SimpleTokenizer(characters_per_token=4, max_input_tokens=8000, max_output_tokens=1000),
        stream=stream,
    )
    agent = Agent(prompt_driver=driver, tools=[Shop(install_dependencies_on_init=False)])
    return agent.run(question).output.value


@stretto.workflow
def with_pydantic_ai(context: Context, effects: Effects, question: str, stream: bool) -> str:
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=context.gateway.url, api_key=context.gateway.key)
    tools = tools_of(context, effects)
    if not stream:
        agent = pydantic_ai.Agent(
            OpenAIChatModel("default", provider=provider), tools=tools, output_type=Reported
        )
        return agent.run_sync(question).output.summary

    async def streamed():
        agent = pydantic_ai.Agent(OpenAIResponsesModel("default", provider=provider), tools=tools)
        async with agent.run_stream(question) as result:
            return await result.get_output()

    return asyncio.run(streamed())


@stretto.workflow
async def with_openai_agents(context: AsyncContext, effects: Effects, question: str, stream: bool) -> str:
    import agents
    import openai

    client = openai.AsyncOpenAI(base_url=context.gateway.url, api_key=context.gateway.key)
    tools = [agents.function_tool(tool) for tool in tools_of(context, effects)]
    agent = agents.Agent("desk", model=agents.OpenAIResponsesModel("default", client), tools=tools)
    config = agents.RunConfig(tracing_disabled=True)
    if not stream:
        return (await agents.Runner.run(agent, question, run_config=config)).final_output
    result = agents.Runner.run_streamed(agent, question, run_config=config)
    async for _ in result.stream_events():
        pass
    return result.final_output


@stretto.workflow
def with_langgraph(context: Context, effects: Effects, question: str, stream: bool) -> str:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="default", base_url=context.gateway.url, api_key=context.gateway.key, streaming=stream
    )
    graph = create_agent(model, tools_of(context, effects))
    return graph.invoke({"messages": [("user", question)]})["messages"][-1].content


@stretto.workflow
async def with_autogen(context: AsyncContext, effects: Effects, question: str, stream: bool) -> str:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    able = dict.fromkeys(["function_calling", "json_output", "structured_output"], True)
    model = OpenAIChatCompletionClient(
        model="default",
        base_url=context.gateway.url,
        api_key=context.gateway.key,
        model_info=able | {"vision": False, "family": "unknown"},
    )
    agent = AssistantAgent("desk", model, tools=list(tools_of(context, effects)), max_tool_iterations=5)
    return (await agent.run(task=question)).messages[-1].content


@stretto.workflow
def with_agno(context: Context, effects: Effects, question: str, stream: bool) -> str:
    """It puts the time of day in its prompt."""
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    model = OpenAIChat(id="default", base_url=context.gateway.url, api_key=context.gateway.key)
    agent = Agent(model=model, tools=list(tools_of(context, effects)), add_datetime_to_context=True)
    return agent.run(question).content


@stretto.workflow
def with_dspy(context: Context, effects: Effects, question: str, stream: bool) -> str:
    """It has a cache of its own, so a replay leaves out the requests."""
    import dspy

    with dspy.context(
        lm=dspy.LM("openai/default", api_base=context.gateway.url, api_key=context.gateway.key)
    ):
        return dspy.ReAct("job -> answer", tools=list(tools_of(context, effects)))(job=question).answer


@stretto.workflow
def on_the_local_model(context: Context, effects: Effects, question: str) -> str:
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        effects.add(city)
        return f"It is 23 degrees and foggy in {city}."

    provider = OpenAIProvider(base_url=context.gateway.url, api_key=context.gateway.key)
    agent = pydantic_ai.Agent(OpenAIChatModel("local", provider=provider), tools=[context.step(get_weather)])
    said = agent.run_sync(question).output
    context.ask("Send it?")
    return said


@stretto.function
def load_frameworks():
    """One after another: threads that import the same packages at once can find them half made."""
    import agents  # noqa: F401
    import agno.agent
    import agno.models.openai  # noqa: F401
    import autogen_agentchat.agents  # noqa: F401
    import autogen_ext.models.openai  # noqa: F401
    import dspy  # noqa: F401
    import griptape.structures  # noqa: F401
    import langchain.agents  # noqa: F401
    import langchain_openai  # noqa: F401
    import pydantic_ai.models.openai  # noqa: F401


AGENTS = [
    (structure, stream)
    for structure in (with_griptape, with_pydantic_ai, with_openai_agents, with_langgraph)
    for stream in (False, True)
] + [(with_autogen, False), (with_agno, False), (with_dspy, False)]
SUMMARY = "1 of a; 2 of bb; the buyer said yes"


def results_in(request):
    """DSPy has them in its prompt's text."""
    return request.tool_results or [each for each in SUMMARY.split("; ") if each.encode() in request.body]


def shopkeeper(request):
    """Two calls at once, then one that needs a person, and then the answer."""
    named = {name.rpartition("_")[2]: name for name in request.tools}
    results = results_in(request)
    if b"next_thought" in request.body:
        wanted = {0: [("stock", {"sku": "a"}), ("stock", {"sku": "bb"})], 2: [("order", {"sku": "a"})]}
        calls = wanted.get(len(results), [("submit", {"answer": "; ".join(results)})])
        listed = json.dumps({"tool_calls": [{"name": name, "args": given} for name, given in calls]})
        text = f"<next_thought>\nNext.\n</next_thought>\n\n<tool_calls>\n{listed}\n</tool_calls>"
        return Reply(text, usage=(3000, 3000))

    def call(tool, sku):
        return named[tool], {"values": {"sku": sku}} if '"values"' in request.body.decode() else {"sku": sku}

    if len(results) < 3:
        calls = [call("order", "a")] if results else [call("stock", "a"), call("stock", "bb")]
        return Reply(tool_calls=calls, usage=(100, 2000))
    summary = "; ".join(results)
    return Reply(tool_calls=[(named["result"], {"summary": summary})]) if "result" in named else summary


def start_worker(cluster, **settings):
    cluster.worker("prompt", **settings)
    task = stretto.CodeExecutionTask("load", load_frameworks, pool="prompt")
    cluster.client.run(stretto.Workflow("load", [task]))


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider) | {"local": LOCAL}
    home = tmp_path_factory.mktemp("home")
    assert APART.exists(), "run `make .venv/.frameworks`"
    env = QUIET | {"PYTHONPATH": str(APART), "DSPY_CACHEDIR": str(home / "dspy")}
    with Cluster(home, [request.module], env, models=models, max_waiting=0) as running:
        start_worker(running)
        yield running


def submit(client, effects, structure, stream, **options):
    question = f"{structure.name} {stream} {effects.path}."
    run = client.submit(structure, {"effects": effects, "question": question, "stream": stream}, **options)
    return run, lambda provider: [
        len(results_in(r)) for r in provider.to("default") if question.encode() in r.body
    ]


@pytest.mark.parametrize(("structure", "stream"), AGENTS, ids=[f"{s.name}-{stream}" for s, stream in AGENTS])
def test_it_stops_at_a_budget_and_waits_for_a_person_with_no_worker(
    cluster, client, provider, effects, structure, stream
):
    provider.on("default", shopkeeper)
    tokens = 8000 if structure is with_dspy else 2500  # enough for one request
    run, rounds = submit(client, effects, structure, stream, budget=Budget(tokens=tokens))
    with pytest.raises(RunFailed) as caught:
        run.result(120)
    assert (caught.value.kind, rounds(provider)) == ("BudgetExceeded", [0]), caught.value
    assert run.usage().input_tokens + run.usage().output_tokens <= tokens
    questions(run.resume(Budget(tokens=100_000)))
    until(lambda: holds_no_worker(cluster, run))
    answer(run, "yes", "Order a?")
    assert run.result(120) == SUMMARY
    assert (rounds(provider), sorted(effects.all())) == ([0, 2, 3], ["order a", "stock a", "stock bb"])


def test_killed_in_mid_run_none_repeats_a_finished_model_or_tool_call(cluster, client, provider, tmp_path):
    killed = threading.Event()

    def model(request):
        if len(results_in(request)) == 2:
            killed.wait(120)
        return shopkeeper(request)

    provider.on("default", model)
    effects = [Effects(str(tmp_path / str(number))) for number in range(len(AGENTS))]
    runs = [submit(client, each, *agent) for each, agent in zip(effects, AGENTS, strict=True)]
    until(lambda: all(rounds(provider) == [0, 2] for _, rounds in runs), 120)

    cluster.kill(*cluster.workers)
    killed.set()
    start_worker(cluster, max_waiting=100)  # so that they ask from memory here, and after a replay above
    for each, (run, rounds) in zip(effects, runs, strict=True):
        answer(run, "yes")
        assert run.result(120) == SUMMARY
        assert rounds(provider) == [0, 2, 2, 3]  # only the call that was in flight is made again
        assert sorted(each.all()) == ["order a", "stock a", "stock bb"]
        assert run.tasks()["main"].attempts == 2


@pytest.mark.model
def test_pydantic_ai_calls_its_tool_on_the_real_local_model(client, effects):
    run = client.submit(
        on_the_local_model, {"effects": effects, "question": "What is the weather in Lisbon?"}
    )
    until(lambda: run.status() != "running", 200)
    paid = run.usage()
    answer(run, "yes")
    assert "23" in run.result(60)
    assert (effects.all(), run.usage()) == (["Lisbon"], paid)
