"""Random graphs on real workers while everything fails. `make chaos ARGS="--graphs 500 --seed 1"`."""

import argparse
import contextlib
import functools
import itertools
import random
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from stretto import DefinitionError
from stretto.client.events import FINAL, decode_event
from stretto.graph import paths
from stretto.ledger.lines.places import lock_line
from stretto.ledger.runs.moves import StillEnding
from stretto.ledger.runs.statuses import LIVE_STATUSES
from stretto.ledger.schema import keys
from tests.chaos import effects, programs, talks
from tests.chaos.effects import token, tokens
from tests.chaos.faults import Faults
from tests.chaos.graphs import KINDS, Maker
from tests.chaos.people import People
from tests.support.batches import BatchProvider
from tests.support.cluster import Cluster, aliases
from tests.support.cluster import until as wait_until
from tests.support.invariants import check_ledger, check_run

FAULTS = ("kill", "freeze", "redis", "messages", "replies", "provider")
FAULTS += ("mixed", "slices", "half_open", "outage", "unreadable", "cancel")
WORKERS = 3
AT_ONCE = 12
PARTIES = [{}, {}, {}, {"priority": 1}, {"tenant": "free"}, {"tenant": "capped"}]
PARTIES += [{"lock": "one"}, {"lock": "one", "tenant": "capped"}]


def run_chaos(
    home,
    graphs,
    seed,
    faults=FAULTS,
    without="",
    seconds=(0, 0, 0.02, 0.2),
    kinds=KINDS,
    size=16,
    patience=120,
    until=(),
    storm=Faults,
    settings=None,
    talkers=0,
):
    """Raises AssertionError if a promise is broken, and otherwise gives counts of what happened.

    It goes on past `graphs` until each fault in `until` has struck. `without` cuts out "fence" or "reaper".
    Beside the graphs, each of the `talkers` holds one conversation after another.
    """
    trace = Path(home) / "trace"
    env = {
        "CHAOS_TRACE": str(trace),
        "CHAOS_LOST_REPLIES": "0.02" if "replies" in faults else "0",
        "CHAOS_WITHOUT": without,
        "CHAOS_ARMED": str(Path(home) / "armed") if "slices" in faults else "",
    }
    brisk = {"lease": 2, "resend_after": 0.5, "archive_after": 2, "retry_delay": 0.01, "batch_wait": 0.2}
    settings = {**brisk, "retries": 100, "max_crashes": 100, **(settings or {})}
    with (
        BatchProvider() as provider,
        Cluster(
            home,
            [effects, programs, talks],
            env,
            models=aliases(provider, "batched") | talks.models(provider),
            **settings,
        ) as cluster,
        contextlib.ExitStack() as closing,
    ):
        trace.touch()
        storm = storm(cluster, seed, faults)
        closing.callback(storm.close)
        provider.on("default", storm.answer)
        provider.on("batched", lambda request: token("model", *tokens(request.prompt)))
        cluster.await_workers(*[storm.start_worker() for _ in range(WORKERS)])
        maker, finished = Maker(random.Random(seed), seconds, kinds, 0.15 * ("mixed" in faults)), []
        people = People(seed)
        cluster.client.tenants.set("capped", max_runs=2)
        talking = talks.Talks(cluster, provider, storm, seed, patience)
        with storm.raging(), talking.going(talkers):
            going, resumed = {}, set()
            while (more := len(finished) + len(going) < graphs or set(until) - set(storm.counts)) or going:
                if more and len(going) < AT_ONCE:
                    workflow, expect = maker.workflow(maker.rng.randint(min(3, size), size))
                    seed_token = token("seed", str(len(finished) + len(going)))
                    party = maker.rng.choice(PARTIES)
                    run = wait_until(functools.partial(_submit, cluster, workflow, seed_token, party))
                    people.signal_early(run, workflow)
                    going[run] = expect([seed_token]), _Progress(run, patience, cluster)
                else:
                    finished += _tend(going, cluster, people)
                    if storm.error:
                        raise storm.error
                    if going and "cancel" in faults and random.random() < 0.03:
                        resumed.add(_cancel_and_resume(random.choice(list(going)), storm.counts))
        _check_unreadable(storm)
        wait_until(lambda: not cluster.redis.exists(keys.UNARCHIVED))
        lines = trace.read_text().splitlines()
        counts = storm.counts + people.audit(lines) + _audit(cluster, finished, lines, storm.histories)
        counts.update(programs.audit(trace))
        counts.update(talking.counts)
        counts.update(programs.audit_order(trace, resumed))
        counts.update(_audit_locks(cluster, finished))
        counts.update(_audit_bulk(cluster, provider, finished, lines))
        assert all(worker.poll() is None for worker in cluster.workers), "a worker died of its own accord"
        check_ledger(cluster.redis)
        return counts


class _Progress:
    """A run is stuck once no step of it has succeeded for `patience` seconds, however slow the machine is."""

    def __init__(self, run, patience, cluster):
        self.run, self.patience, self.cluster = run, patience, cluster
        self.succeeded, self.deadline, self.queued = 0, time.monotonic() + patience, False

    def goes_on(self, status):
        if self.queued and status != "queued":  # the time that it spent behind others does not count
            self.deadline = time.monotonic() + self.patience
        self.queued = status == "queued"
        if time.monotonic() < self.deadline:
            return True
        before, self.succeeded = (
            self.succeeded,
            sum(t.state == "succeeded" for t in self.run.tasks().values()),
        )
        self.deadline = time.monotonic() + self.patience
        return self.succeeded > before or (self.queued and self._is_behind_others())

    def _is_behind_others(self):
        """Those have a patience of their own. A lock whose holder has ended is stranded."""
        client, run = self.cluster.client, self.run
        holders = self.cluster.services.ledger.lines.holders(lock_line(run.lock or "", run.tenant))
        locked_out = any(
            each.run != run.id and client.get(each.run).status() in LIVE_STATUSES for each in holders
        )
        return locked_out or client.tenants.get("capped").working_runs or run.status() != "queued"


def _submit(cluster, workflow, seed_token, party):
    """None while only the old worker is listed, for then the new function is taken for a misspelt one."""
    try:
        return cluster.client.submit(workflow, {"seed": seed_token}, **party)
    except DefinitionError as error:
        if effects.LATER not in str(error):
            raise
        return None


def _cancel_and_resume(run, counts):
    run.cancel(force=random.random() < 0.3)
    counts["cancel"] += run.status() == "cancelled"

    def resumed():
        with contextlib.suppress(StillEnding):
            return run.resume(force=True)

    return wait_until(resumed, 120).id


def _check_unreadable(storm):
    for run in storm.unreadable:
        wait_until(lambda run=run: any("from_the_future" in each.message for each in run.blockers()))
        assert run.tasks()["a"].attempts == 0, "a worker ran a definition that it could not read"
        run.cancel()
    wait_until(lambda: all(run.status() == "failed" for run in storm.damaged))


def _tend(going, cluster, people):
    """Answer what is asked, and take out the runs that have ended."""
    time.sleep(0.05)
    for run, (expected, progress) in list(going.items()):
        status = run.status()
        if status == "waiting":
            people.serve(run)
        if status in LIVE_STATUSES:
            assert progress.goes_on(status), f"run {run.id} never finished: {_unfinished(run)}"
            continue
        assert tokens(run.result()) == expected, f"run {run.id} gave a wrong answer"
        _check_unless_archived(cluster, run)
        del going[run]
        yield run


def _check_unless_archived(cluster, run):
    try:
        cluster.connection.do(functools.partial(check_run, run_id=run.id))
    except (AssertionError, KeyError):
        if not cluster.services.ledger.archive.row(run.id):
            raise


def _unfinished(run):
    return {
        path: task for path, task in run.tasks().items() if task.state in ("running", "waiting", "sleeping")
    }


def _audit(cluster, runs, trace, histories):
    counts = Counter(graphs=len(runs), lost_replies=trace.count("lost"))
    executions = [line.split()[1:] for line in trace if line.startswith("ran ")]
    assert len({tuple(words[:3]) for words in executions}) == len(executions), "one attempt ran twice"
    attempts, idempotency = {}, {}
    for run_id, path, attempt, key in executions:
        attempts[run_id, path] = max(int(attempt), attempts.get((run_id, path), 0))
        assert idempotency.setdefault(key, (run_id, path)) == (run_id, path), "two steps shared a key"
    assert len(idempotency) == len(attempts), "a step's idempotency key changed"
    for run in runs:
        committed, wakes = set(), {}
        for event in cluster.services.ledger.runs.all_events(run.id):
            assert event.path not in committed, f"{event} came after the commit in run {run.id}"
            if event.type in ("task_succeeded", "task_skipped"):
                committed.add(event.path)
                assert decode_event(event).time >= wakes.get(event.path, 0) - 0.01, (
                    f"{event} cut a sleep short"
                )
            if (
                event.type == "task_sleeping" and paths.split(event.path)[1] != "main"
            ):  # a function may race one
                wakes[event.path] = decode_event(event).data["until"]
            counts["recovered"] += event.type == "task_recovered"
        counts.update(steps=len(committed), sleeps=len(wakes))
        for record, output in run.history():
            if last := attempts.get((run.id, record.path)):
                assert output.endswith(f" {record.attempts}"), f"a stale attempt committed {record}"
                assert last == record.attempts, f"a committed step ran again: {record}"
    for requests in histories.values():
        # Every reply and tool result holds a nonce, so a call made again would fork the history.
        longest = max(requests, key=len)
        assert all(seen == longest[: len(seen)] for seen in requests), "a journalled call ran again"
    counts["declined"] = int(cluster.redis.hget(keys.COUNTERS, "declines") or 0)
    counts["agents"] = len(histories)
    counts["resent"] = int(cluster.redis.hget(keys.COUNTERS, "resends") or 0)
    return counts


def _audit_locks(cluster, runs):
    """From its first step until it ends, a run has its lock to itself. A cancel's `on_end` does not queue."""
    spans = defaultdict(list)
    for run in runs:
        began = None
        for event in map(decode_event, cluster.services.ledger.runs.all_events(run.id) if run.lock else ()):
            if event.type == "task_started" and not event.task.startswith("on_end"):
                began = began or event.time
            elif event.type in FINAL and began:
                spans[run.tenant, run.lock].append((began, event.time, run.id))
                began = None
    for held in spans.values():
        for earlier, later in itertools.pairwise(sorted(held)):
            assert earlier[1] <= later[0], f"two runs had one lock at once: {earlier} and {later}"
    assert not cluster.redis.keys(f"{keys.PLACES}*"), "a place in a line was never given up"
    return {"locks_held": sum(map(len, spans.values()))}


def _audit_bulk(cluster, provider, runs, trace):
    paid = Counter(request.prompt for request in provider.to("batched"))
    assert max(paid.values(), default=1) == 1, "a batch's request was paid for twice"
    wait_until(lambda: not cluster.redis.exists(keys.BATCH_ITEMS))
    told = {tuple(line.split()[1:]) for line in trace if line.startswith("ended ")}
    counts = Counter(batches=len(provider.openai.lines), batched=len(paid))
    for run in runs:
        counts["failures_lived_with"] += len(run.failures())
        for name, scope in cluster.services.ledger.runs.scopes(run.id).items():
            if scope.on_end:
                last = paths.visit(name, "on_end", scope.endings)
                assert (run.id, last, "succeeded") in told, f"{last} of run {run.id} was never called"
                counts["on_end"] += scope.endings
    return counts


if __name__ == "__main__":
    import tests.conftest  # noqa: F401  for the environment that it sets

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=["fence", "reaper"], default="")
    options = parser.parse_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        happened = run_chaos(folder, options.graphs, options.seed, without=options.without, talkers=2)
    print(f"Every promise held, in {time.monotonic() - started:.0f} s:")
    print(*(f"{count:8} {what}" for what, count in sorted(happened.items())), sep="\n")
