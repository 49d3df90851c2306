"""Sleeping, signals, several questions at once and conversations' turns, called directly."""

import pytest

from stretto import limits
from stretto.graph.compile import graph_of
from stretto.ledger.catalog.listing import RunFilter
from stretto.ledger.schema import fields, keys
from stretto.ledger.schema.rows import QuestionRow, WaitRow
from tests.support.moves import workflow

ONE, PAIR = workflow("a"), workflow("a", "b")


def listen(run, path, name="paid", seconds=None):
    wait = WaitRow(name, fields.journal(path, "signal"))
    return run.ledger.waits.wait(run.claim(path), wait, seconds and run.ledger.now() + round(seconds * 1000))


def received(run, path):
    return run.ledger.runs.data(run.id, [fields.journal(path, "signal")])[0]


def test_a_run_sleeps_only_when_no_step_of_it_works(start, ledger):
    run = start(PAIR)
    ledger.waits.wait(run.claim("a"), WaitRow(), ledger.now() + 90 * 86_400_000)
    assert run.status() == "running"
    run.finish("b")
    assert run.status() == "sleeping"
    assert run.tick().ready == []
    listed = {
        status: len(list(ledger.runs.summaries(RunFilter(status=status))))
        for status in ("running", "sleeping")
    }
    assert listed == {"running": 0, "sleeping": 1}


def test_a_sleep_inside_a_map_counts_and_a_cancelled_one_is_resumed(start, ledger):
    run = start(ONE)
    run.map(run.claim("a"), ONE, 2, 2)
    for path in ("a/0/a", "a/1/a"):
        ledger.waits.wait(run.claim(path), WaitRow(), ledger.now() + 3_600_000)
    assert run.status() == "sleeping"
    run.moves.cancel(run.id)
    assert len(run.moves.resume(run.id, {})) == 2
    assert run.status() == "running"


def test_a_wait_ends_when_it_was_meant_to_however_late_it_is_recorded(start, ledger):
    run, now = start(workflow("a", "b", "c")), ledger.now()
    ledger.waits.wait(run.claim("a"), WaitRow(), now + 60_000)
    ledger.waits.wait(run.claim("b"), WaitRow(), now - 5000)
    run.moves.ask(run.claim("c"), QuestionRow("q", "c", "Well?"), None, ends=now - 5000)
    assert ledger.runs.steps(run.id)["a"].wait.ends == now + 60_000
    assert sorted(step.path for step in run.tick().ready) == ["b", "c"]


def test_signals_go_to_listeners_in_the_order_in_which_they_listened(start, ledger):
    run = start(workflow("a", "b", "c"))
    listen(run, "b")
    run.tick()
    listen(run, "a")
    listen(run, "c", "paid twice")
    assert run.status() == "waiting"
    woken = [ledger.waits.signal(run.id, "paid", key, key.encode()).ready for key in ("1", "1", "2", "3")]
    assert [[step.path for step in each] for each in woken] == [["b"], [], ["a"], []]
    assert [received(run, path) for path in "abc"] == [b"2", b"1", None]


def test_an_early_signal_is_taken_once_and_never_by_a_stale_attempt(start, ledger):
    run = start(ONE)
    for key in "12":
        ledger.waits.signal(run.id, "paid", key, key.encode())
    attempt = run.claim("a")
    assert ledger.waits.take_signal(attempt._replace(fence=0), "paid", "journal:a:x").outcome == "stale"
    taken = [ledger.waits.take_signal(attempt, "paid", f"journal:a:{key}").values for key in "xxyz"]
    assert taken == [[b"1"], [b"1"], [b"2"], [None]]


def test_a_signal_that_comes_while_the_step_lets_go_is_not_missed(start, ledger):
    run = start(ONE)
    ledger.waits.signal(run.id, "paid", "1", b"now")
    assert [step.path for step in listen(run, "a").ready] == ["a"]
    assert received(run, "a") == b"now"


def test_a_full_inbox_refuses_only_what_nobody_listens_for(start, ledger, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNREAD_SIGNALS", 2)
    run = start(ONE)
    listen(run, "a")
    assert [ledger.waits.signal(run.id, "other", key, b"").outcome for key in "1231"] == [
        "ok",
        "ok",
        "full",
        "ok",
    ]
    assert ledger.waits.signal(run.id, "paid", "1", b"").outcome == "ok"


def test_a_timer_wakes_a_listener_and_a_question_that_has_a_timeout_of_its_own(start, ledger):
    run = start(PAIR)
    listen(run, "a", seconds=0.001)
    run.moves.ask(run.claim("b"), QuestionRow("q", "b", "Well?"), 3600, ends=ledger.now())
    assert sorted(step.path for step in run.tick().ready) == ["a", "b"]
    assert run.moves.answer(run.id, "q", "late").outcome == "unknown"


@pytest.mark.parametrize("order", ["xyz", "zyx", "yxz"])
def test_a_step_goes_on_when_its_last_question_is_answered(start, order):
    run = start(ONE)
    first, *others = [QuestionRow(name, "a", "Well?") for name in "xyz"]
    run.moves.ask(run.claim("a"), first, None, others)
    assert [len(run.moves.answer(run.id, name, "yes").ready) for name in order] == [0, 0, 1]


class Speaker:
    """A run that has booked a turn for its step "a"."""

    def __init__(self, start, ledger, name, structure=ONE):
        self.ledger, self.run = ledger, start(structure)
        ledger.moves.cancel(self.run.id)
        graph = graph_of(structure)
        self.run.id, _ = ledger.moves.start(name, graph, {}, {}, None, name, booked=[("chat", "a")])

    def ask(self, path="a", conversation="chat"):
        self.attempt = self.run.claim(path)
        outcome = self.ledger.speakers.take_turn(self.attempt, conversation).outcome
        if outcome != "go":
            self.ledger.waits.wait(self.attempt, WaitRow(turn=True), None)
        return outcome


def test_turns_go_by_submission_whichever_step_starts_first(start, ledger, bare):
    first, second, third = (Speaker(start, ledger, name) for name in ("z", "y", "x"))
    assert [third.ask(), second.ask(), first.ask()] == ["look", "look", "go"]
    assert third.run.status() == "queued"
    assert [step.run for step in first.run.commit(first.attempt).ready] == ["y"]
    assert second.ask() == "go"
    assert [step.run for step in second.run.fail(second.attempt).ready] == ["x"]
    assert third.ask() == "go"
    third.run.commit(third.attempt)
    assert not bare.redis.exists(keys.SPEAKERS + "chat")


def test_a_booking_holds_nobody_up_while_its_run_sleeps_or_once_it_has_ended(start, ledger, bare):
    later = workflow("before", "a before")
    asleep, failed, last = (
        Speaker(start, ledger, "1", later),
        Speaker(start, ledger, "2", later),
        Speaker(start, ledger, "3"),
    )
    ledger.waits.wait(asleep.run.claim("before"), WaitRow(), ledger.now() + 3_600_000)
    assert last.ask() == "look"
    assert [step.run for step in failed.run.fail(failed.run.claim("before")).ready] == ["3"]
    assert last.ask() == "go"


def test_sub_agents_that_need_each_others_conversations_do_not_deadlock(start, ledger):
    speakers = {name: Speaker(start, ledger, name) for name in ("chat", "notes")}
    for name, speaker in speakers.items():
        assert speaker.ask(conversation=name) == "go"
        speaker.run.map(speaker.attempt, ONE, 1, 1)
    assert [speakers["chat"].ask("a/0/a", "notes"), speakers["notes"].ask("a/0/a", "chat")] == ["go", "go"]
