"""Workflows that loop for a long time, and feeding one with signals through kills and a deploy."""

import os
import zlib

import stretto
from stretto import SignalRefused
from tests.support.cluster import until


@stretto.workflow
def loop(context: stretto.Context, kind: str, count: int) -> int:
    for number in range(count):
        if kind == "prompt":
            context.prompt(f"Item {number}")
        elif kind == "step":
            context.step(abs)(number)
        else:
            context.wait("next")
    return count


def _mixed(digest, value):
    """It depends on every value, and on their order."""
    return zlib.crc32(str(value).encode(), digest)


@stretto.workflow
def tally(
    context: stretto.Context, every: int, taken: int = 0, digest: int = 0, audited: bool = False
) -> list:
    if os.environ.get("DEPLOYED") and context.changed("audit"):
        audited = context.step(bool)(1)
    for _ in range(every):
        if (value := context.wait("add")) is None:
            return [taken, digest, audited]
        taken, digest = taken + 1, _mixed(digest, value)
    context.set_state(taken=taken)
    return context.restart(every=every, taken=taken, digest=digest, audited=audited)


def expected(count):
    digest = 0
    for value in range(count):
        digest = _mixed(digest, value)
    return [count, digest, True]


def feed(cluster, count, every, kills):
    """The result of `tally`, and Redis's bytes for the run at ten points at which it had caught up."""
    cluster.worker("prompt")
    run, memory = cluster.client.submit(tally, {"every": every}), []
    upsets = {count * (n + 1) // (kills + 2) + every // 3: n == kills // 2 for n in range(kills + 1)}

    def send(value):
        try:
            run.signal("add", value)
        except SignalRefused:  # its inbox is full
            assert run.status() not in ("failed", "succeeded"), run.result()
            return False
        return True

    for value in range(count):
        until(lambda value=value: send(value), 120)
        if value in upsets:
            if upsets[value]:  # the deploy
                cluster.env["DEPLOYED"] = "1"
            cluster.kill(*cluster.workers)
            cluster.worker("prompt", wait=False)
        if (value + 1) % (count // 10) == 0:
            until(
                lambda value=value: run.state().get("taken") == value + 1 and run.status() == "waiting", 120
            )
            keys = cluster.redis.scan_iter(f"*{run.id}*")
            memory.append(sum(cluster.redis.memory_usage(key, samples=0) or 0 for key in keys))
    run.signal("add", None)
    return run.result(120), memory
