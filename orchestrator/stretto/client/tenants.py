"""Tenants' budgets, caps, weights, usage and API keys: `client.tenants`."""

import builtins
import datetime
import secrets
from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from stretto import limits
from stretto.budgets import Budget, budget_meta, budget_of
from stretto.client.options import checked_tenant
from stretto.client.usage import Usage, total
from stretto.ledger.catalog.belongings import Owner
from stretto.ledger.lines.places import runs_line
from stretto.services import Services
from stretto_drivers.errors import StrettoError

Period = Literal["day", "month"]

KEY_PREFIX = "stretto_"


class Tenant(msgspec.Struct, frozen=True):
    """A tenant's settings, and its runs at this moment."""

    name: str
    budget: Budget | None = None
    period: Period | None = None
    max_runs: int | None = None
    weight: float = 1
    working_runs: int = 0
    queued_runs: int = 0  # those that wait because of `max_runs`
    max_queued: int | None = None
    max_slots: int | None = None


class Spending(msgspec.Struct, frozen=True):
    """What a tenant used of one model on one day, in UTC."""

    day: datetime.date
    model: str
    usage: Usage


class Tenants:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.ledger.tenants
        self._lines = services.ledger.lines

    def set(
        self,
        tenant: str,
        *,
        budget: Budget | UnsetType | None = UNSET,
        period: Period | UnsetType | None = UNSET,
        max_runs: int | UnsetType | None = UNSET,
        max_queued: int | UnsetType | None = UNSET,
        max_slots: int | UnsetType | None = UNSET,
        weight: float | UnsetType = UNSET,
    ) -> None:
        """Change the settings that are given, for its runs under way too. None lifts a limit."""
        changes: dict[str, str] = {}
        if budget is not UNSET:
            changes |= budget_meta(Budget() if budget is None else budget)
        if period is not UNSET:
            if period not in ("day", "month", None):
                raise StrettoError(f'`period` is "day", "month" or None, not {period!r:.100}.')
            changes["period"] = period or ""
        caps = ("max_runs", max_runs, 0), ("max_queued", max_queued, 0), ("max_slots", max_slots, 1)
        for name, cap, least in caps:
            if cap is not UNSET:
                if cap is not None and (type(cap) is not int or cap < least):
                    raise StrettoError(
                        f"`{name}` is a whole number, {least} or more, or None, not {cap!r:.100}."
                    )
                changes[name] = "" if cap is None else str(cap)
        if weight is not UNSET:
            most = limits.MAX_WEIGHT
            if type(weight) not in (int, float) or not 1 / most <= weight <= most:
                raise StrettoError(f"`weight` is a number from {1 / most} to {most}, not {weight!r:.100}.")
            changes["weight"] = str(weight)
        self._store.change(named_tenant(tenant), changes)

    def get(self, tenant: str) -> Tenant:
        """One that was never set has the defaults."""
        name = named_tenant(tenant)
        stored = self._store.settings(name)
        given: dict[str, str] = {
            field: stored[field]
            for field in ("period", "max_runs", "max_queued", "max_slots", "weight")
            if field in stored
        }
        working, queued = self._lines.sizes(runs_line(name))
        found = msgspec.convert(dict(given, name=name), Tenant, strict=False)
        return msgspec.structs.replace(
            found, budget=budget_of(stored), working_runs=working, queued_runs=queued
        )

    def list(self) -> builtins.list[Tenant]:
        """Those that have settings or a key, or have started a run, by name."""
        return [self.get(name) for name in self._store.names()]

    def usage(self, tenant: str, model: str | None = None) -> Usage:
        """In the present period, or with no `period` in all: of every alias, or of one."""
        name = named_tenant(tenant)
        shares = self._store.spent(name, self._store.settings(name).get("period"))
        return total(Usage.of(share) for share in shares if model in (None, share.alias))

    def spending(self, tenant: str) -> builtins.list[Spending]:
        """By day and model, oldest first. It is kept when the runs are gone."""
        days = self._store.spent_by_day(named_tenant(tenant))
        return [
            Spending(day, share.alias, Usage.of(share)) for day, shares in days.items() for share in shares
        ]

    def delete(self, tenant: str) -> dict[str, int]:
        """Erase all of a tenant's data, as `Client.erase` does a user's, with its keys, settings and spending."""
        from stretto.storage.erasure import erase  # it imports all of memory

        return erase(self._services, Owner(named_tenant(tenant)))

    def create_key(self, tenant: str) -> str:
        """A new API key that stands for the tenant. Only its hash is stored, so it cannot be shown again."""
        key = KEY_PREFIX + secrets.token_urlsafe(32)
        self._store.add_key(named_tenant(tenant), key)
        return key

    def tenant_of(self, key: str) -> str | None:
        """None for a key that is unknown or revoked."""
        return self._store.tenant_of(key) if isinstance(key, str) else None

    def revoke_key(self, key: str) -> None:
        if not (isinstance(key, str) and self._store.revoke_key(key)):
            raise StrettoError(
                "there is no such key, so nothing was revoked. Give the whole key, or use revoke_keys(tenant)."
            )

    def revoke_keys(self, tenant: str) -> int:
        """Revoke all the tenant's keys, and say how many there were."""
        return self._store.revoke_keys(named_tenant(tenant))


def named_tenant(tenant: object) -> str:
    if (name := checked_tenant(tenant)) is None:
        raise StrettoError('name the tenant, such as "acme". It cannot be None here.')
    return name
