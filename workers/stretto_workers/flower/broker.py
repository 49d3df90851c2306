"""Flower's Broker page connects by itself, and knows neither where the primary is nor the URL's TLS options."""

from typing import Any
from urllib.parse import parse_qsl

from flower.utils import broker

from stretto.config import Config
from stretto.ledger.connection.primary import primary_address
from stretto.ledger.connection.url import parse_redis_url


def follow_primary(config: Config) -> None:
    given, url = broker.Redis._get_redis_client_args, parse_redis_url(config.redis)
    options = parse_qsl(config.redis.partition("?")[2])
    tls: dict[str, Any] = {name: value for name, value in options if name.startswith("ssl_")}
    if "ssl_check_hostname" in tls:
        tls["ssl_check_hostname"] = tls["ssl_check_hostname"].lower() not in ("0", "f", "false", "n", "no")

    def arguments(client: Any) -> dict[str, Any]:
        address = dict(zip(("host", "port"), primary_address(url), strict=True)) if url.guides else {}
        return {**given(client), **tls, **address}

    broker.Redis._get_redis_client_args = arguments
