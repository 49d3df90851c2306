"""However wide a run is, no script does much, and a long move ends as a short one would."""

from collections import Counter

import msgspec
import pytest

from stretto import StrettoError
from stretto.graph.compile import graph_of
from stretto.ledger.protocol import Attempt
from stretto.ledger.runs import moves as ledger_moves
from stretto.ledger.schema import keys
from stretto.ledger.schema.keys import Part
from stretto.ledger.schema.rows import ScopeSpec
from stretto_workers.pools import containers
from tests.support.invariants import check_ledger
from tests.support.moves import workflow

MAX_COMMANDS = 6000  # about 20 ms
WIDTH = 1500  # steps, which in one script would take over 10,000 commands
ONE = workflow("a")
WIDE = workflow(*(f"t{n}" for n in range(WIDTH)))
FAN = workflow("a", *(f"t{n} a" for n in range(WIDTH)))


@pytest.fixture(autouse=True)
def bounded(bare, monkeypatch):
    """Counts the commands of each script. No caller takes a slice, as if each died after its first script."""
    counts, evaluate = [], type(bare.connection).evaluate

    def counting(*args):
        before = bare.redis.info("stats")["total_commands_processed"]
        reply = evaluate(*args)
        counts.append(bare.redis.info("stats")["total_commands_processed"] - before)
        return reply

    monkeypatch.setattr(type(bare.connection), "evaluate", counting)
    monkeypatch.setattr(ledger_moves, "SLICES", 0)
    yield counts
    assert 0 < max(counts) < MAX_COMMANDS


def settle(run):
    """What the workers' ticks publish."""
    ready = []
    while (ticked := run.tick()).wait == 0:
        ready += ticked.ready
    return [*ready, *ticked.ready]


def tally(run):
    return Counter(run.states().values())


def mark_cancelled(run, bare):
    """A cancel whose client dies after its first script."""
    bare.connection.move("cancel", ledger_moves.Result, {"run": run.id})


def test_a_wide_structure_opens_each_root_once(start):
    run = start(WIDE)
    assert sorted(step.path for step in [*run.first, *settle(run)]) == sorted(run.states())
    assert tally(run) == {"ready": WIDTH}


def test_a_wide_step_tells_each_child_once_though_its_commit_comes_twice(start, bare):
    run = start(FAN)
    attempt = run.claim("a")
    ready = [*run.commit(attempt).ready, *run.commit(attempt).ready]
    check_ledger(bare.redis)
    assert len([*ready, *settle(run)]) == tally(run)["ready"] == WIDTH
    assert bare.redis.hkeys(keys.run(run.id, Part.DATA)).count(b"edges:a:1") == 0


def test_a_caller_that_lives_takes_the_slices_under_one_epoch(start, monkeypatch):
    monkeypatch.setattr(ledger_moves, "SLICES", 10)
    run = start(WIDE)
    assert Counter(step.epoch for step in run.first) == {1: WIDTH}


def test_a_cancel_takes_effect_before_its_sweep_has_come(start, bare):
    run = start(WIDE)
    settle(run)
    running = run.claim("t999")
    mark_cancelled(run, bare)
    assert (run.status(), run.step("t998").state, run.step("t999").state) == ("running", "ready", "running")
    assert run.moves.claim(run.id, run.request("t998")).claim.outcome == "dropped"
    assert run.moves.renew([running], 60) == [running]
    assert run.commit(running).outcome == "stale"
    check_ledger(bare.redis)
    assert settle(run) == []
    assert (run.status(), tally(run)) == ("cancelled", {"cancelled": WIDTH})


def test_a_run_that_is_cancelled_while_it_opens_can_be_resumed_whole(start, bare):
    run = start(WIDE)
    mark_cancelled(run, bare)
    ready = run.moves.resume(run.id, {})  # which first finishes the cancel
    assert len([*ready, *settle(run)]) == tally(run)["ready"] == WIDTH


def test_a_failure_stops_a_wide_run_and_lets_running_steps_commit(start):
    run = start(WIDE)
    settle(run)
    running = run.claim("t999")
    run.fail(run.claim("t5"))
    assert run.moves.claim(run.id, run.request("t998")).claim.outcome == "dropped"
    settle(run)
    assert run.commit(running).outcome == "ok"
    assert (run.status(), tally(run)) == ("failed", {"failed": 1, "succeeded": 1, "cancelled": WIDTH - 2})


def test_a_step_that_fails_during_a_long_resume_waits_for_the_next(start):
    run = start(workflow("a", "z a", *(f"t{n}" for n in range(WIDTH)), fail_fast=False))
    run.moves.cancel(run.id)
    run.moves.resume(run.id, {})
    run.finish("a")
    run.fail(run.claim("z"))
    settle(run)
    assert tally(run) == {"succeeded": 1, "failed": 1, "ready": WIDTH}
    run.moves.cancel(run.id)
    run.moves.resume(run.id, {})
    settle(run)
    assert run.step("z").state == "ready"


@pytest.mark.parametrize(("items", "roots"), [(WIDTH, 1), (6, 300)], ids=["many items", "wide items"])
def test_a_large_map_opens_cancels_and_resumes(start, bare, items, roots):
    run = start(workflow("m"))
    run.map(run.claim("m"), workflow(*(f"t{n}" for n in range(roots))), items, window=items)
    check_ledger(bare.redis)
    settle(run)
    assert tally(run) == {"waiting": 1, "ready": items * roots}
    run.finish("m/3/t0")
    run.moves.cancel(run.id)
    assert (run.status(), tally(run)) == ("cancelled", {"cancelled": items * roots, "succeeded": 1})
    run.moves.resume(run.id, {})
    check_ledger(bare.redis)
    settle(run)
    assert tally(run) == {"waiting": 1, "succeeded": 1, "ready": items * roots - 1}


def test_a_step_may_name_many_scopes(start, ledger):
    run, graph = start(workflow("agent")), graph_of(workflow(*(f"t{n}" for n in range(100))))
    scopes = [(f"agent/{n}/", ScopeSpec.of(graph, "closed")) for n in range(15)]
    run.moves.nest(run.claim("agent"), {}, None, scopes=scopes)
    run.moves.cancel(run.id)
    assert tally(run) == {"cancelled": 1501}


def test_maps_inside_a_map_keep_to_a_number_of_live_steps(start, monkeypatch):
    monkeypatch.setattr(containers, "MAX_LIVE", 200)
    run = start(workflow("m"))
    run.map(run.claim("m"), ONE, 40, window=40)
    for n in range(40):
        items = containers.paced(ScopeSpec.of(graph_of(ONE), "item"), 40, None)
        run.moves.nest(run.claim(f"m/{n}/a"), {}, None, items=items)
    assert 200 <= tally(run).total() <= 240
    assert [step.path for step in run.commit(run.claim("m/39/a/0/a")).ready] == ["m/39/a/1/a"]


def test_the_timeouts_of_many_items_cost_the_same_for_each(start, bounded):
    def commands(items):
        run = start(workflow("m", fail_fast=False))
        bounded.clear()
        run.map(run.claim("m"), workflow("a", "b", timeout=0.001, fail_fast=False), items, window=items)
        while run.status() == "running":
            settle(run)
        assert run.step("m").error.kind == "TaskTimeout"
        return sum(bounded)

    assert commands(1000) < 5.5 * commands(200)


def test_a_wide_map_times_out_at_once(start):
    run = start(workflow("m"))
    run.map(run.claim("m"), WIDE, 1, window=1, timeout=60)
    settle(run)
    running = run.claim("m/0/t999")
    redis, steps = run.ledger._connection.redis, keys.run(run.id, keys.Part.STEPS)
    row = msgspec.msgpack.decode(redis.hget(steps, "m"))
    row["children"]["expires"] = 1
    redis.hset(steps, "m", msgspec.msgpack.encode(row))
    redis.zadd(keys.TIMERS, {f"{run.id}|m": 0})
    run.tick()
    assert run.commit(running).outcome == "stale"
    settle(run)
    assert (run.status(), run.step("m").error.kind) == ("failed", "TaskTimeout")


def test_a_long_move_does_not_keep_the_tick_from_other_runs(start):
    wide, small = start(WIDE), start(ONE)
    small.claim("a", lease=1)
    assert (small.id, "a") in [(step.run, step.path) for step in small.tick().ready]
    assert tally(wide)["ready"] < WIDTH


def test_a_cancelled_run_that_holds_a_failure_is_cancelled(start):
    run = start(workflow("a", "b", fail_fast=False))
    run.fail(run.claim("a"))
    run.moves.cancel(run.id)
    assert (run.status(), run.events()[-1][0]) == ("cancelled", "run_cancelled")
    run.moves.resume(run.id, {})
    run.finish("b")
    run.fail(run.claim("a"))
    assert run.status() == "failed"


def test_a_run_with_a_damaged_record_fails_alone(start, bare):
    damaged, healthy = start(workflow("a", "b")), start(ONE)
    other = damaged.claim("b")
    for run in (damaged, healthy):
        run.moves.delay(run.claim("a"), 0)
    bare.redis.hset(keys.run(damaged.id, Part.STEPS), "a", b"\xc1")
    assert [step.run for step in healthy.tick().ready] == [healthy.id]
    error = damaged.ledger.runs.scopes(damaged.id)[""].error
    assert (damaged.status(), error.kind) == ("failed", "RunDamaged")
    assert damaged.commit(Attempt(*other)).outcome == "stale"
    with pytest.raises(StrettoError, match="damaged"):
        damaged.moves.resume(damaged.id, {})
