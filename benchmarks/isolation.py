"""How long one run can hold Redis, and how soon faults heal: `python -m benchmarks.isolation [NAME...]`.

With no name it runs all but `million_on_workers`, which takes about twenty minutes. Prints one JSON line for each.
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import msgspec

import stretto
from benchmarks.scale import emit, timed
from stretto import MapTask, Workflow
from stretto.graph.compile import graph_of
from stretto.ledger.connection import scripts
from stretto.ledger.protocol import Result
from stretto.ledger.schema import keys
from stretto.ledger.schema.rows import ScopeSpec
from stretto_workers.pools.containers import paced
from tests.support.cluster import Cluster, until
from tests.support.functions import executions, step, tally
from tests.support.moves import HandRun, workflow
from tests.support.proxy import Proxy

ITEMS = int(os.environ.get("ITEMS", "1000000"))


@stretto.function
def spin(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pass


@contextlib.contextmanager
def new_cluster(synced=True, **settings):
    settings["persistence"] = "aof" if synced else "none"
    with tempfile.TemporaryDirectory() as home, Cluster(home, **settings) as cluster:
        if not synced:
            cluster.redis.config_set("appendonly", "no")
        yield cluster


@contextlib.contextmanager
def watching(cluster, name, **figures):
    """Reports the longest commands by Redis's slow log, which counts any time that Redis spent descheduled."""
    redis = cluster.redis

    def cpu():
        used = redis.info("cpu")
        return used["used_cpu_user"] + used["used_cpu_sys"]

    redis.config_set("slowlog-log-slower-than", 2000, "slowlog-max-len", 100_000)
    redis.slowlog_reset()
    before, started = cpu(), time.perf_counter()
    yield figures
    times = sorted(entry["duration"] / 1000 for entry in redis.slowlog_get(100_000)) or [0]
    spent = {"redis_cpu_s": round(cpu() - before, 2), "seconds": round(time.perf_counter() - started, 1)}
    emit(name, **figures, longest_ms=round(times[-1], 1), over_100_ms=sum(t > 100 for t in times), **spent)


def settle(run):
    while run.moves.tick(True, 5, {}, 0).wait == 0:
        pass


def open_cancel_resume(cluster, name, run, opening):
    for phase, act in {
        "open": opening,
        "cancel": lambda: run.moves.cancel(run.id),
        "resume": lambda: run.moves.resume(run.id, {}),
    }.items():
        with watching(cluster, name, phase=phase) as figures:
            act()
            settle(run)
            figures["live_steps"] = cluster.redis.zcard(keys.run(run.id, keys.Part.ACTIVE))


def wide_items():
    """1,024 items of 300 parallel tasks, all open at once."""
    with new_cluster(synced=False) as cluster:
        run, body = HandRun(cluster.services.ledger, workflow("m")), workflow(*(f"t{n}" for n in range(300)))
        open_cancel_resume(cluster, "wide_items", run, lambda: run.map(run.claim("m"), body, 1024, 1024))


def nested_maps():
    """1,024 maps of 1,024 items, inside a map."""
    with new_cluster(synced=False) as cluster:
        run = HandRun(cluster.services.ledger, workflow("m"))
        items = paced(ScopeSpec.of(graph_of(workflow("a")), "item"), 1024, None)

        def opening():
            for path in ("m", *(f"m/{n}/a" for n in range(1024))):
                run.moves.nest(run.claim(path), {}, None, items=items)

        open_cancel_resume(cluster, "nested_maps", run, opening)


def widest_fan():
    """One step with 49,999 children."""
    with new_cluster(synced=False) as cluster:
        run = HandRun(cluster.services.ledger, workflow("a", *(f"t{n} a" for n in range(49_999))))
        open_cancel_resume(cluster, "widest_fan", run, lambda: run.finish("a"))


def timeouts():
    for items in (4000, 10_000):
        with new_cluster(synced=False) as cluster, watching(cluster, "timeouts", items=items):
            run = HandRun(cluster.services.ledger, workflow("m", fail_fast=False))
            run.map(run.claim("m"), workflow("a", "b", timeout=0.5, fail_fast=False), items, items)
            until(lambda run=run: settle(run) or run.status() == "failed", 600)


def _largest_map(pool):
    each = step("each", value="{{ item }}", options={"pool": pool})
    return Workflow("largest", [MapTask("m", over="{{ inputs.numbers }}", task=each)])


# Claims and commits a hundred items with the ledger's own functions. An item's output is its number, as text.
COMMIT_ITEMS = """
use(request.run)
for _, queue in ipairs({ 'unserved', 'unserved.bulk' }) do
  for _, entry in ipairs(redis.call('ZRANGE', KEY.DUE .. queue, 0, 99)) do
    local path = entry:match('|(.*)')
    claim({ path = path, epoch = read('steps', path).epoch, token = '', worker = '', lease = 5000, reads = {} })
    redis.call('HSET', key .. PART.DATA, FIELD.OUTPUT .. path, '-' .. cmsgpack.pack(path:match('%d+')))
    end_step(path, edit('steps', path), 'succeeded')
  end
end
return reply({})
"""


def million():
    """A worker opens the map and collects it. Its items are committed in Redis, and not executed."""
    script = scripts.build([scripts.Line("benchmark", text) for text in COMMIT_ITEMS.splitlines()])
    with new_cluster(synced=False) as cluster, watching(cluster, "million", items=ITEMS) as figures:
        services = cluster.pools("prompt").services
        run = cluster.client.submit(_largest_map("unserved"), {"numbers": list(range(ITEMS))})
        row = until(lambda: (row := services.ledger.runs.steps(run.id, ["m"])["m"]).children and row)
        while row.children.done < ITEMS:
            packed, *_ = cluster.connection.evaluate(script, {"run": run.id})
            reply = services.ledger.moves.proceed(run.id, msgspec.msgpack.decode(packed, type=Result))
            services.dispatcher.send([each for each in reply.ready if each.path == "m"])
            row = services.ledger.runs.steps(run.id, ["m"])["m"]
        seconds, result = timed(lambda: run.result(1800))
        assert result == [str(number) for number in range(ITEMS)]
        figures |= {
            "collect_s": round(seconds, 1),
            "redis_mb": cluster.redis.info("memory")["used_memory"] >> 20,
        }
        figures["recoveries"] = services.ledger.accounts.counters().get("recoveries", 0)


def million_on_workers():
    with new_cluster() as cluster, watching(cluster, "million_on_workers", items=ITEMS):
        cluster.pools("prompt", "prompt")
        numbers = list(range(ITEMS))
        assert cluster.client.run(_largest_map("prompt"), {"numbers": numbers}) == numbers


def _held(cluster, folder):
    run = cluster.client.submit(Workflow("held", [step("a", tally, folder=str(folder), until="go")]))
    until(lambda: executions(folder, "a"))
    return run


def _after_silence(cluster, proxy, pause):
    time.sleep(cluster.config.lease)
    proxy.black_hole()
    time.sleep(pause)
    seconds, _ = timed(lambda: cluster.client.run(Workflow("w", [step("a", value=1)])))
    return round(pause + seconds, 1)


def recovery():
    """From `kill -9` to the step running elsewhere, and from silent connections to a new run's result."""
    with new_cluster() as cluster, tempfile.TemporaryDirectory() as name:
        first, folder = cluster.worker("prompt"), Path(name)
        _held(cluster, folder)
        with Proxy(cluster.config.redis) as proxy:
            cluster.worker("prompt", redis_url=proxy.url)
            time.sleep(cluster.config.lease)
            first.kill()
            killed, _ = timed(lambda: until(lambda: len(executions(folder, "a")) == 2))
            # A message that is sent at once goes to the read that is still open in Redis, and is lost.
            silent = {
                "silent_s": _after_silence(cluster, proxy, 1.1),
                "lost_s": _after_silence(cluster, proxy, 0),
            }
            emit("recovery", killed_s=round(killed, 1), **silent)
            cluster.kill(*cluster.workers)


def oversubscribed(seconds=20):
    """Ten busy processes for each core, beside two workers whose own threads fight for the GIL."""
    with new_cluster(imports=["benchmarks.isolation", "tests.support.functions"]) as cluster:
        cluster.pools("prompt", "prompt")
        for _ in range(10 * os.cpu_count()):
            cluster.children.start([sys.executable, "-S", "-c", "while True: pass"], {}, None)
        tasks = [step(f"s{n}", "benchmarks.isolation.spin", seconds=seconds) for n in range(40)]
        run = cluster.client.submit(Workflow("busy", tasks))
        run.result(600)
        recoveries = cluster.services.ledger.accounts.counters().get("recoveries", 0)
        emit("oversubscribed", steps=len(tasks), recoveries=recoveries, load=round(os.getloadavg()[0]))


if __name__ == "__main__":
    usual = [wide_items, nested_maps, widest_fan, timeouts, million, recovery, oversubscribed]
    by_name = {each.__name__: each for each in (*usual, million_on_workers)}
    for benchmark in [by_name[name] for name in sys.argv[1:]] or usual:
        benchmark()
