"""The circuit breaker and long pauses, called directly."""

import itertools

import msgspec
import pytest

from stretto.ledger.accounts.accounts import Bill, CallId, Quote, Settlement
from stretto.ledger.schema import keys
from tests.support.cluster import until
from tests.support.moves import workflow

FAILED, PAID = Settlement(unavailable=True), Settlement(Bill(1, 1, 0))
PATIENT = Quote(1, 1, 0, outage_timeout=600_000)


@pytest.fixture
def call(start):
    """Makes a call of a step of its own."""
    run, numbers = start(workflow(*(f"s{n}" for n in range(20)))), itertools.count()
    return lambda: CallId(run.claim(f"s{(n := next(numbers))}"), "model", f"call{n}")


def change_limiter(bare, **changes):
    limiter = msgspec.msgpack.decode(bare.redis.hget(keys.LIMITERS, "model"))
    changed = {name: change(limiter[name]) for name, change in changes.items()}
    bare.redis.hset(keys.LIMITERS, "model", msgspec.msgpack.encode(limiter | changed))


def break_down(ledger, call):
    slow = Settlement(unavailable=True, unit=60_000)
    return [ledger.accounts.settle(call(), False, slow).down for _ in range(5)]


def test_only_failures_in_a_row_open_the_breaker(ledger, call):
    for outcome in (*[FAILED] * 4, PAID):
        assert not ledger.accounts.settle(call(), False, outcome).down
    assert break_down(ledger, call) == [False] * 4 + [True]
    assert [(pause.alias, pause.cause) for pause in ledger.accounts.pauses()] == [("model", "outage")]


def test_one_probe_goes_at_a_time_and_only_its_success_closes_the_breaker(bare, ledger, call):
    break_down(ledger, call)
    ledger.accounts.settle(call(), False, PAID)  # it began before the outage
    change_limiter(bare, probe=lambda _: 0)
    probe, other = call(), call()
    assert [ledger.accounts.admit(each, PATIENT).outcome for each in (probe, other)] == ["go", "later"]
    ledger.moves.delay(other.attempt, 600)
    woken = ledger.accounts.settle(probe, True, PAID).ready
    assert ([step.path for step in woken], ledger.accounts.pauses()) == ([other.attempt.path], [])


def test_a_call_that_will_not_wait_is_let_through_and_one_with_a_fallback_goes_there(ledger, call):
    break_down(ledger, call)
    quotes = Quote(1, 1, 0, elsewhere=True), Quote(1, 1, 0)
    assert [ledger.accounts.admit(call(), quote).outcome for quote in quotes] == ["paused", "go"]


def test_calls_that_pass_an_open_breaker_keep_to_max_concurrency(bare, ledger, call):
    break_down(ledger, call)
    quote, first, second = Quote(1, 1, 0, limits={"slots": 1}), call(), call()
    assert ledger.accounts.admit(first, quote).outcome == "go"
    held_back = ledger.accounts.admit(second, quote)
    assert (held_back.outcome, held_back.timeout) == ("soon", quote.unit)
    change_limiter(bare, probe=lambda _: 0)
    assert ledger.accounts.admit(call(), msgspec.structs.replace(quote, elsewhere=True)).outcome == "paused"
    ledger.accounts.settle(first, True, FAILED)
    assert ledger.accounts.admit(second, quote).outcome == "go"


def test_the_wait_is_bounded(ledger, call):
    break_down(ledger, call)
    waiter = call()
    assert 0 < ledger.accounts.admit(waiter, PATIENT).timeout <= 600_000
    assert until(lambda: ledger.accounts.admit(waiter, Quote(1, 1, 0, outage_timeout=1)).outcome == "down")


def test_a_probe_that_gets_another_429_costs_its_step_nothing(bare, ledger, call):
    first, day = call(), Settlement(pause=86_400_000)
    ledger.accounts.settle(first, False, day)
    for n in range(5):
        change_limiter(bare, probe=lambda _: 0)
        probe = first._replace(id=f"probe{n}")
        assert ledger.accounts.admit(probe, PATIENT).outcome == "go"
        assert ledger.accounts.settle(probe, True, day).refusals == 1


def test_a_limited_alias_admits_calls_after_the_clock_has_gone_back(bare, ledger, call):
    quote = Quote(1, 1, 0, limits={"requests": 6000, "tokens": 100_000})
    assert ledger.accounts.admit(call(), quote).outcome == "go"
    ahead = dict.fromkeys(("written", "next_request", "next_token"), lambda time: time + 300_000)
    change_limiter(bare, **ahead, minute=lambda minute: [(second + 300, n) for second, n in minute])
    assert ledger.accounts.admit(call(), quote).outcome == "go"
