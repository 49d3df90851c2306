"""`cache=`: taking over the output of the same step in any run, or waiting in line behind one that is making it."""

from collections.abc import Callable

from stretto.errors import RunNotFound
from stretto.ledger.lines.places import Holder, cache_line
from stretto.ledger.schema.rows import Marked
from stretto_workers.reuse.outputs import take_from
from stretto_workers.step.step import Step


def through_cache(step: Step, digest: bytes, seconds: float, produce: Callable[[Step], Marked]) -> Marked:
    line, maker = cache_line(digest, step.tenant), None
    while maker := step.take_place(line, seconds, maker):
        if output := _take(step, maker, digest, seconds):
            return output
    return produce(step)


def _take(step: Step, maker: Holder, digest: bytes, seconds: float) -> Marked | None:
    ledger = step.services.ledger
    try:
        row = ledger.runs.steps(maker.run, [maker.path]).get(maker.path)
    except RunNotFound:
        return None
    fresh = row and row.state == "succeeded" and ledger.now() - (row.ended or 0) <= seconds * 1000
    return take_from(step, maker.run, maker.path, digest) if fresh else None
