"""The chat page in Chromium, on a server for which no key has been made, until the last test."""

import json
import threading

import pytest
from playwright.sync_api import expect

from tests.support.browser import watched_page
from tests.support.cluster import until
from tests.support.provider import Reply
from tests.support.served import Server

pytestmark = [pytest.mark.slow, pytest.mark.browser]

ALIASES = ["support"]
POOLS = ["prompt", "code"]
MARKUP = '<img src=x onerror="document.title=1"> ' + "long" * 60


@pytest.fixture(scope="module")
def server(cluster):
    with Server(cluster) as running:
        yield running


@pytest.fixture
def page(browser):
    with watched_page(browser, viewport={"width": 360, "height": 640}) as opened:
        yield opened


def say(page, text, reply):
    page.get_by_label("Your message").fill(text)
    page.get_by_role("button", name="Send").click(timeout=60_000)
    expect(page.locator(".theirs").last).to_contain_text(reply)


def test_with_no_key_only_this_machine_and_its_own_pages_are_answered(server, cluster):
    assert server.call(None, "GET", "/runs", headers={"Origin": server.url}).is_success
    for headers in (
        {"Host": "rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"X-Forwarded-For": "127.0.0.1"},
    ):
        assert server.call(None, "POST", "/runs", {"structure": "ask_name"}, headers).status_code == 403
    exposed = Server(cluster)
    exposed.launch("--address", "0.0.0.0")
    assert exposed.process.wait(120) == 1 and "create-key" in exposed.log.read_text()


def test_a_taxi_is_booked_across_a_restart_of_the_server(server, page, provider):
    turns = {
        "Nine of us, from the station to the zoo": {
            "pickup": "the station",
            "destination": "the zoo",
            "passengers": 9,
        },
        "Four, at half past two": {"passengers": 4, "time": "14:30"},
    }
    provider.on("default", lambda request: json.dumps(turns[request.prompt]))
    page.goto(f"{server.url}/chat/taxi")
    expect(page.locator(".theirs")).to_contain_text("Where can we take you?")
    say(page, "Nine of us, from the station to the zoo", "A taxi takes 1 to 6 passengers.")
    server.kill()
    expect(page.get_by_role("status")).to_contain_text("Reconnecting")
    server.start()
    say(page, "Four, at half past two", "A taxi for 4 from the station to the zoo at 14:30.")
    say(page, "Yes", "destinationthe zoo")
    expect(page.get_by_role("button", name="Start again")).to_be_visible()
    lines = page.locator("#log > div").all_text_contents()
    assert len(lines) == 7
    page.reload()
    expect(page.locator("#log > div")).to_have_text(lines)


def test_questions_that_are_open_together_are_put_one_at_a_time(server, page, client):
    page.goto(f"{server.url}/chat/form")
    [run] = until(lambda: client.runs(name="form"))
    until(lambda: len(run.questions()) == 2)
    for count in (1, 2):
        expect(page.locator(".theirs")).to_have_count(count)
        page.get_by_label("Your message").fill(f"For {page.locator('.theirs').last.inner_text()}")
        page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("button", name="Start again")).to_be_visible()
    assert run.outputs() == {"name": "For Name?", "town": "For Town?"}
    lines = page.locator("#log > div").all_text_contents()
    assert lines[1:4:2] == [f"For {lines[0]}", f"For {lines[2]}"]
    page.reload()
    expect(page.locator("#log > div")).to_have_text(lines)


def test_a_question_that_timed_out_does_not_take_the_next_ones_answer(server, page, client):
    page.goto(f"{server.url}/chat/hasty")
    [run] = until(lambda: client.runs(name="hasty"))
    until(lambda: run.tasks()["quick"].state == "failed")
    page.reload()
    expect(page.locator(".theirs").last).to_have_text("Slow?")
    page.get_by_label("Your message").fill("Yes.")
    page.get_by_role("button", name="Send").click()
    assert until(lambda: run.outputs().get("slow")) == "Yes."


def test_a_wait_shows_and_a_reply_does_not_scroll_someone_who_reads(server, page, provider):
    released = threading.Event()
    provider.on(
        "support",
        lambda request: "Line\n" * 99 if "Long" in request.prompt else released.wait(60) and "Late.",
    )
    page.goto(f"{server.url}/chat/support")
    say(page, "Long, please.", "Line")
    page.get_by_label("Your message").fill("And?")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#log.busy .mine").last).to_have_text("And?")
    expect(page.locator(".mine").last).to_be_in_viewport()
    page.evaluate("new Promise((done) => (log.scrollTop = 0, log.addEventListener('scroll', done)))")
    released.set()
    expect(page.locator("#log:not(.busy) .theirs").last).to_have_text("Late.")
    assert page.evaluate("log.scrollTop") == 0


def test_a_visitor_chats_with_an_agent_that_remembers_and_asks_for_approval(server, page, provider, client):
    def support(request):
        if request.json["messages"][-1]["role"] == "tool":
            return "You have your money back."
        return Reply(tool_calls=[("refund", {"amount": 5})]) if "Refund" in request.prompt else MARKUP

    provider.on("support", support)
    key = client.tenants.create_key("acme")
    page.goto(f"{server.url}/chat/support")
    expect(page.get_by_role("status")).to_contain_text("Ask for a new one")
    page.goto("about:blank")
    page.goto(server.call(key, "POST", "/chat/support/links", {"may_approve": True}).json()["url"])
    say(page, "I am Ada.", MARKUP)
    say(page, "Refund me.", "refund")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".theirs").last).to_have_text("You have your money back.")
    assert "I am Ada." in json.dumps(provider.to("support")[-1].json)
    page.reload()
    expect(page.locator(".mine")).to_have_text(["I am Ada.", "Refund me."])
    expect(page.locator(".choices")).to_have_text("Approved")
    assert page.locator("#log img, .choices button").count() == 0 and page.title() == "support"
    assert page.evaluate("[document.documentElement, log].every((box) => box.scrollWidth <= box.clientWidth)")
