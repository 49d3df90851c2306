"""A person approves or rejects a tool call before it is made."""

import json
import sys
from pathlib import Path

import pytest

import stretto
from stretto import Agent, AnswerRefused, FunctionTool, RunFailed, StructureRunTool, ToolTask, Workflow
from stretto.tools import CalculatorTool, MCPTool
from tests.support.cluster import ROOT
from tests.support.people import question_of
from tests.support.provider import Reply
from tests.support.tool_use import in_turn, told

pytestmark = pytest.mark.slow

MCP_COMMAND = [sys.executable, str(ROOT / "tests/support/mcp_server.py")]
SETTINGS = {"allowed_commands": [MCP_COMMAND]}


@stretto.function
def refund(book: str, amount: float, notes: dict | None = None) -> str:
    with Path(book).open("a") as lines:
        print(json.dumps([amount, notes]), file=lines)
    return f"refunded {amount:g}"


@stretto.function
def is_large(amount: float) -> bool:
    return amount > 100


@stretto.function
def cannot_decide(arguments: dict, tool: str) -> bool:
    return arguments["missing"] if tool == "refund" else False


@pytest.fixture
def book(tmp_path):
    (tmp_path / "book").touch()
    return str(tmp_path / "book")


def refunds(book):
    return [json.loads(line) for line in Path(book).read_text().splitlines()]


def clerk(approve=True, **options):
    return Agent("clerk", "go", tools=[FunctionTool(refund, approve=approve, **options)])


def test_what_the_person_sees_is_what_runs_once(client, provider, book):
    arguments = {"book": book, "amount": 12.5, "notes": {"empty": {}, "none": None, "turned": "a\u202eb"}}
    provider.on("default", in_turn(("refund", arguments)))
    run = client.submit(clerk())
    question = question_of(run)
    assert (question.kind, question.tool, question.arguments) == ("approval", "refund", arguments)
    assert r"a\u202eb" in question.prompt
    assert (run.status(), refunds(book)) == ("waiting", [])
    provider.on("default", in_turn(("refund", arguments | {"amount": 999})))  # it would now say otherwise
    run.approve(question.id)
    run.approve(question.id)
    assert json.loads(run.result(60)) == ["refunded 12.5"]
    assert refunds(book) == [[12.5, arguments["notes"]]]
    with pytest.raises(AnswerRefused, match="that answer stands"):
        run.reject(question.id, "too late")


@pytest.mark.parametrize("reason", ["over the limit", "yes"])
def test_a_rejection_goes_to_the_model_with_its_reason(client, provider, book, reason):
    provider.on("default", in_turn(("refund", {"book": book, "amount": 1})))
    run = client.submit(clerk())
    run.reject(question_of(run).id, reason)
    [result] = json.loads(run.result(60))
    assert result == f'Error: a person rejected this call, so "refund" did not run. Their reason: {reason}'
    assert refunds(book) == []


@pytest.mark.parametrize(("answer", "runs"), [(" Yes ", True), ("yes, but only half", False), ("", False)])
def test_only_a_plain_yes_approves(client, provider, book, answer, runs):
    provider.on("default", in_turn(("refund", {"book": book, "amount": 1})))
    run = client.submit(clerk())
    run.answer(question_of(run).id, answer)
    run.result(60)
    assert bool(refunds(book)) == runs


def test_parallel_calls_are_asked_about_together_and_each_on_its_own(client, provider, book):
    calls = [("refund", {"book": book, "amount": amount}) for amount in (500, 5, 500, 700)]
    provider.on(
        "default", lambda request: json.dumps(told(request)) if told(request) else Reply(tool_calls=calls)
    )
    run = client.submit(clerk(is_large))
    question_of(run)
    first, second, third = run.questions()
    assert [each.arguments["amount"] for each in (first, second, third)] == [500, 500, 700]
    run.reject(second.id, "twice the same")
    run.approve(first.id)
    assert (run.questions(), refunds(book)) == ([third], [])
    run.approve(third.id)
    results = json.loads(run.result(60))
    assert ["twice the same" in result for result in results] == [False, False, True, False]
    assert sorted(amount for amount, _ in refunds(book)) == [5, 500, 700]


def test_a_rule_that_fails_leaves_it_to_a_person(client, provider, book):
    provider.on("default", in_turn(("refund", {"book": book, "amount": 1})))
    run = client.submit(clerk(cannot_decide))
    assert question_of(run).tool == "refund"
    run.cancel()


def test_a_sub_agent_and_its_tool_are_each_approved_and_each_start_once(client, provider, book):
    inner = in_turn(("refund", {"book": book, "amount": 3}))
    outer = in_turn(("billing", {"input": "refund 3"}))
    provider.on(
        "default",
        lambda request: (inner if "refund 3" in str(request.json["messages"][0]) else outer)(request),
    )
    billing = Agent("billing", tools=[FunctionTool(refund, approve=True, pool="prompt")])
    run = client.submit(
        Agent("desk", "go", tools=[StructureRunTool("billing", "Refunds.", billing, approve=True)])
    )
    asked = []
    for _ in range(2):
        asked.append(question_of(run))
        run.approve(asked[-1].id)
    assert [question.tool for question in asked] == ["billing", "refund"]
    assert "refunded 3" in run.result(60)
    assert len(refunds(book)) == 1
    events = [event for event in run.events() if event.type in ("tool_started", "tool_call")]
    assert [(event.type, event.data["tool"]) for event in events] == [
        ("tool_started", "billing"),
        ("tool_started", "refund"),
        ("tool_call", "refund"),
        ("tool_call", "billing"),
    ]
    ids = [event.data["id"] for event in events]
    assert ids[0] == ids[3] != ids[1] == ids[2]


def test_the_tools_of_an_mcp_server_are_approved(client, provider):
    provider.on("default", in_turn(("add", {"item": "tea"})))
    run = client.submit(Agent("adder", "go", tools=[MCPTool(command=MCP_COMMAND, approve=True)]))
    question = question_of(run)
    assert (question.tool, question.arguments) == ("add", {"item": "tea"})
    run.approve(question.id)
    assert "tea" in run.result(60)


def test_with_no_model_to_tell_a_rejection_fails_the_step_and_a_resume_asks_again(client, provider, book):
    provider.on("default", in_turn(("refund", {"book": book, "amount": 1})))
    run = client.submit(Workflow("once", [ToolTask("pay", "go", FunctionTool(refund, approve=True))]))
    run.reject(question_of(run).id, "not today")
    with pytest.raises(RunFailed, match="not today") as failed:
        run.result(60)
    assert failed.value.kind == "Rejected"
    run.approve(question_of(run.resume()).id)
    assert run.result(60) == "refunded 1"


def test_a_question_is_not_an_approval(client):
    run = client.submit(Workflow("ask", [stretto.UserInputTask("name", "Who?")]))
    question = question_of(run)
    assert (question.kind, question.tool, question.arguments) == ("text", None, None)
    with pytest.raises(AnswerRefused, match="not the id of an approval"):
        run.approve(question.id)
    run.cancel()


def test_approve_survives_a_file_and_its_function_must_be_registered(client, tmp_path):
    agent = Agent("a", "go", tools=[CalculatorTool(approve=True), FunctionTool(refund, approve=is_large)])
    stretto.dump(agent, tmp_path / "agent.yaml")
    assert stretto.load(tmp_path / "agent.yaml") == agent
    with pytest.raises(stretto.DefinitionError, match=r'no function "shop\.missing"'):
        client.submit(clerk("shop.missing"))
