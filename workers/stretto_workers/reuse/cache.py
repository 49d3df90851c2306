"""`cache=`: taking over the output of the same step in any run, or waiting for one that is making it."""

from collections.abc import Callable

from stretto.errors import RunNotFound
from stretto.ledger.lines.cache import Holder
from stretto.ledger.schema.rows import Marked, StepRow
from stretto.ledger.schema.states import LIVE
from stretto_workers.reuse.outputs import take_from
from stretto_workers.step.pauses import Defer
from stretto_workers.step.step import Step

IN_FLIGHT = 3 * 86400  # seconds for which an entry waits for its step, which may be in a provider's batch
SHORTEST_WAIT, LONGEST_WAIT = 0.05, 60


def through_cache(step: Step, digest: bytes, seconds: float, produce: Callable[[Step], Marked]) -> Marked:
    cache, unusable = step.services.ledger.cache, None
    while holder := cache.claim(step.attempt, digest, IN_FLIGHT, unusable):
        if output := _take(step, holder, digest, seconds):
            return output
        unusable = holder
    output = produce(step)
    cache.claim(step.attempt, digest, seconds)  # from now, the entry has its own lifetime
    return output


def _take(step: Step, holder: Holder, digest: bytes, seconds: float) -> Marked | None:
    # Read before the row, for a run that ends gives up its place too.
    placeless = step.tenant and not step.services.ledger.tenants.is_working(step.tenant, holder.run)
    if (row := _row(step, holder)) is None:
        return None
    now = step.services.ledger.now()
    if row.state in LIVE:
        if placeless:
            return None  # to go on, its run may need the place that this one would keep under `max_runs`
        # The longer that it has taken, the less often it is worth looking.
        waited = (now - (row.started or now)) / 1000
        raise Defer(min(max(waited / 4, SHORTEST_WAIT), LONGEST_WAIT))
    fresh = row.state == "succeeded" and now - (row.ended or 0) <= seconds * 1000
    return take_from(step, holder.run, holder.path, digest) if fresh else None


def _row(step: Step, holder: Holder) -> StepRow | None:
    try:
        return step.services.ledger.runs.steps(holder.run, [holder.path]).get(holder.path)
    except RunNotFound:
        return None
