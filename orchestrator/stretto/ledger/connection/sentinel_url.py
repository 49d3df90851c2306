"""A `redis_url` that names Sentinels: sentinel://:password@host1:26379,host2:26379/primary-name/0."""

from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from stretto_drivers.errors import ConfigError

SCHEMES = {"sentinel": "redis", "sentinels": "rediss"}  # the second is over TLS
DEFAULT_PORT = 26379

Address = tuple[str, int]


class SentinelUrl(NamedTuple):
    sentinels: tuple[Address, ...]
    primary: str  # the name under which they watch it
    plain: str  # a redis:// URL with the primary's credentials and options, at the first Sentinel's address
    username: str | None  # the Sentinels' own, if they differ from the primary's
    password: str | None


def parse_sentinel_url(url: str) -> SentinelUrl | None:
    """None for the URL of a single address."""
    scheme, _, rest = url.partition("://")
    if scheme not in SCHEMES:
        return None
    rest, _, query = rest.partition("?")
    authority, *path = rest.rstrip("/").split("/")
    login, at, hosts = authority.rpartition("@")
    options = dict(parse_qsl(query))
    username, password = options.pop("sentinel_username", None), options.pop("sentinel_password", None)
    try:
        primary, database = path if len(path) != 1 else (path[0], "0")
        sentinels = tuple(map(_address, hosts.split(",")))
        plain = f"{SCHEMES[scheme]}://{login}{at}{hosts.partition(',')[0].strip()}/{int(database)}"
    except ValueError:
        raise ConfigError(
            f"redis_url is not valid. Write {scheme}://:password@host1:26379,host2:26379/primary-name/0, "
            "and percent-encode the password."
        ) from None
    return SentinelUrl(
        sentinels, unquote(primary), f"{plain}?{urlencode(options)}".rstrip("?"), username, password
    )


def _address(text: str) -> Address:
    parts = urlsplit(f"//{text.strip()}")
    if not parts.hostname:
        raise ValueError(text)
    return parts.hostname, parts.port or DEFAULT_PORT
