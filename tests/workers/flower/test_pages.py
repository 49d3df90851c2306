"""The run pages, in headless Chromium."""

import re
import threading

import pytest
from playwright.sync_api import expect

import stretto
from stretto import (
    BranchTask,
    Budget,
    ChatbotTask,
    CodeExecutionTask,
    Flow,
    MapTask,
    PasswordInputTask,
    PromptImageGenerationTask,
    PromptTask,
    TextToSpeechTask,
    UserInputTask,
    Workflow,
)
from tests.support.cluster import until
from tests.support.flower import Flower
from tests.support.provider import Raw, Reply

pytestmark = [pytest.mark.browser, pytest.mark.long]

ALIASES = ["held", "flaky", "priced"]
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><b>bold</b>'


@stretto.function
def echo(value):
    return value


@stretto.function
def password():
    return "zzzzzzzz"


def node(page, task_id):
    return page.locator(f'#graph [data-step="{task_id}"]')


def part(page, name):
    return page.locator(f'#step [data-part="{name}"]')


def expect_status(page, status):
    expect(page.locator("#title .state")).to_have_text(status)


def test_a_run_is_watched_as_it_waits_is_answered_in_the_chat_and_succeeds(page, client, provider):
    released = threading.Event()
    provider.on("held", lambda request: released.wait(120) and MARKUP)
    tasks = [
        PromptTask("draft", "Write a draft", model="held"),
        UserInputTask("approve", "Send this? {{ draft }}"),
        PromptTask("send", "Sent with: {{ approve }}"),
    ]
    run = client.submit(Workflow("letter", tasks))

    page.goto("/")
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="letter").click()
    expect_status(page, "running")
    expect(node(page, "draft")).to_contain_class("running")
    expect(node(page, "send")).to_contain_class("pending")

    released.set()
    expect_status(page, "waiting")
    expect(node(page, "approve")).to_contain_class("waiting")
    expect(page.locator("#questions .bubble")).to_contain_text(f"Send this? {MARKUP}")
    page.get_by_label("Answer for approve").fill("<i>yes</i> & café")
    page.keyboard.press("Enter")

    expect_status(page, "succeeded")
    assert run.result(60) == "Sent with: <i>yes</i> & café"
    page.reload()
    expect(page.locator("#questions .answer")).to_have_text("<i>yes</i> & café")
    expect(part(page, "output").locator("pre")).to_have_text("Sent with: <i>yes</i> & café")
    expect(page.locator("#timeline .who strong")).to_have_text(["prompt", "person"])

    node(page, "draft").click()
    expect(part(page, "output").locator("pre")).to_have_text(MARKUP)
    expect(part(page, "input").locator("pre")).to_have_text("Write a draft")
    assert page.locator("#page :is(img, script, b)").count() == 0
    assert page.evaluate("window.ran") is None

    page.locator('#step a[href^="/task/"]').click()
    expect(page.locator("main")).to_contain_text("letter.draft")


def test_a_structures_name_and_a_tasks_id_stay_text(page, client):
    name = "<img src=x onerror=window.ran=1> & #?%"
    run = client.submit(Workflow(name, [PromptTask(name, "hello")]))
    run.result(60)
    page.goto("/runs")
    page.get_by_role("link", name=name).click()
    page.locator("#steps").get_by_role("button", name=name).click()
    expect(part(page, "head").locator("h2")).to_have_text(name)
    expect(part(page, "output").locator("pre")).to_have_text("hello")
    page.goto("/tasks")
    expect(page.locator("#tasks-table")).to_contain_text(f"{name}.{name}")
    assert page.evaluate("window.ran") is None


def test_an_image_is_shown_and_audio_plays(page, client):
    tasks = [
        PromptImageGenerationTask("poster", "A tram", pool="prompt"),
        TextToSpeechTask("voice", "Hello", pool="prompt"),
    ]
    run = client.submit(Workflow("media", tasks))
    run.result(60)
    page.goto(f"/runs/{run.id}")
    expect(part(page, "output").locator("img")).to_have_js_property("naturalWidth", 64)
    page.locator("#title").click()  # a browser plays nothing before someone has touched the page
    audio = part(page, "output").locator("audio")
    audio.evaluate("audio => audio.play()")
    expect(audio).to_have_js_property("ended", True)
    assert audio.evaluate("audio => audio.duration") > 0


def test_a_run_is_cancelled_and_resumed_with_its_buttons(page, client):
    run = client.submit(Workflow("idle", [PromptTask("wait", "hello", pool="nobody")]))
    page.goto(f"/runs/{run.id}")
    expect(page.locator("#notices")).to_contain_text("stretto worker --pool nobody")
    page.get_by_role("button", name="Cancel", exact=True).click()
    expect_status(page, "cancelled")
    assert run.status() == "cancelled"
    page.get_by_role("button", name="Resume").click()
    expect_status(page, "running")
    assert run.status() == "running"


def test_a_run_past_its_budget_is_resumed_with_a_larger_one(page, client, provider):
    provider.on("priced", lambda request: Reply("done", usage=(120, 30)))
    workflow = Workflow("dear", [PromptTask("long", "word " * 100, model="priced")])
    run = client.submit(workflow, budget=Budget(tokens=5))
    page.goto(f"/runs/{run.id}")
    expect_status(page, "failed")
    page.get_by_label("Budget, tokens").fill("1000000")
    page.get_by_role("button", name="Resume").click()
    expect_status(page, "succeeded")
    expect(page.locator("#figures div", has_text="Tokens").locator("dd")).to_have_text("150")
    expect(part(page, "models").locator("td")).to_have_text(["priced", "1", "120", "30", re.compile(".")])


def test_a_failed_step_shows_its_attempts_and_its_error(page, client, provider):
    provider.on("flaky", lambda request: Raw(503, {"error": {"message": "<b>overloaded</b>"}}))
    run = client.submit(Workflow("unlucky", [PromptTask("ask", "hello", model="flaky", retries=1)]))
    page.goto(f"/runs/{run.id}")
    expect_status(page, "failed")
    page.locator("#notices").get_by_role("button", name="ask").click()
    expect(part(page, "head").locator(".notice")).to_contain_text("<b>overloaded</b>")
    expect(part(page, "events").locator("strong")).to_have_text(["started", "retrying", "started", "failed"])
    expect(page.locator("#timeline .bar.failed")).to_have_count(2)


def test_a_flow_shows_its_loop_and_each_visit(page, client):
    route = BranchTask(
        "route", choose="{{ 'STOP' if ask == 'bye' else 'ask' }}", options=["ask", "STOP"], pool="prompt"
    )
    run = client.submit(Flow("talk", [ChatbotTask("ask", "Well?", next="route"), route]))
    page.goto(f"/runs/{run.id}")
    for path, text in [("ask", "hello"), ("ask//2", "bye")]:
        page.get_by_label(f"Answer for {path}", exact=True).fill(text)
        page.get_by_role("button", name="Send").click()
    expect_status(page, "succeeded")
    expect(page.locator("#graph .loop")).to_have_count(1)
    node(page, "ask").click()
    expect(part(page, "head").locator("h2")).to_have_text("ask (visit 2)")
    expect(part(page, "output").locator("pre")).to_have_text("bye")
    page.get_by_role("button", name="visit 1").click()
    expect(part(page, "output").locator("pre")).to_have_text("hello")


def test_a_password_is_typed_unseen_and_never_comes_back(page, client, flower):
    run = client.submit(Workflow("door", [PasswordInputTask("check", password)]))
    page.goto(f"/runs/{run.id}")
    page.locator('#chat input[type="password"]').fill("zzz")
    page.keyboard.press("Enter")
    expect_status(page, "succeeded")
    expect(page.locator('#chat input[type="password"]')).to_have_value("")
    page.reload()
    expect(page.locator("#questions .answer")).to_have_text("A hidden answer.")
    assert "zzz" not in flower.get(f"/runs/{run.id}/state").text


def test_what_is_typed_survives_the_arrival_of_another_question(page, client):
    tasks = [UserInputTask("a", "A?"), UserInputTask("b", "B?"), UserInputTask("c", "After {{ b }}?")]
    run = client.submit(Workflow("both", tasks))
    page.goto(f"/runs/{run.id}")
    page.get_by_label("Answer for a").fill("half a thou")
    [question] = until(lambda: [question for question in run.questions() if question.task == "b"])
    run.answer(question.id, "that")
    expect(page.get_by_label("Answer for c")).to_be_visible()
    expect(page.get_by_label("Answer for a")).to_have_value("half a thou")
    expect(page.get_by_label("Answer for a")).to_be_focused()


def test_the_list_is_filtered_by_status_and_name(page, client):
    client.run(Workflow("sieve fine", [PromptTask("a", "hello")]))
    client.submit(Workflow("sieve stopped", [PromptTask("a", "hello", pool="nobody")])).cancel()
    page.goto("/runs")
    page.get_by_placeholder("Name, id or tag=value").fill("SIEVE")
    expect(page.locator("#list a")).to_have_text(["sieve stopped", "sieve fine"])
    page.get_by_role("button", name="cancelled").click()
    expect(page.locator("#list a")).to_have_text(["sieve stopped"])
    page.reload()
    expect(page.locator("#list a")).to_have_text(["sieve stopped"])


def test_any_of_a_thousand_steps_can_be_opened(page, client):
    tasks = [
        CodeExecutionTask(
            f"t{n}", echo, args={"value": n}, pool="prompt", after=[f"t{n - 1}"] if n % 50 else []
        )
        for n in range(1000)
    ]
    run = client.submit(Workflow("thousand", tasks))
    page.goto(f"/runs/{run.id}")
    expect(page.locator("#graph .node.succeeded")).to_have_count(1000)
    node(page, "t777").click()
    expect(part(page, "output").locator("pre")).to_have_text("777")


def test_one_item_is_found_among_ten_thousand_and_the_page_stays_small(page, client, flower):
    each = CodeExecutionTask("each", echo, args={"value": "{{ item }}"}, pool="nobody")
    workflow = Workflow("wide", [MapTask("all", over="{{ inputs.items }}", task=each, concurrency=10_000)])
    run = client.submit(workflow, {"items": range(10_000)})
    page.goto(f"/runs/{run.id}#step=all")
    expect(node(page, "all")).to_contain_text("0/10,000")
    part(page, "inner").get_by_role("button", name="Next").click()
    part(page, "inner").get_by_title("all/402/").click()
    expect(page.locator("#trail button")).to_have_text(["wide", "all/402"])
    page.get_by_placeholder("Find a step").fill("/9999/")
    expect(page.locator("#steps button")).to_have_text(["all/9999/each"])
    assert len(flower.get(f"/runs/{run.id}/state").body) < 50_000
    assert page.locator("#page *").count() < 1000


def test_the_pages_work_behind_a_login_and_under_a_prefix(browser, cluster):
    run = cluster.client.submit(Workflow("guarded", [UserInputTask("name", "Who is there?")]))
    with Flower(cluster, env={"FLOWER_BASIC_AUTH": "ada:sesame", "FLOWER_URL_PREFIX": "ops"}) as flower:
        page = browser.new_page(http_credentials={"username": "ada", "password": "sesame"})
        page.set_default_timeout(60_000)
        page.goto(f"{flower.url}/ops/runs")
        page.get_by_role("link", name="guarded").click()
        page.get_by_label("Answer for name").fill("Ada")
        page.keyboard.press("Enter")
        node(page, "name").click()
        expect(part(page, "output").locator("pre")).to_have_text("Ada")
        expect(page.locator('#step a[href^="/ops/task/"]')).to_have_count(1)
        page.close()
    assert run.result(60) == "Ada"


def test_an_unknown_run_says_so(page):
    page.goto("/runs/0123456789abcdef")
    expect(page.get_by_role("alert")).to_contain_text('there is no run "0123456789abcdef"')
