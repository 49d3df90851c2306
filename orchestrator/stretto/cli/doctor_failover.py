"""The doctor's checks on Sentinel and `replicas`."""

from collections.abc import Iterator
from contextlib import closing

from stretto.ledger.connection.url import RedisUrl, parse_redis_url
from stretto.services import Services


def check_failover(services: Services) -> Iterator[tuple[str, str, str]]:
    url = parse_redis_url(services.config.redis)
    if url.mode == "sentinel":
        yield from _sentinels(url)
    count, wanted = services.ledger.count_replicas(every=True)
    found = f"{count} answer, and writes wait for {wanted}"
    if count < wanted:
        yield "problem", "replicas", f"{found}, so all work is waiting. Start more, or lower `replicas`."
    elif wanted and count == wanted:
        yield "warning", "replicas", f"{found}, so work will wait after a failover. Add a replica."
    elif wanted:
        yield "ok", "replicas", found
    elif count or url.mode == "sentinel":
        yield (
            "warning",
            "replicas",
            f"{found}, so a failover can lose acknowledged writes. Set `replicas = 1`.",
        )


def _sentinels(url: RedisUrl) -> Iterator[tuple[str, str, str]]:
    from stretto.ledger.connection.guides import Sentinels  # it imports redis, which is slow

    with closing(Sentinels(url)) as sentinels:
        problems = {address: sentinels.problem(address) for address in url.guides}
    level = "problem" if all(problems.values()) else "warning"
    for (host, port), problem in problems.items():
        found = f"{problem}. Start it, or correct redis_url." if problem else "it can carry out a failover"
        yield level if problem else "ok", f"sentinel {host}:{port}", found
    if len(problems) == 1:
        yield "warning", "sentinel", "redis_url names only one. Name them all, with commas between."
