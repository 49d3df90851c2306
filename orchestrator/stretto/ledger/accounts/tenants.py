"""Tenants' settings, their spending, and their API keys."""

import datetime
import hashlib
import logging
from collections.abc import Mapping
from typing import Any

import msgspec

from stretto.ledger.accounts.load import Load
from stretto.ledger.connection.connection import Connection
from stretto.ledger.identity.identity import Identity
from stretto.ledger.lines.places import runs_line
from stretto.ledger.protocol import Result
from stretto.ledger.schema import keys
from stretto.ledger.schema.rows import Share, UsageRow
from stretto_drivers.errors import StrettoError

_PERIOD_NAMES = {
    "day": "%Y-%m-%d",
    "month": "%Y-%m",
    None: "all",
}  # as accounts/lua/lib/spending.lua writes them
_REVOKED = ""
_usage = msgspec.msgpack.Decoder(UsageRow).decode


def _digest(key: str) -> str:
    """A key is long and random, so a fast hash with no salt is enough."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def name_of(secret: str) -> str:
    """What a key or a link's token is called where it must not be shown."""
    return _digest(secret)[:16]


class Link(msgspec.Struct, frozen=True):
    """What a visitor's token stands for: one conversation with one structure."""

    tenant: str | None
    structure: str
    conversation: str
    inputs: dict[str, Any]
    tags: dict[str, str]
    may_approve: bool = msgspec.field(default=False, name="approves")  # a link of format 2 does not
    maker: str = ""  # the digest of the key that made it


class TenantStore:
    def __init__(self, connection: Connection, identity: Identity) -> None:
        self._identity = identity
        self._connection = connection

    def names(self) -> list[str]:
        return sorted(
            self._connection.do(
                lambda redis: {n.decode() for n in redis.sscan_iter(keys.TENANTS, count=1000)}
            )
        )

    def settings(self, tenant: str) -> dict[str, str]:
        """Its `fields.TENANT_FIELDS`."""
        found = self._connection.do(lambda redis: redis.hgetall(keys.TENANT + tenant))
        return {name.decode(): value.decode() for name, value in found.items()}

    def change(self, tenant: str, changes: Mapping[str, str]) -> None:
        """An empty value removes its field."""
        request = {"tenant": tenant, "changes": dict(changes), "line": runs_line(tenant)}
        self._connection.move("set_tenant", Result, request)

    def spent(self, tenant: str, period: str | None) -> list[Share]:
        """What the tenant has spent in the present day or month, or in total."""
        seconds, _ = self._connection.do(lambda redis: redis.time())
        name = datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime(_PERIOD_NAMES[period])
        found = self._connection.do(lambda redis: redis.hget(keys.SPENDING + tenant, name))
        return _usage(found).models if found else []

    def spent_by_day(self, tenant: str) -> dict[datetime.date, list[Share]]:
        found = self._connection.do(
            lambda redis: dict(redis.hscan_iter(keys.SPENDING + tenant, "*-*-*", 1000))
        )
        return {datetime.date.fromisoformat(day.decode()): _usage(found[day]).models for day in sorted(found)}

    def add_key(self, tenant: str, key: str) -> None:
        self._set_keys({_digest(key): tenant})

    def _set_keys(self, owners: dict[str, str]) -> None:
        self._connection.move("set_keys", Result, {"keys": owners})
        try:  # a key can be revoked from anywhere, whatever state the blob store is in
            self._identity.note()
        except StrettoError as error:
            logging.getLogger("stretto").warning("the change holds, and a worker will note it: %s", error)

    def tenant_of(self, key: str) -> str | None:
        self._identity.check()
        found = self._connection.do(lambda redis: redis.hget(keys.API_KEYS, _digest(key)))
        return found.decode() if found else None

    def has_keys(self) -> bool:
        """Whether one was ever made. Revoking the last must not let everyone in."""
        if self._connection.do(lambda redis: redis.exists(keys.API_KEYS)):
            return True
        self._identity.check()  # nor must a Redis that has lost them
        return False

    def add_link(self, token: str, link: Link, key: str, seconds: int) -> None:
        stored = msgspec.json.encode(msgspec.structs.replace(link, maker=_digest(key)))
        Load(self._connection).admit(len(stored))
        self._connection.confirmed(lambda redis: redis.set(keys.LINK + _digest(token), stored, ex=seconds))

    def link(self, token: str) -> Link | None:
        """None once it has expired, or the key that made it has been revoked."""
        self._identity.check()
        if not (stored := self._connection.do(lambda redis: redis.get(keys.LINK + _digest(token)))):
            return None
        link = msgspec.json.decode(stored, type=Link)
        if link.tenant is None:
            return None if self.has_keys() else link
        return link if self._connection.do(lambda redis: redis.hget(keys.API_KEYS, link.maker)) else None

    def revoke_key(self, key: str) -> bool:
        """False if there never was such a key. A revoked one keeps its entry, so that the two can be told apart."""
        if known := self._connection.do(lambda redis: redis.hexists(keys.API_KEYS, _digest(key))):
            self._set_keys({_digest(key): _REVOKED})
        return bool(known)

    def revoke_keys(self, tenant: str) -> int:
        entries = self._connection.do(lambda redis: dict(redis.hscan_iter(keys.API_KEYS, count=1000)))
        if revoked := {
            digest.decode(): _REVOKED for digest, owner in entries.items() if owner.decode() == tenant
        }:
            self._set_keys(revoked)
        return len(revoked)
