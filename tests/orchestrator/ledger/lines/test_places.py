"""Lines, called directly: conversations, locks and the cache."""

import random

import pytest

from stretto.graph.compile import graph_of
from stretto.ledger.lines.places import cache_line, chat_line, lock_line
from stretto.ledger.schema import keys
from stretto.ledger.schema.rows import Condition
from tests.support.invariants import check_ledger
from tests.support.moves import workflow

ONE = workflow("a")


def nap(run, path):
    return run.wait(run.claim(path), Condition("time", "sleep", ends=run.ledger.now() + 3_600_000))


def ask(run, line, path="a", **options):
    run.attempt = run.claim(path)
    outcome = run.ledger.lines.take_place(run.attempt, line, **options).outcome
    if outcome == "wait":
        run.wait(run.attempt)
    return outcome


def woken(reply):
    return [step.run for step in reply.ready]


@pytest.fixture
def speaker(start, ledger):
    def booked(name, structure=ONE, paths="a"):
        run = start(structure)
        ledger.moves.cancel(run.id)
        bookings = [("chat", path) for path in paths]
        run.id, _ = ledger.moves.start(name, graph_of(structure), {}, {}, None, name, booked=bookings)
        return run

    return booked


CHAT = chat_line("chat")


def test_turns_go_by_submission_whichever_step_starts_first(speaker, bare):
    first, second, third = map(speaker, "zyx")
    assert [ask(run, CHAT) for run in (third, second, first)] == ["wait", "wait", "go"]
    assert third.status() == "queued" and not bare.redis.exists(keys.TIMERS)
    assert woken(first.commit(first.attempt)) == ["y"]
    assert ask(second, CHAT) == "go"
    assert woken(second.fail(second.attempt)) == ["x"]
    assert ask(third, CHAT) == "go"
    third.commit(third.attempt)
    assert not bare.redis.exists(keys.PLACES + CHAT)


def test_a_booking_holds_nobody_up_while_its_run_sleeps_or_once_it_has_ended(speaker):
    later = workflow("before", "a before")
    asleep, failed, last = speaker("1", later), speaker("2", later), speaker("3")
    assert ask(last, CHAT) == "wait"
    assert woken(nap(asleep, "before")) == []
    assert woken(failed.fail(failed.claim("before"))) == ["3"]
    assert ask(last, CHAT) == "go"


def test_a_runs_turns_stay_together_and_do_not_wait_for_each_others_bookings(speaker):
    pair = workflow("b", "a b")
    first, second = speaker("1", pair, "ab"), speaker("2", pair, "ab")
    assert [ask(second, CHAT, "b"), ask(first, CHAT, "b")] == ["wait", "go"]
    assert woken(first.commit(first.attempt)) == ["1"]
    assert ask(first, CHAT) == "go"
    assert woken(first.commit(first.attempt)) == ["2"]
    assert ask(second, CHAT, "b") == "go"


def test_sub_agents_that_need_each_others_conversations_do_not_deadlock(start):
    one, other, notes = start(ONE), start(ONE), chat_line("notes")
    assert [ask(one, CHAT), ask(other, notes)] == ["go", "go"]
    one.map(one.attempt, ONE, 1, 1)
    assert ask(one, notes, "a/0/a") == "wait"
    assert one.id in woken(other.map(other.attempt, ONE, 1, 1))
    assert [ask(one, notes, "a/0/a"), ask(other, CHAT, "a/0/a")] == ["go", "go"]


def test_a_cache_entrys_maker_is_followed_by_one_if_it_fails_and_by_all_if_it_succeeds(start, bare):
    line, runs = cache_line(b"digest", None), [start(ONE) for _ in range(4)]
    assert [ask(run, line, lifetime=60) for run in runs] == ["go", "wait", "wait", "wait"]
    assert not bare.redis.exists(keys.TIMERS)
    assert woken(runs[0].fail(runs[0].attempt)) == [runs[1].id]
    assert ask(runs[1], line, lifetime=60) == "go"
    assert woken(runs[1].commit(runs[1].attempt)) == [run.id for run in runs[2:]]
    assert ask(runs[2], line, lifetime=60) == "made"


def test_a_lock_is_kept_through_a_wait_and_is_each_tenants_own(start):
    first, second, third = (start(ONE, meta={"lock": "k"}) for _ in range(3))
    assert start(ONE, meta={"lock": "k", "tenant": "acme"}).first
    assert woken(nap(first, "a")) == []
    assert [run.status() for run in (first, second, third)] == ["sleeping", "queued", "queued"]
    assert second.moves.cancel(second.id) == []
    assert [step.run for step in first.moves.cancel(first.id)] == [third.id]
    assert first.moves.resume(first.id, {}) == []
    assert woken(third.commit(third.claim("a"))) == [first.id]


def test_a_damaged_run_gives_up_its_lock(start):
    first, second = (start(ONE, meta={"lock": "k"}) for _ in range(2))
    assert [step.run for step in first.moves.abandon(first.id, "a", graph_of(ONE).digest, "test")] == [
        second.id
    ]


@pytest.mark.parametrize("seed", range(3))
def test_under_random_moves_locked_runs_never_overlap_and_all_end(start, ledger, bare, seed):
    rng = random.Random(seed)
    ledger.tenants.change("acme", {"max_runs": "2"})
    locks = {start(workflow("a", "b a"), meta={"tenant": "acme", "lock": lock}): lock for lock in "xyz" * 4}
    for turn in range(10_000):
        if not (live := [run for run in locks if run.status() != "succeeded"]):
            return
        run = rng.choice(live)
        steps = ledger.runs.steps(run.id)
        claimable = [path for path, step in steps.items() if step.state == "ready" and step.epoch]
        if run.status() in ("cancelled", "failed"):
            run.moves.resume(run.id, {})
        elif turn < 150 and rng.random() < 0.1:
            run.moves.cancel(run.id)
        elif claimable:
            assert ledger.lines.holders(lock_line(locks[run], "acme")) == [(run.id, "")]
            attempt = run.claim(claimable[0])
            if rng.random() < 0.3:
                run.wait(attempt, Condition("time", "sleep", ends=ledger.now() + 5))
            else:
                rng.choice([run.fail, run.commit, run.commit])(attempt)
        else:
            run.tick()
        if turn % 25 == 0:
            check_ledger(bare.redis)
    pytest.fail("a lock is stranded")
