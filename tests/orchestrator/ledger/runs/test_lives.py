"""Restarts, state, and code that does not fit, called directly."""

from stretto import limits
from stretto.ledger.accounts.accounts import Bill, CallId, Settlement
from stretto.ledger.schema import fields, keys
from stretto.ledger.schema.rows import Failure, Marked
from tests.support.archive import archive_all
from tests.support.waits import ONE, Function, signal


def test_a_restart_keeps_what_is_the_runs_and_archives_the_rest(start, ledger, bare):
    run, waiting = start(ONE, meta={"lock": "k"}), start(ONE, meta={"lock": "k"})
    function = Function(run, bare.redis)
    for key in "123":
        ledger.waits.signal(run.id, "paid", key, key.encode())
    function.change(conditions=[signal("paid")])
    function.call("child")
    inner = run.claim("a/child/a")
    ledger.accounts.settle(CallId(inner, "model", "call"), False, Settlement(Bill(3, 4, 5)))
    function.call("open")
    run.commit(inner)
    ledger.lives.set_state(function.attempt, {"done": b"-\x01"})
    assert ledger.lives.restart(function.attempt, 0, b"-new").ready
    assert (run.states(), run.events(), waiting.status()) == (
        {"a": "ready"},
        [("run_restarted", "")],
        "queued",
    )
    assert [(share.input, share.calls) for share in ledger.runs.usage(run.id)["a"]] == [(3, 1)]
    assert ledger.runs.state(run.id) == {"done": Marked(1)}
    assert ledger.lives.earlier(run.id, 0).parts["data"][fields.journal("a", "paid").encode()] == b"1"
    assert ledger.lives.restart(function.attempt, 0, b"-again").outcome == "stale"
    ledger.waits.signal(run.id, "paid", "1", b"twice")
    again = Function(run, bare.redis)
    again.change(conditions=[signal("paid", key=key) for key in ("paid", "y", "z")])
    wanted = [fields.bindings(""), *(fields.journal("a", key) for key in ("paid", "y", "z"))]
    assert ledger.runs.data(run.id, wanted) == [b"-new", b"2", b"3", None]


def test_a_cancel_just_before_or_after_a_restart_is_left_to_the_function(start, ledger, bare):
    before, after = start(ONE), start(ONE)
    function = Function(before, bare.redis)
    before.moves.cancel(before.id)
    assert ledger.lives.restart(function.attempt, 0, b"-").outcome == "busy"
    ledger.lives.restart(Function(after, bare.redis).attempt, 0, b"-")
    after.moves.cancel(after.id)
    assert (before.status(), Function(after, bare.redis).keys) == ("running", ["cancel"])


def test_redis_holds_no_more_after_many_restarts_than_after_a_few(start, ledger, bare, monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEPT_SIGNAL_KEYS", 10)
    run, sizes = start(ONE), []
    for life in range(10, 30):
        function = Function(run, bare.redis)
        for number in range(5):
            function.change(conditions=[signal("tick", key=str(number))])
            ledger.waits.signal(run.id, "tick", f"{life} {number}", b"")
        ledger.lives.restart(function.attempt, life, b"-")
        parts = (keys.Part.DATA, keys.Part.STEPS, keys.Part.SCOPES)
        sizes.append([len(run.events()), *(bare.redis.hlen(keys.run(run.id, part)) for part in parts)])
    assert sizes[2] == sizes[-1]


def test_state_is_bounded_and_outlasts_the_archive(start, ledger):
    run = start(ONE)
    attempt, half = run.claim("a"), Marked("x" * (limits.MAX_STATE_BYTES // 2)).dump(ledger.codec, run.id)
    changes = [{"a": half}, {"a": half}, {"b": half}, {"b": b"P\x02"}]
    assert [ledger.lives.set_state(attempt, each).outcome for each in changes] == ["ok", "ok", "large", "ok"]
    run.commit(attempt)
    archive_all(ledger)
    assert ledger.runs.state(run.id)["b"] == Marked(2, True)


def test_a_step_that_no_code_fits_is_blocked_and_keeps_its_signals(start, ledger, bare):
    run, misfit = start(ONE), Failure("StrettoError", "it made another call.", "a")
    for version, queue in ("v1", "code.not-v1"), ("v2", "code.not-v1-v2"):
        function = Function(run, bare.redis)
        function.change(conditions=[signal("paid")])
        [step] = ledger.roster.side_queues.misfit(function.attempt, misfit, version).ready
        assert step.queue == queue
    [blocker] = [each for each in bare.client.get(run.id).blockers() if each.kind == "code_changed"]
    assert "It made another call." in blocker.message
    assert ledger.waits.signal(run.id, "paid", "1", b"").ready == []
    assert [step.queue for step in run.moves.resume(run.id, {})] == ["code"]
    function = Function(run, bare.redis)
    assert (function.keys, run.step("a").attempts) == (["paid"], 1)
    ledger.roster.side_queues.misfit(function.attempt, misfit, "v1")
    run.moves.cancel(run.id)
    assert run.status() == "running"  # its clean-up needs code that fits
    run.moves.cancel(run.id, force=True)
    assert run.status() == "cancelled"
