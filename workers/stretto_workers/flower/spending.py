"""What has been spent, by tenant, day and model."""

import datetime
from typing import Any

from stretto.client.usage import Usage
from stretto.services import Services

DAYS = 30


def describe(services: Services) -> dict[str, Any]:
    """The tenant "" stands for the runs that have none."""
    tenants = services.ledger.tenants
    today = datetime.datetime.fromtimestamp(services.ledger.now() / 1000, datetime.UTC).date()
    days = [today - datetime.timedelta(ago) for ago in reversed(range(DAYS))]
    rows = [
        {"tenant": tenant, "day": day, "model": share.alias, "usage": Usage.of(share), "lost": share.lost}
        for tenant in ["", *tenants.names()]
        for day, shares in tenants.spent_by_day(tenant).items()
        if day >= days[0]
        for share in shares
    ]
    return {"days": days, "rows": rows}
