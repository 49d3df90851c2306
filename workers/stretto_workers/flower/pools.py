"""Each pool's capacity and backlog."""

import collections

import msgspec

from stretto.ledger.catalog.roster import Backlog
from stretto.ledger.schema.rows import StepRow
from stretto.services import Services


class Pool(msgspec.Struct):
    name: str
    workers: int
    slots: int
    backlog: int  # steps that are ready, and that no worker has taken
    oldest_wait: float  # seconds
    lapsed: int  # steps whose worker has died or frozen, and that no other has taken back


def lapsed_steps(services: Services, run_id: str | None = None) -> list[tuple[str, StepRow]]:
    """Those of one run, or of any, with their paths."""
    roster = services.ledger.roster
    leases = {run: paths for run, paths in roster.lapsed_leases().items() if run_id in (None, run)}
    vouched = roster.vouched() if leases else set()
    return [
        (path, row)
        for run, paths in leases.items()
        for path, row in services.ledger.runs.steps(run, paths).items()
        if row.state == "running" and row.worker not in vouched
    ]


def read_pools(services: Services) -> list[Pool]:
    roster = services.ledger.roster
    workers, backlog, now = roster.catalogue().workers, roster.backlog(), services.ledger.now()
    pools, lapsed = [], collections.Counter(row.pool for _, row in lapsed_steps(services))
    for name in sorted(set(backlog).union(*(info.pools for info in workers))):
        steps, since = backlog.get(name, Backlog())
        slots = [info.concurrency for info in workers if name in info.pools]
        pools.append(Pool(name, len(slots), sum(slots), steps, (now - (since or now)) / 1000, lapsed[name]))
    return pools
