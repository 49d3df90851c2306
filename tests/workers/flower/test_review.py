"""The pages as an operator and a reviewer use them, in headless Chromium."""

import base64
import json
import re
import threading
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

import stretto
from stretto import (
    CodeExecutionTask,
    FunctionTool,
    MapTask,
    PromptTask,
    SignalTask,
    StrettoError,
    UserInputTask,
    Workflow,
)
from tests.support.cluster import Cluster, aliases, until
from tests.support.flower import Flower
from tests.support.provider import Raw, Reply

pytestmark = [pytest.mark.browser, pytest.mark.long]

DRAFT = "\n\n".join(["word " * 100] * 10)
LONG_ID = "WWW_summarise_the_quarterly_report_for_the_board_and_all_its_committees"


@stretto.function
def stock(item: str) -> int:
    """How many are in stock."""
    if item == "unicorn":
        raise LookupError("no such thing")
    return 12


@stretto.function
def send(to: str, body: str) -> str:
    """Send a letter."""
    return f"sent to {to}"


@stretto.function
def echo(value):
    return value


@stretto.function
def linger(value):
    time.sleep(600)


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider, "agent", "held", "closed", input_price=100, output_price=100)
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        yield running.pools("prompt")


def part(page, name):
    return page.locator(f'#step [data-part="{name}"]')


def card(page, text):
    return page.locator("#questions article", has_text=text)


def code(name, function, value, **options):
    return CodeExecutionTask(name, function, {"value": value}, **{"pool": "prompt"} | options)


def script(provider, *answers):
    left = list(answers)
    provider.on("agent", lambda request: left.pop(0))


def asking(client, count, name="asking", **options):
    tasks = [UserInputTask(f"q{n}", f"Question {n}?") for n in range(count)]
    run = client.submit(Workflow(name, tasks), **options)
    until(lambda: len(run.questions()) == count)
    return run


def ended(run):
    until(lambda: run.status() in ("succeeded", "failed"))
    return run


def downloaded(page, link):
    with page.expect_download() as caught:
        link.click()
    return caught.value.suggested_filename, Path(caught.value.path()).read_text()


def test_an_agents_whole_exchange_is_readable(page, client, provider):
    calls = [("stock", {"item": "bolt"}), ("stock", {"item": "unicorn"}), ("stock", {"size": 3})]
    script(provider, Reply(tool_calls=calls, usage=(30, 5)), "<b>Twelve.</b>")
    tools = [FunctionTool(stock, pool="prompt")]
    task = PromptTask("clerk", "Any bolts?", role="a clerk", tools=tools, model="agent")
    run = ended(client.submit(Workflow("shop", [task])))
    page.goto(f"/runs/{run.id}#step=clerk")
    shown = part(page, "transcript")
    expect(shown.locator(".call")).to_have_count(5)
    for text in ("a clerk", "Any bolts?", "30 tokens in, 5 out", "$0.0035"):
        expect(shown.locator(".call").first).to_contain_text(text)
    expect(shown.locator(".tool_call pre")).to_have_text(['{ "item": "bolt" }', "12"])
    expect(shown.locator(".failed", has_text="no such thing")).to_contain_text("unicorn")
    expect(shown.locator(".failed", has_text="did not run")).to_contain_text("size")
    expect(shown.locator(".call").last).to_contain_text("<b>Twelve.</b>")
    expect(part(page, "inner").locator("button")).to_have_text([re.compile(r"^stock \(call")] * 2)
    name, text = downloaded(page, shown.get_by_role("link", name="Download"))
    assert name == "clerk-transcript.txt" and "Any bolts?" in text


def test_answering_moves_neither_the_cursor_nor_the_view(page, client):
    run = asking(client, 30)
    page.goto(f"/runs/{run.id}")
    cards = page.locator("#questions article")
    expect(cards).to_have_count(30)
    field, before = cards.first.locator("textarea"), cards.nth(1).bounding_box()
    field.fill("first")
    page.keyboard.press("Enter")
    expect(cards.first.get_by_role("status")).to_have_text("Sent.")
    expect(page.locator("#states")).to_contain_text("succeeded 1")
    page.keyboard.type("and so on")
    page.keyboard.press("Enter")
    expect(field).to_be_focused()
    expect(field).to_have_value("first")
    assert cards.nth(1).bounding_box() == before
    assert (len(run.questions()), list(run.outputs().values())) == (29, ["first"])


@pytest.mark.parametrize("where", ["run", "inbox"])
def test_what_is_typed_outlasts_a_reload_and_someone_elses_answer(page, client, where):
    run = asking(client, 1, f"typed-in-{where}")
    page.goto(f"/runs/{run.id if where == 'run' else where}")
    mine = card(page, "Question 0?" if where == "run" else run.name)
    mine.locator("textarea").fill("half a thought")
    page.reload()
    expect(mine.locator("textarea")).to_have_value("half a thought")
    [question] = run.questions()
    run.answer(question.id, "theirs")
    for _ in range(2):
        expect(mine.get_by_role("status")).to_contain_text("Your text was not sent. Someone else")
        expect(mine.locator("textarea")).to_have_value("half a thought")
        assert question.id not in mine.inner_text()
        page.reload()


def test_each_answer_stands_under_its_own_question(page, client):
    run = asking(client, 3)
    questions = run.questions()
    for question in reversed(questions):
        run.answer(question.id, f"For {question.task}")
    asked = [event.task for event in run.events() if event.type == "question"]
    page.goto(f"/runs/{run.id}")
    pairs = [text for task in asked for text in (f"Question {task[1:]}?", f"For {task}")]
    expect(page.locator("#questions .bubble")).to_have_text(pairs)


def test_enter_sends_no_empty_answer(page, client):
    run = asking(client, 1)
    page.goto(f"/runs/{run.id}")
    expect(page.get_by_label("Answer for q0")).not_to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_label("Answer for q0").press("Enter")
    expect(card(page, "Question 0?").get_by_role("status")).to_have_text("Type an answer first.")
    assert len(run.questions()) == 1


def test_the_inbox_has_room_to_read_and_approves_and_rejects(page, client, provider):
    letters = [("send", {"to": "ada", "body": DRAFT}), ("send", {"to": "bob\u202e", "body": "Hi"})]
    script(provider, Reply(tool_calls=letters), "Done.")
    task = PromptTask("mail", "Write", tools=[FunctionTool(send, approve=True)], model="agent")
    run = client.submit(Workflow("letters", [task]), tenant="post", tags={"user": "u7"})
    asking(client, 1, "another", tenant="post")
    page.goto("/runs/inbox#tenant=post")
    expect(page.locator("#count")).to_have_text("3 open questions")
    draft = card(page, "word word").locator(".bubble")
    assert draft.bounding_box()["width"] > 700
    assert draft.evaluate("box => box.scrollHeight <= box.clientHeight")
    other = card(page, "bob\\u202e")
    expect(other.locator(".label")).to_have_text(["post", "user=u7"])
    page.set_viewport_size({"width": 390, "height": 800})
    assert len({each.bounding_box()["y"] for each in other.get_by_role("button").all()}) == 1
    other.locator("textarea").fill("not Bob")
    other.get_by_role("button", name="Approve").click()
    expect(other.get_by_role("status")).to_contain_text("takes no reason")
    other.get_by_role("button", name="Reject").click()
    card(page, "word word").get_by_role("button", name="Approve").click()
    assert run.result(60) == "Done."
    calls = {call.arguments["body"]: call for call in run.transcript("mail") if call.type == "tool_call"}
    assert calls[DRAFT].result == "sent to ada" and "not Bob" in calls["Hi"].error
    expect(page.locator("#count")).to_have_text("1 open question")


def test_what_could_not_be_sent_says_so_and_the_banner_goes(page, client):
    run = asking(client, 1)
    page.goto(f"/runs/{run.id}")
    page.get_by_label("Answer for q0").fill("yes")
    page.context.set_offline(True)
    page.keyboard.press("Enter")
    expect(card(page, "Question 0?").get_by_role("status")).to_contain_text("Not sent")
    expect(page.locator("#trouble")).to_be_visible()
    page.get_by_role("button", name="Cancel", exact=True).click()
    expect(page.locator("#refusal")).to_have_text("Not sent: cancel. Flower does not answer.")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("button", name="Send").click()
    assert run.result(60) == "yes"


def test_a_dead_workers_step_shows_as_lapsed(page, new_cluster):
    cluster = new_cluster(lease=2)
    with Flower(cluster) as flower:
        doomed = cluster.worker("prompt")
        run = cluster.client.submit(Workflow("slow", [code("stay", linger, "my input")]))
        page.goto(f"{flower.url}/runs/{run.id}#step=stay")
        expect(part(page, "input")).to_contain_text("my input")

        def active():
            return sum(each.get("active") or 0 for each in flower.get("/workers", json=1).json["data"])

        until(active, pause=0.2)
        cluster.kill(doomed)
        expect(part(page, "head").locator(".state")).to_have_text("lapsed")
        expect(page.locator("#notices")).to_contain_text("a worker died or froze")
        assert 'stretto_lapsed_leases{pool="prompt"} 1.0' in flower.get("/metrics").text
        cluster.worker("other")
        expect(part(page, "events")).to_contain_text("its worker died or froze")
        assert 'stretto_lapsed_leases{pool="prompt"} 0.0' in flower.get("/metrics").text
        until(lambda: not active(), pause=0.2)


def test_an_item_that_failed_in_its_template_is_shown_and_a_cut_is_marked(page, client):
    tasks = [
        MapTask("all", [{"town": "Graz"}], PromptTask("ask", "{{ item.city }}")),
        code("text", echo, "{{ inputs.text }}"),
        PromptTask("long", "{{ text }}"),
    ]
    run = ended(client.submit(Workflow("cut", tasks, fail_fast=False), {"text": "x" * 30_000}))
    page.goto(f"/runs/{run.id}#scope=all/0/&step=all/0/ask")
    expect(part(page, "item")).to_contain_text('"town": "Graz"')
    page.goto(f"/runs/{run.id}#step=long")
    expect(part(page, "input")).to_contain_text("Cut here, with 28,000 more characters")
    part(page, "input").get_by_role("button", name="text").click()
    expect(part(page, "head").locator("h2")).to_have_text("text")
    whole = part(page, "output").get_by_role("link", name="Download the whole")
    assert downloaded(page, whole) == ("text-output.txt", "x" * 30_000)


def test_a_run_that_timed_out_is_resumed_with_a_longer_timeout(page, client, provider):
    called, released = threading.Event(), threading.Event()
    provider.on("held", lambda request: called.set() or (released.wait(120) and "late"))
    tasks = [PromptTask("slow", "hello", model="held"), PromptTask("next", "{{ slow }}")]
    run = ended(client.submit(Workflow("late", tasks, timeout=0.5)))
    while not (called.is_set() and run.tasks()["slow"].started):  # a busy machine had not started it by then
        ended(run.resume(timeout=3))
    page.goto(f"/runs/{run.id}#step=slow")
    expect(part(page, "head").locator(".notice")).to_have_text("stopped, because the run timed out")
    assert run.tasks()["next"].error == "not run, because the run timed out"
    with pytest.raises(StrettoError, match="above 0"):
        run.resume(timeout=0)
    page.get_by_label("Timeout, seconds").fill("600")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#title .state")).to_have_text("running")
    time.sleep(3)  # past the timeout that it had
    released.set()
    assert run.result(60) == "late"


def test_the_first_page_counts_failed_runs_and_a_task_links_to_its_run(page, client, flower):
    page.goto("/")
    run = ended(
        client.submit(Workflow("broken", [CodeExecutionTask("a", stock, {"item": "unicorn"}, pool="prompt")]))
    )
    failed = len(client.runs(status="failed"))
    expect(page.locator("#totals .failed dd")).to_have_text(str(failed))
    message = flower.get(f"/runs/{run.id}/step", path="a").json["message"]
    until(lambda: "Open its run" in flower.get(f"/task/{message}").text)
    page.goto(f"/task/{message}")
    page.get_by_role("link", name="Open its run").click()
    page.locator("#causes").get_by_role("button", name="a").click()
    expect(page.locator(".traceback")).to_contain_text("in stock")


def test_the_filter_and_the_place_are_kept(page, client):
    idle = [PromptTask("wait", "hello", pool="nobody")]
    for name in ["many"] * 60 + ["many more"]:
        client.submit(Workflow(name, idle), tags={"kind": name}).cancel()
    page.goto("/runs")
    page.get_by_label("Exact name").fill("many")
    expect(page.locator("#pager span")).to_have_text("60 runs")
    rows = page.locator("#list tr")
    page.get_by_role("button", name="Older").click()
    expect(rows).to_have_count(10)
    page.reload()
    page.get_by_role("button", name="Newer").click()
    expect(rows).to_have_count(50)
    page.evaluate("scrollTo({top: 900, behavior: 'instant'})")
    page.reload()
    until(lambda: page.evaluate("scrollY") == 900)
    rows.nth(22).get_by_role("link").first.dispatch_event("click")
    expect(page.locator("#title")).to_contain_text("many")
    page.go_back()
    expect(page.get_by_label("Exact name")).to_have_value("many")
    until(lambda: page.evaluate("scrollY") == 900)
    page.goto("/runs#search=kind%3Dmany+more")
    expect(page.locator("#pager span")).to_have_text("1 run")
    expect(page.get_by_label("Exact name")).to_have_value("")


def test_a_map_has_sums_true_counts_and_grouped_failures(page, client, provider):
    provider.on("agent", lambda request: Reply("fine", usage=(60, 40)))
    each = PromptTask("ask", "{{ 1 / (item % 4) }}", model="agent")
    run = ended(client.submit(Workflow("wide", [MapTask("all", list(range(12)), each)], fail_fast=False)))
    page.goto(f"/runs/{run.id}")
    expect(page.locator("#states .failed")).to_have_text("failed 3")
    expect(page.locator("#steps tr").first.locator("td").last).to_have_text("$0.0900")
    expect(page.locator("#maps")).to_contain_text("12 of 12 items done, 3 failed, $0.0900")
    expect(page.locator("#causes tr")).to_have_text([re.compile(r"^3 .all/0/ask .*division by zero")])

    stuck = MapTask("all", list(range(500)), PromptTask("ask", "hello", pool="nobody"), concurrency=5)
    page.goto(f"/runs/{client.submit(Workflow('windowed', [stuck])).id}")
    expect(page.locator("#progress")).to_have_text("0 of 500 steps done")


def test_a_download_has_a_name_and_an_ending(page, client):
    tasks = [code("kept", echo, "some text", off_prompt=True), code("list", echo, ["item"] * 3000)]
    run = ended(client.submit(Workflow("files", tasks)))
    page.goto(f"/runs/{run.id}#step=kept")
    name, text = downloaded(page, part(page, "output").locator("figcaption a"))
    assert name.endswith(".txt") and text == "some text"
    page.goto(f"/runs/{run.id}#step=list")
    name, text = downloaded(page, part(page, "output").get_by_role("link", name="Download the whole"))
    assert (name, json.loads(text)) == ("list-output.json", ["item"] * 3000)


def test_an_address_with_no_password_is_shown_whole(page, client):
    address = "http://example.test:8080/a?mail=bob@example.test"
    run = ended(client.submit(Workflow("link", [code("say", echo, address)])))
    page.goto(f"/runs/{run.id}")
    expect(part(page, "output").locator("pre")).to_have_text(address)


def test_any_password_a_prefix_and_read_only_mode(browser, cluster):
    run = asking(cluster.client, 1)
    settings = {"FLOWER_BASIC_AUTH": "ada:bär", "FLOWER_URL_PREFIX": "ops", "FLOWER_READ_ONLY": "true"}
    with Flower(cluster, env=settings) as flower:
        wrong = {"Authorization": "Basic " + base64.b64encode("ada:bör".encode()).decode()}
        assert flower.get("/ops/runs", wrong).status == flower.get("/ops/workers", wrong).status == 401
        page = browser.new_page(http_credentials={"username": "ada", "password": "bär"})
        page.goto(f"{flower.url}/runs")
        expect(page).to_have_url(f"{flower.url}/ops/runs")
        page.locator(f'a[href$="{run.id}"]').click()
        expect(card(page, "Question 0?")).to_be_visible()
        expect(page.locator("#page")).to_contain_text("This Flower is read-only")
        expect(page.locator("#questions textarea, #actions button")).to_have_count(0)
        page.close()


def test_on_a_phone_a_step_opens_in_view_and_long_names_fit(page, client):
    tasks = [code(f"{LONG_ID}{n}", echo, n) for n in range(20)]
    run = ended(client.submit(Workflow(LONG_ID, tasks)))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"/runs/{run.id}")
    page.locator("#steps button").last.click()
    expect(part(page, "head").locator("h2")).to_have_text(f"{LONG_ID}19")
    expect(part(page, "head").locator("h2")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    name, box = (page.locator(f"#graph .node {inner}").first.bounding_box() for inner in (".name", "rect"))
    assert name["x"] + name["width"] <= box["x"] + box["width"]


def test_a_run_says_what_it_waits_for_and_a_paused_alias_is_a_metric(page, client, provider, flower):
    provider.on("closed", lambda request: Raw(429, "tomorrow", {"Retry-After": "86400"}))
    run = client.submit(
        Workflow("held", [PromptTask("ask", "hello", model="closed"), SignalTask("paid", "payment")])
    )
    page.goto(f"/runs/{run.id}")
    expect(page.locator("#notices")).to_contain_text('The alias "closed" is paused')
    expect(page.locator("#notices")).to_contain_text('paid waits for the signal "payment"')
    page.goto("/runs")
    expect(page.locator("#notices")).to_contain_text('Model "closed" is paused')
    metrics = flower.get("/metrics").text
    assert 'stretto_model_paused{model="closed"} 1.0' in metrics
    assert 'stretto_model_paused{model="agent"} 0.0' in metrics
    run.cancel()


def test_spending_is_charted_by_tenant_model_and_day(page, client, provider):
    provider.on("agent", lambda request: Reply("fine", usage=(600, 400)))
    for tenant in ("firm-a", "firm-a", "firm-b"):
        client.submit(Workflow("paid", [PromptTask("ask", "hello", model="agent")]), tenant=tenant).result(60)
    page.goto("/runs/spending#tenant=firm")
    expect(page.locator("#chart .keys span")).to_have_text(["agent $0.3000"])
    page.get_by_role("button", name="by tenant").click()
    expect(page.locator("#chart .keys span")).to_have_text(["firm-a $0.2000", "firm-b $0.1000"])
    expect(page.locator("#chart .days > div")).to_have_count(30)
    expect(page.locator("#list tr").first.locator("td")).to_have_text(
        ["firm-a", "agent", "2", "2,000", "$0.2000"]
    )
    page.goto("/runs#tenant=firm-b")
    expect(page.locator("#pager span")).to_have_text("1 run")
