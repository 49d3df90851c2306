"""Holds 2,000 streamed replies for five minutes: `python -m benchmarks.replies [TOKENS_A_SECOND]`.

Each lasts 100 s, on one of eleven workers, and is replaced as it ends. Prints a JSON line every 30 s, and the CPU
time of a reply at the end.
"""

import asyncio
import sys
import time
import urllib.request

import psutil

from benchmarks.scale import cluster_of, emit, megabytes
from stretto import AsyncClient, PromptTask, Workflow
from stretto.cluster.redis_server import free_port
from tests.support.cluster import ROOT

CALLERS = 2050  # a few are always between two replies
REPLY_SECONDS, HELD_SECONDS = 100, 300


async def hold(cluster, rate, url):
    tokens, began, ended = rate * REPLY_SECONDS, time.monotonic(), []
    workflow = Workflow("reply", [PromptTask("reply", f"Write {tokens} tokens at {rate} a second")])
    workers = [psutil.Process(worker.pid) for worker in cluster.workers]

    def cpu_seconds():
        info = cluster.redis.info("cpu")
        return sum(sum(each.cpu_times()[:2]) for each in workers), info["used_cpu_sys"] + info[
            "used_cpu_user"
        ]

    async def keep_one(client, n):
        await asyncio.sleep(n * REPLY_SECONDS / CALLERS)
        while time.monotonic() - began < REPLY_SECONDS + HELD_SECONDS:
            assert len((await client.run(workflow)).split()) == tokens
            ended.append(n)

    async def watch():
        await asyncio.sleep(REPLY_SECONDS)
        for _ in range(HELD_SECONDS // 30 + 1):
            emit(
                "replies",
                second=round(time.monotonic() - began),
                in_flight=int(urllib.request.urlopen(f"{url}/now").read()),
                ended=len(ended),
                worker_mb=[megabytes(worker) for worker in cluster.workers],
                redis_mb=round(cluster.redis.info("memory")["used_memory"] / 2**20),
            )
            await asyncio.sleep(30)

    before = cpu_seconds()
    async with AsyncClient(cluster.config) as client:
        await asyncio.gather(watch(), *(keep_one(client, n) for n in range(CALLERS)))
    worker, redis = (
        round((b - a) / len(ended) * 1000, 1) for a, b in zip(before, cpu_seconds(), strict=True)
    )
    emit("replies", ended=len(ended), tokens=tokens, worker_cpu_ms=worker, redis_cpu_ms=redis)


if __name__ == "__main__":
    port = free_port()
    base_url = f"http://127.0.0.1:{port}/v1"
    with cluster_of(11, models={"default": {"model": "m", "base_url": base_url}}) as started:
        provider = [sys.executable, str(ROOT / "benchmarks/peers/provider.py"), str(port), "0"]
        started.children.start(provider, {}, None)
        asyncio.run(hold(started, int(sys.argv[1]) if sys.argv[1:] else 5, base_url))
