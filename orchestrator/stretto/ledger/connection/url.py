"""`redis_url`, which names one address, some Sentinels, or some nodes of a Redis Cluster."""

import re
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from stretto.ledger.schema.keys import DEFAULT_TAG
from stretto_drivers.errors import ConfigError

Address = tuple[str, int]
Mode = Literal["redis", "sentinel", "cluster"]  # as a scheme, each takes an "s" for TLS

_FORMS: dict[Mode, str] = {
    "redis": "host:port/0",
    "sentinel": "host1:26379,host2:26379/primary-name/0",
    "cluster": "host1:6379,host2:6379",
}
SCHEMES = {mode + tls: mode for mode in _FORMS for tls in ("", "s")}


class RedisUrl(NamedTuple):
    mode: Mode
    plain: str  # a redis:// URL with the primary's credentials and options, at the first address
    tag: str = DEFAULT_TAG
    guides: tuple[Address, ...] = ()  # the Sentinels or nodes that tell where the primary is
    primary: str = ""  # the name under which Sentinels watch it
    username: str | None = None  # the Sentinels' own, if they differ from the primary's
    password: str | None = None


def parse_redis_url(url: str) -> RedisUrl:
    scheme, _, rest = url.partition("://")
    if (mode := SCHEMES.get(scheme)) is None:
        raise ConfigError(f"redis_url must start with {' or '.join(f'{each}://' for each in SCHEMES)}")
    rest, _, query = rest.partition("?")
    options = dict(parse_qsl(query))
    if "password" in options:
        raise ConfigError("Celery reads no ?password= in redis_url. Write redis://:password@host:port/0.")
    if not re.fullmatch(r"[\w.-]{1,64}", tag := options.pop("hash_tag", DEFAULT_TAG), re.ASCII):
        raise ConfigError(
            "the hash_tag of redis_url is 1 to 64 letters, digits, dots, dashes or underscores."
        )
    own = options.pop("sentinel_username", None), options.pop("sentinel_password", None)
    guides: tuple[Address, ...] = ()
    primary = ""
    if mode != "redis":
        authority, *path = rest.rstrip("/").split("/")
        login, at, hosts = authority.rpartition("@")
        try:
            guides = tuple(_address(host, 26379 if mode == "sentinel" else 6379) for host in hosts.split(","))
            primary, database = _place(mode, path)
        except ValueError:
            raise ConfigError(
                f"redis_url is not valid. Write {scheme}://:password@{_FORMS[mode]}, "
                "and percent-encode the password."
            ) from None
        rest = f"{login}{at}{hosts.partition(',')[0].strip()}/{database}"
    plain = f"redis{scheme.removeprefix(mode)}://{rest}?{urlencode(options, safe='/')}".rstrip("?")
    return RedisUrl(mode, plain, tag, guides, primary, *own)


def _place(mode: Mode, path: list[str]) -> tuple[str, int]:
    """The primary's name, and the database."""
    if mode == "sentinel":
        primary, database = path if len(path) != 1 else (path[0], "0")
        return unquote(primary), int(database)
    if path not in ([], ["0"]):  # a Redis Cluster has only that one
        raise ValueError(path)
    return "", 0


def _address(text: str, default_port: int) -> Address:
    parts = urlsplit(f"//{text.strip()}")
    if not parts.hostname:
        raise ValueError(text)
    return parts.hostname, parts.port or default_port
