"""Visitors' links: what each token stands for, and what its visitor may spend."""

from collections.abc import Mapping

import msgspec

from stretto.ledger.accounts.tenants import Link, _digest, name_of
from stretto.ledger.catalog.belongings import Owner
from stretto.ledger.connection.connection import Connection
from stretto.ledger.formats.steps import names
from stretto.ledger.schema import keys

_FUNDS_OUTLAST = 30 * 24 * 3600  # seconds, for a run may wait for its approval after its link has expired


class Links:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def fund(self, token: str, budget: Mapping[str, str], seconds: int) -> None:
        """Open the purse from which its runs pay, before the link is added. `budget` is from `budget_meta`."""
        key, lasts = keys.PURSE + name_of(token), 1000 * (seconds + _FUNDS_OUTLAST)
        self._connection.confirmed(
            lambda redis: (redis.hset(key, mapping={**budget, "retention": lasts}), redis.pexpire(key, lasts))
        )

    def revoke(self, token: str) -> None:
        self._connection.confirmed(lambda redis: redis.delete(keys.LINK + _digest(token)))

    def erase(self, wanted: Owner) -> int:
        """Revoke those that match, and say how many."""
        return sum(self._erase_among(page, wanted) for page in names(self._connection, keys.LINK))

    def _erase_among(self, digests: list[str], wanted: Owner) -> int:
        listed = [keys.LINK + digest for digest in digests]
        stored = self._connection.do(lambda redis: redis.mget(listed))
        links = {
            key: msgspec.json.decode(each, type=Link)
            for key, each in zip(listed, stored, strict=True)
            if each
        }
        if matching := [key for key, link in links.items() if wanted.matches(link.tenant, link.tags)]:
            self._connection.confirmed(lambda redis: redis.delete(*matching))
        return len(matching)
