"""The doctor's checks on Sentinel and `replicas`."""

from collections.abc import Iterator

from stretto.ledger.connection.sentinel_url import parse_sentinel_url
from stretto.services import Services


def check_failover(services: Services) -> Iterator[tuple[str, str, str]]:
    from stretto.ledger.connection import replication  # it imports redis, which is slow

    config, wanted = services.config, services.config.replicas
    if url := parse_sentinel_url(config.redis):
        reports = replication.check_sentinels(url)
        level = "warning" if any(report.problem is None for report in reports) else "problem"
        for (host, port), problem in reports:
            found = (
                f"{problem}. Start it, or correct redis_url." if problem else "it can carry out a failover"
            )
            yield level if problem else "ok", f"sentinel {host}:{port}", found
        if len(reports) == 1:
            yield "warning", "sentinel", "redis_url names only one. Name them all, with commas between."
    count = replication.count_replicas(config.redis, wanted)
    found = f"{count} answer, and writes wait for {wanted}"
    if count < wanted:
        yield "problem", "replicas", f"{found}, so all work is waiting. Start more, or lower `replicas`."
    elif wanted and count == wanted:
        yield "warning", "replicas", f"{found}, so work will wait after a failover. Add a replica."
    elif wanted:
        yield "ok", "replicas", found
    elif count or url:
        yield (
            "warning",
            "replicas",
            f"{found}, so a failover can lose acknowledged writes. Set `replicas = 1`.",
        )
