"""Admitting and settling model calls, called directly."""

from stretto.ledger.accounts.accounts import Bill, CallId, Quote, Settlement
from tests.support.cluster import until
from tests.support.moves import workflow

PAIR = workflow("a", "b")


def calls(run):
    return [CallId(run.claim(path), "model", f"call-{path}") for path in "ab"]


def test_a_budget_holds_each_open_calls_worst_case(start, ledger):
    run = start(PAIR, meta={"budget_tokens": "100"})
    first, second = calls(run)
    assert ledger.accounts.admit(first, Quote(30, 30, 0)).outcome == "go"
    assert ledger.accounts.admit(second, Quote(30, 30, 0)).outcome in ("soon", "later")
    ledger.accounts.settle(first, True, Settlement(Bill(10, 10, 0)))
    assert ledger.accounts.admit(second, Quote(30, 30, 0)).outcome == "go"
    ledger.accounts.settle(second, True, Settlement(Bill(30, 30, 0)))
    assert ledger.accounts.admit(first._replace(id="again"), Quote(30, 30, 0)).outcome == "refused"


def test_a_bill_that_is_sent_twice_is_charged_once(start, ledger):
    run = start(PAIR)
    call, _ = calls(run)
    for _ in range(2):
        ledger.accounts.settle(call, False, Settlement(Bill(3, 4, 5)))
    [share] = ledger.runs.usage(run.id)["a"]
    assert (share.input, share.output, share.cost, share.calls) == (3, 4, 5, 1)


def test_a_stale_attempt_is_not_admitted_but_pays_for_its_call(start, ledger):
    run = start(PAIR)
    call, _ = calls(run)
    run.moves.cancel(run.id)
    assert ledger.accounts.admit(call, Quote(1, 1, 0)).outcome == "stale"
    assert ledger.accounts.settle(call, False, Settlement(Bill(3, 4, 0))).outcome == "stale"
    assert ledger.runs.usage(run.id)["a"][0].calls == 1


def test_a_parked_call_is_woken_when_a_slot_is_free(start, ledger):
    run = start(PAIR)
    first, second = calls(run)
    quote = Quote(1, 1, 0, limits={"slots": 1, "requests": 60_000})
    assert [ledger.accounts.admit(call, quote).outcome for call in (first, second)] == ["go", "soon"]
    run.moves.delay(second.attempt, 600)
    assert ledger.accounts.tick().waiting
    woken = ledger.accounts.settle(first, True, Settlement(Bill(1, 1, 0))).ready
    assert [step.path for step in woken or until(lambda: ledger.accounts.tick().ready)] == ["b"]


def test_a_429_pauses_the_alias(start, ledger):
    first, second = calls(start(PAIR))
    assert ledger.accounts.settle(first, False, Settlement(pause=60_000)).refusals == 1
    assert ledger.accounts.admit(second, Quote(1, 1, 0, elsewhere=True)).outcome == "paused"
