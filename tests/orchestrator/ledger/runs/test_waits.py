"""The one wait, called directly: sleeps, signals and questions, and functions that wait in memory."""

import pytest

from stretto import StrettoError, limits
from stretto.client.events import decode_event
from stretto.ledger.catalog.listing import RunFilter
from stretto.ledger.schema import fields, keys
from stretto.ledger.schema.rows import Condition, Failure, Marked
from stretto_memory.values import Codec
from tests.support.moves import workflow
from tests.support.waits import HOUR, Function, question, signal, timer

ONE, PAIR = workflow("a"), workflow("a", "b")


def listen(run, path, name="paid", seconds=None):
    ends = seconds and run.ledger.now() + round(seconds * 1000)
    return run.wait(run.claim(path), signal(name, path, "signal", ends))


def received(run, path):
    return run.ledger.runs.data(run.id, [fields.journal(path, "signal")])[0]


def test_a_run_sleeps_only_when_no_step_of_it_works(start, ledger):
    run = start(PAIR)
    run.wait(run.claim("a"), timer(ledger.now() + 90 * 86_400_000))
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
        run.wait(run.claim(path), timer(ledger.now() + HOUR))
    assert run.status() == "sleeping"
    run.moves.cancel(run.id)
    assert len(run.moves.resume(run.id, {})) == 2
    assert run.status() == "running"


def test_a_wait_ends_when_it_was_meant_to_however_late_it_is_recorded(start, ledger):
    run, now = start(workflow("a", "b", "c")), ledger.now()
    assert run.wait(run.claim("a"), timer(now + 60_000)).ready == []
    assert run.step("a").alarm == now + 60_000
    assert run.wait(run.claim("b"), timer(now - 5000)).ready
    assert run.wait(run.claim("c"), question("q", "c", ends=now - 5000)).ready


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


def test_a_question_that_has_lapsed_takes_no_answer(start, ledger):
    run = start(ONE)
    run.wait(run.claim("a"), question("q", ends=ledger.now() + 50))
    while not run.tick().ready:
        pass
    assert run.moves.answer(run.id, "q", "late").outcome == "unknown"


def test_any_condition_wakes_the_step_and_the_others_stay_open(start, ledger):
    run = start(ONE)
    run.wait(run.claim("a"), question("x"), question("y"), signal("paid"), timer(ledger.now() + HOUR))
    assert run.moves.answer(run.id, "y", "yes").ready
    attempt = run.claim("a")
    assert [row.id for row in ledger.runs.questions(run.id)] == ["x"]
    ledger.waits.signal(run.id, "paid", "1", b"now")
    assert ledger.waits.leave(attempt, 1, [question("x")], 600).ready, "it has missed the signal"
    run.finish("a")
    assert ledger.runs.questions(run.id) == []
    assert run.events().count(("question", "a")) == 2


def test_a_signal_that_no_step_took_is_reported_and_its_retry_refused(start, ledger):
    run = start(ONE)
    attempt = run.claim("a")
    for key in "12":
        ledger.waits.signal(run.id, "paid", key, Marked([{"n": key, "none": None}]).dump(Codec(None), run.id))
    ledger.waits.take_signal(attempt, "paid", "journal:a:x")
    run.commit(attempt)
    unread, last = map(decode_event, list(ledger.runs.all_events(run.id))[-2:])
    assert (unread.type, last.type) == ("signal_unread", "run_succeeded")
    assert (unread.data["name"], unread.data["value"]) == ("paid", {"n": "2", "none": None})
    assert [ledger.waits.signal(run.id, "paid", key, b"").outcome for key in "12"] == ["ok", "ended"]


def test_a_function_in_memory_holds_no_lease_and_is_woken_on_its_worker(start, ledger, bare):
    function = Function(run := start(ONE), bare.redis)
    function.change(conditions=[signal("paid")])
    assert function.change("stay").idle
    assert (run.status(), bare.redis.zcard(keys.LEASES)) == ("waiting", 0)
    assert ledger.waits.signal(run.id, "paid", "1", b"now").ready == []
    assert ledger.waits.wakes("host", "0")[1] == [function.attempt]
    assert (run.status(), bare.redis.zcard(keys.LEASES)) == ("running", 1)
    assert run.commit(function.attempt).outcome == "ok"


@pytest.mark.parametrize("cap", ["max_runs", "max_slots"])
def test_a_function_in_memory_does_not_wake_past_its_tenants_cap(start, ledger, bare, cap):
    ledger.tenants.change("acme", {cap: "1"})
    function = Function(run := start(ONE, meta={"tenant": "acme"}), bare.redis)
    function.change("stay", conditions=[signal("paid")])
    start(ONE, meta={"tenant": "acme"}).claim("a")
    ledger.waits.signal(run.id, "paid", "1", b"now")
    assert run.states() == {"a": "ready"} and function.change().outcome == "stale"


def test_a_function_whose_worker_has_gone_is_woken_on_any(start, ledger, bare):
    function = Function(run := start(ONE), bare.redis)
    function.change("stay", conditions=[signal("paid")])
    bare.redis.delete(keys.WORKERS)
    assert ledger.waits.signal(run.id, "paid", "1", b"now").ready
    assert run.commit(function.attempt).outcome == "stale"
    assert (run.step("a").crashes, run.step("a").attempts) == (0, 1)


def test_arrivals_keep_their_order_while_the_function_is_out_and_the_reaper_is_late(start, ledger, bare):
    function = Function(run := start(ONE), bare.redis)
    ends = ledger.now() + 300
    function.change(conditions=[signal("paid"), timer(ends, "late"), question("q"), signal("cancelled")])
    function.call("child")
    function.change("leave")
    ledger.waits.signal(run.id, "cancelled", "1", b"")
    early = ledger.now() < ends
    while ledger.now() <= ends:
        pass
    run.finish("a/child/a")
    run.moves.answer(run.id, "q", "yes")
    ledger.waits.signal(run.id, "paid", "1", b"")
    order = Function(run, bare.redis).keys
    assert order[2:] == ["child", "q", "paid"] and (order[:2] == ["cancelled", "late"] or not early)


def test_kept_signals_arrive_as_they_were_sent_and_a_withdrawn_one_goes_back_to_the_head(start, ledger, bare):
    function = Function(run := start(ONE), bare.redis)
    for name, key in ("cancelled", "1"), ("paid", "2"), ("paid", "3"):
        ledger.waits.signal(run.id, name, key, key.encode())
    notices = function.change(conditions=[signal("paid"), signal("cancelled")]).notices
    assert function.keys == ["cancelled", "paid"]
    for _ in range(2):
        function.withdraw("paid", returned=notices[1:])
    function.change(conditions=[signal("paid", key=key) for key in "xyz"])
    assert ledger.runs.data(run.id, [fields.journal("a", key) for key in "xyz"]) == [b"2", b"3", None]


def test_a_functions_open_calls_end_with_it(start, bare):
    function = Function(run := start(ONE), bare.redis)
    for name in ("done", "dropped", "open", "failed"):
        function.call(name)
    run.finish("a/done/a")
    run.fail(run.claim("a/failed/a"))
    function.withdraw(dropped=["a/dropped/"])
    assert function.keys == ["done", "failed"]
    run.commit(function.attempt)
    assert run.status() == "succeeded"
    assert run.states()["a/open/a"] == run.states()["a/dropped/a"] == "cancelled"


def test_a_cancel_is_told_to_a_function_and_its_clean_up_is_sheltered(start, ledger, bare):
    function = Function(run := start(ONE), bare.redis)
    function.call("before")
    function.change("stay")
    run.moves.cancel(run.id)
    assert function.change("look").cancelled == "the run was cancelled" and function.keys == ["cancel"]
    assert run.states() == {"a": "running", "a/before/a": "cancelled"}
    function.call("undo")
    run.finish("a/undo/a")
    run.moves.fail(function.attempt, Failure("Cancelled", "", "a"), {}, undone=["release"])
    assert run.status() == "cancelled"
    with pytest.raises(StrettoError, match=r"may have undone .* release"):
        run.moves.resume(run.id, {})
    run.moves.resume(run.id, {}, force=True)
    assert Function(run, bare.redis).keys == ["undo"]


def test_a_forced_cancel_stops_a_clean_up(start, bare):
    function = Function(run := start(ONE), bare.redis)
    run.moves.cancel(run.id)
    function.call("undo")
    run.moves.cancel(run.id, force=True)
    assert run.status() == "cancelled" and function.change().outcome == "stale"


def test_a_step_waits_for_the_end_of_another_run(start):
    parent, child = start(ONE), start(ONE)
    assert parent.wait(parent.claim("a"), Condition("run", "child", child.id)).ready == []
    assert [step.run for step in child.commit(child.claim("a")).ready] == [parent.id]
    assert parent.wait(parent.claim("a"), Condition("run", "again", child.id)).ready
