"""Celery's broker under Sentinel or in cluster mode: kombu's plain transport, following the primary."""

from typing import Any

import kombu.connection
import redis
from kombu.transport import redis as transport

from stretto.ledger.connection.primary import following
from stretto.ledger.connection.url import RedisUrl


def broker_connection(url: RedisUrl) -> Any:
    """A class to stand for `kombu.Connection`."""

    class FollowingChannel(transport.Channel):
        connection_class = following(url, redis.Connection)
        connection_class_ssl = following(url, redis.SSLConnection)

    class Transport(transport.Transport):
        Channel = FollowingChannel

    class FollowingPool(kombu.connection.ConnectionPool):
        def new(self) -> Any:
            connection = super().new()  # type: ignore[no-untyped-call]  # of kombu's own class
            connection.transport_cls = Transport
            return connection

    class Connection(kombu.connection.Connection):
        def get_transport_cls(self) -> Any:
            return Transport

        def Pool(self, limit: int | None = None, **options: Any) -> Any:
            return FollowingPool(self, limit, **options)  # type: ignore[no-untyped-call]

    return Connection
