"""Seeded random functions with branches and races. Every execution has the same outcomes in the same order."""

import contextlib
import os
import random
import time

import pytest

from stretto import AnswerRefused
from tests.chaos import effects, programs
from tests.chaos.effects import token, tokens
from tests.support.cluster import Cluster, aliases
from tests.support.invariants import check_run

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("STRETTO_TEST_SEED", "1"))
COUNT = int(os.environ.get("STRETTO_TEST_PROGRAMS", "16"))
RACED = [*programs.QUIET, "prompt", "pooled", "ask"]
NO_FAULTS = {"CHAOS_LOST_REPLIES": "0", "CHAOS_ARMED": "", "CHAOS_WITHOUT": ""}
GIVEN = token("given")

if os.environ.get("WITHOUT_ORDER"):  # in a worker: each call gets its outcome as soon as it is made
    from stretto_workers.pools.durable.replay import Replay

    def any_outcome(self, rest, patient):
        due = (key for key, each in self.open.items() if each.entry.ended and each.entry.state != "cancelled")
        return self.open.pop(key) if (key := next(due, None)) else None

    Replay.next_outcome = any_outcome


def drawn():
    rng = random.Random(SEED)
    for _ in range(COUNT):
        # It ends in a wait, so that all of it is replayed.
        yield programs.structure(rng), [*programs.make(rng, raced=RACED), ["end", "ask", 0]]


def play(request, provider, home, kills=0, env=None, seconds=200, **settings):
    """Runs the programs to their ends, and gives the audits' counts."""
    provider.on("default", lambda asked: token("model", *tokens(asked.prompt)))
    trace, rng = str(home / "trace"), random.Random(SEED)
    env, modules = {"CHAOS_TRACE": trace, **NO_FAULTS, **(env or {})}, [effects, programs, request.module]
    with Cluster(
        home, modules, env, models=aliases(provider), max_crashes=100, archive_after=3600, **settings
    ) as cluster:
        cluster.worker("prompt", "code", concurrency=8)
        runs = {
            cluster.client.submit(structure, {"program": program, "given": GIVEN}): program
            for structure, program in drawn()
        }
        deadline, unfinished, written = time.monotonic() + seconds, list(runs), 0
        while unfinished := [run for run in unfinished if run.status() not in ("succeeded", "failed")]:
            assert time.monotonic() < deadline, [(run.id, run.tasks(), runs[run]) for run in unfinished]
            for run in unfinished:
                for question in run.questions():
                    with contextlib.suppress(AnswerRefused):  # it has lost a race
                        run.answer(question.id, token("person", *tokens(question.prompt)))
            size = os.path.getsize(f"{trace}.calls") if os.path.exists(f"{trace}.calls") else 0
            if kills and size > written + rng.randint(2000, 4000):
                cluster.kill(*cluster.workers)
                cluster.worker("prompt", "code", concurrency=8, wait=False)
                kills, written = kills - 1, size
            if env.get("WITHOUT_ORDER"):
                programs.audit_order(trace)
            time.sleep(0.05)
        counts = programs.audit_order(trace) | programs.audit(trace, unharmed=not written)
        for run, program in runs.items():
            assert run.result() == programs.expected(program, token(GIVEN)), program
            check_run(cluster.redis, run.id)
        return counts | {"kills_left": kills}


def test_undisturbed(request, provider, tmp_path):
    assert play(request, provider, tmp_path)["python_steps"] > COUNT


def test_put_out_at_every_wait(request, provider, tmp_path):
    counts = play(request, provider, tmp_path, max_waiting=0)
    assert min(counts["python_executions_compared"], counts["python_steps_replayed"]) >= COUNT


@pytest.mark.long
def test_with_kills(request, provider, tmp_path):
    counts = play(request, provider, tmp_path, kills=3, lease=2)
    assert (counts["kills_left"], counts["python_steps_replayed"] > 0) == (0, True)


@pytest.mark.long
def test_it_fails_with_the_ordering_removed(request, provider, tmp_path):
    with pytest.raises(AssertionError, match="in two orders"):
        play(request, provider, tmp_path, env={"WITHOUT_ORDER": "1"}, max_waiting=0)
