"""Whether Redis's own settings keep what it is given."""

from typing import Any

from stretto.ledger.connection.connection import Connection


def problems(connection: Connection, persistence: str) -> list[str]:
    """Each names a setting. They come from INFO, which hosted services allow where they block CONFIG."""
    if persistence == "none":
        return []

    def read(redis: Any) -> dict[str, Any]:
        try:
            return {**redis.info("persistence"), **redis.info("memory")}
        except connection.errors.ResponseError as error:
            if str(error).startswith("BUSY"):
                raise
            return {}

    facts, found = connection.do(read), []
    if persistence == "aof" and not facts.get("aof_enabled"):
        state = "has" if "aof_enabled" in facts else "may have"
        found.append(
            f"Redis {state} `appendonly no`, so a restart would lose runs. Set `appendonly yes` there; or set "
            '`persistence` to "service" if a hosted service keeps the writes, or to "none" for development.'
        )
    if (policy := facts.get("maxmemory_policy", "noeviction")) != "noeviction":
        found.append(
            f"Redis has `maxmemory-policy {policy}`, so once it is full it would drop parts of runs. "
            "Set `maxmemory-policy noeviction` there."
        )
    return found


def fsync_policy(connection: Connection) -> str | None:
    """None if Redis does not tell."""
    try:
        policy: str | None = connection.do(lambda redis: redis.config_get("appendfsync")).get("appendfsync")
    except connection.errors.ResponseError:
        return None
    return policy
