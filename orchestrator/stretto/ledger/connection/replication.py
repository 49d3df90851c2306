"""What the doctor asks of the replicas and the Sentinels."""

from contextlib import closing
from typing import Any, NamedTuple

import redis

from stretto.ledger.connection.connection import Connection, holding_replicas
from stretto.ledger.connection.sentinel import Sentinels
from stretto.ledger.connection.sentinel_url import Address, SentinelUrl


class SentinelReport(NamedTuple):
    address: Address
    problem: str | None


def count_replicas(url: str, wanted: int) -> int:
    """Count the replicas that take a new write within a second. A connected one may still be frozen."""

    def count(client: Any) -> int:
        with client.client() as one:
            try:
                connected = int(one.info("replication").get("connected_slaves", 0))
            except redis.ResponseError:  # some hosted services do not tell
                connected = 0
            return holding_replicas(one.execute_command, max(connected, wanted)) if connected or wanted else 0

    with closing(Connection(url, 0)) as connection:
        return connection.do(count)


def check_sentinels(url: SentinelUrl) -> list[SentinelReport]:
    """Whether each answers, and sees enough others to carry out a failover."""
    reports = []
    with closing(Sentinels(url)) as sentinels:
        for address in url.sentinels:
            try:
                sentinels.command(address, "CKQUORUM")
                reports.append(SentinelReport(address, None))
            except redis.RedisError as error:
                reports.append(SentinelReport(address, str(error).rstrip(".")))
    return reports
