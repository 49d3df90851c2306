"""Agents on today's hosted models, from aliases as short as the README's, against the strict stand-ins."""

import json
import os
import subprocess
import sys

import pytest

import stretto
from stretto import Budget, ExtractionTask, PromptTask, RunFailed, ToolTask, Workflow
from stretto_drivers.model import ModelConfig
from stretto_drivers.prices import prices_of
from tests.support.cluster import Cluster
from tests.support.hosted import HOSTED, INPUT, OUTPUT, THINKING, offered, stubborn_model, wants_json
from tests.support.provider import Provider, Raw, Reply
from tests.support.rules import refusal

pytestmark = pytest.mark.slow

KEY = "sk-a-key-that-must-not-show"
STAY = {"type": "object", "properties": {"nights": {"type": "integer"}}, "required": ["nights"]}
TREE = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "parts": {"type": "array", "items": {"$ref": "#"}}},
    "required": ["name"],
}
BOOKING = {"guests": ["Ana", "Bo"], "nights": 3}

# A name with "next" in it is one that no profile knows.
HOSTED_ALIASES = {
    "default": {"provider": "openai", "model": "gpt-6-sol"},
    "openai_next": {"provider": "openai", "model": "gpt-next"},
    "azure": {"provider": "azure", "model": "gpt-next-deployment"},
    "claude": {"provider": "anthropic", "model": "claude-sonnet-5-5"},
    "claude_next": {"provider": "anthropic", "model": "claude-next"},
    "bedrock": {"provider": "bedrock", "model": "us.anthropic.claude-opus-5-5"},
    "bedrock_next": {"provider": "bedrock", "model": "us.anthropic.claude-next"},
}
COMPATIBLE = {
    "deepseek": "deepseek-v4-pro",
    "gemini": "gemini-3-pro",
    "open": "open-model",
    "plain": "no-tools",
}
MODELS = {alias: settings["model"] for alias, settings in HOSTED_ALIASES.items()} | COMPATIBLE
EVERY = [*HOSTED_ALIASES, "deepseek", "gemini"]
CLAUDES = ["claude", "bedrock"]


@stretto.function
def book(guests: list[str], nights: int) -> str:
    """Book a stay."""
    return f"booked {len(guests)} for {nights}"


@stretto.function
def long_page() -> str:
    """A page of some 80,000 tokens."""
    return "A long page. " * 16_000


@pytest.fixture(scope="module")
def provider():
    with Provider(HOSTED) as server:
        yield server


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    # Each SDK's own variable turns its provider's address into the stand-in's.
    env = {
        "OPENAI_BASE_URL": provider.url,
        **dict.fromkeys(("AZURE_OPENAI_ENDPOINT", "ANTHROPIC_BASE_URL", "AWS_ENDPOINT_URL"), provider.origin),
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": provider.origin,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        **dict.fromkeys(("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY"), KEY),
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), KEY),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    models = HOSTED_ALIASES | {
        name: {"model": model, "base_url": provider.url} for name, model in COMPATIBLE.items()
    }
    models["open"] |= {"trusted": True}
    models["ruled"] = models["open"] | {"structured_output_strategy": "rule"}
    with Cluster(
        tmp_path_factory.mktemp("home"), [request.module], env, models=models, log_level="debug"
    ) as running:
        yield running.pools("prompt")


@pytest.fixture
def run(client, provider):
    """Runs one task with `handler` as its model, and gives the run with the requests that it made."""

    def run(task, handler, **options):
        provider.on(MODELS.get(task.model, "open-model"), handler)
        provider.requests.clear()
        started = client.submit(Workflow("w", [task]), **options)
        started.result(120)
        return started, list(provider.requests)

    return run


@pytest.mark.parametrize("alias", EVERY)
def test_an_agent_with_tools_and_a_schema_works_and_no_refusal_is_met_twice(run, alias):
    params = {"temperature": 0.2}
    task = PromptTask(
        "a", "Book.", role="A clerk", model=alias, tools=[book], output_schema=STAY, params=params
    )
    model = stubborn_model("book", BOOKING, {"nights": 3}, rounds=2)
    first, asked = run(task, model)
    second, asked_again = run(task, model)
    assert first.result() == second.result() == {"nights": 3}
    assert b"booked 2 for 3" in asked[-1].body
    assert not any(map(refusal, asked_again))
    if alias in ("default", *CLAUDES):  # which the profiles know
        assert not any(map(refusal, asked))
        assert asked[-1].body.count(b"I wonder." if alias in CLAUDES else b'encrypted_content":') >= 3


@pytest.mark.parametrize("alias", EVERY)
def test_a_tool_task_and_an_extraction_work(run, alias):
    called, _ = run(ToolTask("t", "Book.", tool=book, model=alias), stubborn_model("book", BOOKING, None))
    assert called.result() == "booked 2 for 3"
    task = ExtractionTask("e", "Three nights.", output_schema=STAY, model=alias)
    extracted, _ = run(task, stubborn_model("book", None, {"items": [{"nights": 3}]}))
    assert extracted.result() == [{"nights": 3}]


@pytest.mark.parametrize("alias", [*CLAUDES, "default", "deepseek"])
def test_a_recursive_schema_is_repaired_with_the_turn_as_it_was_given(run, alias):
    tree = {"name": "lamp", "parts": [{"name": "bulb"}]}
    answers = iter(['{"name": 1}', json.dumps(tree)])
    started, asked = run(
        PromptTask("p", "Parts?", output_schema=TREE, model=alias), lambda request: next(answers)
    )
    assert started.result() == tree
    assert wants_json(asked[-1])
    assert alias == "deepseek" or not any(map(refusal, asked))


@pytest.mark.parametrize(
    ("alias", "prices"),
    [("default", (0.2, 2.5, 10)), ("claude", (0.1, 2.5, 10)), ("bedrock", (0.22, 5.5, 22))],
)
def test_an_agent_caches_its_prefix_and_pays_the_listed_prices(run, alias, prices):
    task = PromptTask("a", "Book.", model=alias, tools=[book])
    started, _ = run(task, stubborn_model("book", BOOKING, None), budget=Budget(dollars=5))
    usage, (read, write, output) = started.usage(), prices
    assert (usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens) == (2 * INPUT, 800, 1200)
    assert usage.reasoning_tokens == (0 if alias == "bedrock" else 2 * THINKING)  # Bedrock does not tell
    assert usage.dollars == pytest.approx((800 * read + 1200 * write + 2 * OUTPUT * output) / 1e6)


@pytest.mark.parametrize("alias", CLAUDES)
def test_a_conversation_is_cached_and_a_single_prompt_is_not(run, alias):
    assert run(PromptTask("p", "Hi", model=alias), lambda request: "Hello")[0].usage().cache_write_tokens == 0
    turn = PromptTask("p", "Hi", model=alias, conversation=f"with {alias}")
    assert [run(turn, lambda request: "Hello")[0].usage().cached_tokens for _ in range(2)] == [0, 800]


def test_a_call_that_the_cap_covers_only_at_the_plain_price_is_not_made(run, provider):
    # 10,000 bytes may be 10,000 tokens: $0.020 as plain input, and $0.025 when written to the cache.
    task = PromptTask("p", "x" * 10_000, max_tokens=16)
    with pytest.raises(RunFailed, match="budget"):
        run(task, lambda request: "ok", budget=Budget(dollars=0.023))
    assert provider.requests == []
    assert run(task, lambda request: "ok", budget=Budget(dollars=0.026))[0].result() == "ok"


def test_an_hours_cache_that_a_task_asks_for_is_billed_at_its_own_price(run):
    def dollars(control):
        task = PromptTask("p", "Hi", model="claude", params={"cache_control": control})
        usage = run(task, lambda request: "Hello")[0].usage()
        return usage.dollars, usage.cache_write_tokens

    (short, written), (long, _) = dollars({"type": "ephemeral"}), dollars({"type": "ephemeral", "ttl": "1h"})
    each = prices_of(ModelConfig(**HOSTED_ALIASES["claude"])).input_price / 1e6
    assert written > 0
    assert long - short == pytest.approx(written * each * (2 - 1.25))


@pytest.mark.parametrize("budget", [None, Budget(tokens=200_000)], ids=["free", "budgeted"])
@pytest.mark.parametrize("alias", [*CLAUDES, "claude_next"])
def test_long_thinking_is_not_cut_off_with_a_budget_or_without(run, alias, budget):
    task = PromptTask("p", "Now think hard.", model=alias)
    assert run(task, lambda request: "Done.", budget=budget)[0].result() == "Done."


def test_a_thinking_budget_is_kept_under_a_runs_budget(run):
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    task = PromptTask("p", "Hi", model="claude", params={"thinking": thinking})
    _, (asked,) = run(task, lambda request: "Done.", budget=Budget(tokens=200_000))
    assert asked.json["thinking"] == thinking


def test_a_paused_turn_goes_on_and_is_sent_back_whole(run):
    params = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    started, asked = run(PromptTask("p", "Lamps?", model="claude", params=params), lambda request: "Brass.")
    assert (started.result(), started.usage().calls) == ("Searching. Brass.", 2)
    assert asked[1].json["messages"][-1]["content"][-1]["input"] == {"query": "lamps"}
    task = PromptTask("p", "Lamps?", model="claude", params=params, tools=[book])
    started, asked = run(task, stubborn_model("book", BOOKING, None))
    assert started.result() == "Searching. Here is what I found."
    assert not any(map(refusal, asked))


def test_thinking_that_only_the_total_shows_is_counted(run):
    usage = run(PromptTask("p", "Hi", model="gemini"), lambda request: "Hello")[0].usage()
    assert (usage.output_tokens, usage.reasoning_tokens) == (970, 900)


# Only a profile says that OpenAI wants past messages labelled, and the stand-in insists on that.
@pytest.mark.parametrize("alias", [alias for alias in EVERY if alias not in ("openai_next", "azure")])
def test_compaction_and_earlier_turns_keep_the_rules_for_tool_calls_and_reasoning(run, alias):
    def read():
        made = []

        def reader(request):
            if not offered(request):
                return "A summary."
            made.append(request)
            return Reply(tool_calls=[("long_page", {})]) if len(made) < 4 else "Done."

        task = PromptTask("a", "Read it.", model=alias, tools=[long_page], conversation=f"long with {alias}")
        return run(task, reader)

    read()  # in which a model that no profile knows is refused some things
    started, asked = read()
    assert (started.result(), [refusal(each).body for each in asked if refusal(each)]) == ("Done.", [])
    assert "compacted" in [event.type for event in started.events()]


def test_deepseek_takes_an_agents_earlier_turns(run):
    task = PromptTask("a", "Book.", model="deepseek", tools=[book], conversation="with deepseek")
    assert [run(task, lambda request: "Done.")[0].result() for _ in range(2)] == ["Done.", "Done."]


def test_a_think_block_is_in_neither_the_output_nor_the_tokens(run):
    def thinker(request):
        return "<think>\nA secret plan.\n</think>\n\n" + (
            '{"nights": 3}' if wants_json(request) else "Three nights."
        )

    started, asked = run(PromptTask("p", "How long?", model="open", output_schema=STAY), thinker)
    assert (started.result(), len(asked)) == ({"nights": 3}, 1)
    started, _ = run(PromptTask("p", "How long?", model="open"), thinker)
    streamed = "".join(event.data["text"] for event in started.events() if event.type == "token")
    assert streamed == started.result() == "Three nights."


def test_quoted_lists_and_numbers_reach_the_tool_as_what_they_are(run):
    quoted = stubborn_model("book", {"guests": '["Ana", "Bo"]', "nights": "3"}, None)
    _, asked = run(PromptTask("a", "Book.", model="open", tools=[book]), quoted)
    assert asked[-1].tool_results == ["booked 2 for 3"]


def ignores_a_forced_tool(request):
    if b"Reply with the calls" in request.body:
        return json.dumps(
            {"calls": [] if b"Result of" in request.body else [{"tool": "book", "arguments": BOOKING}]}
        )
    return '{"nights": 3}' if wants_json(request) else "I would rather chat."


def test_a_server_that_ignores_a_forced_tool_is_asked_through_a_schema(run):
    started, asked = run(ToolTask("t", "Book.", tool=book, model="open"), ignores_a_forced_tool)
    assert (started.result(), len(asked)) == ("booked 2 for 3", 2)
    task = PromptTask("a", "Book.", model="open", tools=[book], output_schema=STAY)
    assert run(task, ignores_a_forced_tool)[0].result() == {"nights": 3}


def test_a_model_that_turns_out_to_have_no_tools_gets_them_through_a_schema(run):
    def ollama(request):
        refused = Raw(400, {"error": {"message": "library/no-tools:latest does not support tools"}})
        return refused if offered(request) else ignores_a_forced_tool(request)

    _, asked = run(PromptTask("a", "Book.", model="plain", tools=[book]), ollama)
    assert "booked 2 for 3" in asked[-1].prompt


def test_an_aliass_strategy_applies_beside_tools_too(run):
    task = PromptTask("a", "Book.", model="ruled", tools=[book], output_schema=STAY)
    _, (asked,) = run(task, lambda request: '{"nights": 3}')
    assert (offered(asked), "JSON that fits" in asked.system) == (["book"], True)


def test_the_debug_log_has_each_request_and_reply_but_no_key_and_nothing_private(run, cluster):
    run(PromptTask("p", f"an open question, {KEY}", model="open"), lambda request: "an open answer")
    run(PromptTask("p", "a hidden question", model="open", private=True), lambda request: "a hidden answer")
    with pytest.raises(RunFailed):
        refused = Raw(400, {"error": {"message": "a hidden fault"}})
        run(PromptTask("p", "a hidden question", model="open", private=True), lambda request: refused)
    log = cluster.logs()
    lines = [json.loads(line) for line in log.splitlines() if "an open " in line]
    assert [line["event"] for line in lines] == ["model request", "model reply"]
    assert lines[1]["reply"]["text"] == "an open answer"
    assert "a hidden" not in log
    assert KEY not in log


def test_doctor_calls_each_alias_and_says_what_works_and_what_to_set(cluster, provider):
    def helpful(request):
        if "look_up_shelf" in offered(request):
            return Reply(tool_calls=[("look_up_shelf", {"number": 7})])
        return '{"number": 7}' if wants_json(request) else "ready to go"

    models = {name: HOSTED_ALIASES[name] for name in ("default", "claude_next", "bedrock")}
    models |= {name: {"model": name, "base_url": provider.url} for name in ("chatty", "locked", "embedding")}
    for settings in models.values():
        provider.on(settings["model"], helpful)
    provider.on("chatty", lambda request: "I would rather chat.")
    provider.on("embedding", lambda request: None)
    provider.on("locked", lambda request: Raw(401, {"error": {"message": f"{KEY} is wrong"}}))
    done = subprocess.run(
        [sys.executable, "-m", "stretto", "doctor", "--call", "--json"],
        env=os.environ | cluster.environment(models=models),
        capture_output=True,
        text=True,
    )
    found = {
        each["check"].removeprefix("model "): (each["level"], each["message"])
        for each in json.loads(done.stdout)
    }
    for alias in ("default", "claude_next", "bedrock"):
        assert [found[f"{alias} {check}"][0] for check in ("text", "stream", "tool", "schema")] == ["ok"] * 4
    assert 'options = {tool_choice = "refused"}' in found["claude_next settings"][1]
    assert (found["default price"][0], found["claude_next price"][0]) == ("ok", "warning")
    assert "native_tools = false" in found["chatty tool"][1]
    assert "structured_output_strategy" in found["chatty schema"][1]
    assert (found["locked text"][0], "locked stream" in found) == ("problem", False)
    assert found["embedding embedding"] == ("ok", "a vector of 256 numbers")
    assert (done.returncode, KEY in done.stdout + done.stderr) == (1, False)
