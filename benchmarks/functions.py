"""How plain-Python workflows grow: `python -m benchmarks.functions [NAME...]`. Prints one JSON line for each."""

import contextlib
import os
import sys
import tempfile
import time

import psutil

from benchmarks.scale import emit
from tests.support import looping
from tests.support.cluster import Cluster, aliases
from tests.support.provider import Provider


@contextlib.contextmanager
def _cluster(**settings):
    with tempfile.TemporaryDirectory() as home, Provider() as provider:
        provider.on("default", lambda request: "word " * 200)
        with Cluster(home, [looping], models=aliases(provider), persistence="none", **settings) as cluster:
            cluster.redis.config_set("appendonly", "no")
            yield cluster


def _used(cluster):
    """The CPU seconds of the workers and of Redis, and the bytes into and out of Redis."""
    processes = [psutil.Process(each.pid) for each in (*cluster.workers, cluster.server.process)]
    stats = cluster.redis.info("stats")
    traffic = stats["total_net_input_bytes"] + stats["total_net_output_bytes"]
    return sum(sum(each.cpu_times()[:2]) for each in processes), traffic


def loops():
    """100 and 1,000 calls in a loop, on two workers. Each signal is sent once the function waits for it."""
    with _cluster(archive_after=3600) as cluster:  # or an earlier run would be counted
        cluster.pools("prompt", "prompt")
        for kind in ("prompt", "signal", "step"):
            costs = {}
            for count in (20, 20, 100, 1000):
                before = _used(cluster)
                run = cluster.client.submit(looping.loop, {"kind": kind, "count": count})
                for event in run.events():
                    if event.type == "task_waiting":
                        run.signal("next")
                assert run.result(600) == count
                costs[count] = [after - first for first, after in zip(before, _used(cluster), strict=True)]
            (few_cpu, few_bytes), (cpu, traffic) = costs[100], costs[1000]
            ratios = {"cpu_ratio": round(cpu / few_cpu, 1), "bytes_ratio": round(traffic / few_bytes, 1)}
            emit(
                "loops",
                call=kind,
                cpu_seconds=[round(few_cpu, 2), round(cpu, 2)],
                bytes=[few_bytes, traffic],
                **ratios,
            )


def lifetime():
    """One run takes 100,000 signals, through a restart after each 500, four kills and a deploy."""
    count = int(os.environ.get("SIGNALS", "100000"))
    with _cluster(lease=5) as cluster:
        began = time.monotonic()
        result, memory = looping.feed(cluster, count, every=500, kills=4)
        assert result == looping.expected(count), result
        seconds = round(time.monotonic() - began)
        emit("lifetime", signals=count, seconds=seconds, redis_kilobytes=[each // 1024 for each in memory])


if __name__ == "__main__":
    for name in sys.argv[1:] or ["loops", "lifetime"]:
        globals()[name]()
