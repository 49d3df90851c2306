"""How a run uses an earlier run's record. It is stored with the run, and each of its steps reads it."""

import functools
from typing import Literal

import msgspec

from stretto.errors import FatalError

# A run with this tag stays out of production's lists. Its value is FORK, EXPERIMENT, or an experiment's id.
EXPERIMENT_TAG = "stretto.experiment"  # which catalog/lua/lib/listing.lua knows too
FORK, EXPERIMENT = "fork", "experiment"
RECORDED = "recorded//"  # a test's run holds its record itself, with this before each path


class LeftRecord(FatalError):
    """An experiment's run needs an effect, an answer or a signal that the record does not hold."""


class Plan(msgspec.Struct, frozen=True, omit_defaults=True):
    # In a fork, a person approves each new effect. The others make none, and a test calls no model either.
    mode: Literal["reuse", "fork", "evaluation", "backtest", "test"]
    source: str | None = None  # the earlier run's id
    at: str | None = None  # the step that runs again, with all that is inside it
    call: str | None = None  # or only from this entry of that step's transcript
    again: dict[str, list[str]] = {}  # by path: the model calls to make again, though they are unchanged
    given: list[str] = []  # the places that have an output in `fields.GIVEN`

    @property
    def unattended(self) -> bool:
        """Nobody is there to answer, or to approve."""
        return self.mode in ("evaluation", "backtest", "test")

    def repeats(self, path: str) -> bool:
        """Whether the step must run, however little has changed."""
        named = (self.at, *self.again, *(place.partition("#")[0] for place in self.given if "#" in place))
        # An agent must run for its sub-agent to.
        return self.is_within_at(path) or any(each and f"{each}/".startswith(f"{path}/") for each in named)

    def is_within_at(self, path: str) -> bool:
        return self.at is not None and self.call is None and f"{path}/".startswith(f"{self.at}/")


@functools.lru_cache(64)
def read_plan(stored: bytes | None) -> Plan | None:
    """`stored` is a run's field REUSE."""
    if not stored:
        return None
    return (
        msgspec.json.decode(stored, type=Plan) if stored.startswith(b"{") else Plan("reuse", stored.decode())
    )


def copy_owner(run_id: str) -> str:
    """Stands for a tenant in the ids of a run's copies of conversations. No real one has such a name."""
    return f"\n{run_id}"


def place_of(path: str, entry: str | None = None) -> str:
    """A step, or one entry of its transcript."""
    return path if entry is None else f"{path}#{entry}"


class Asked(msgspec.Struct, frozen=True, array_like=True):
    """A recorded decision that a backtest put to the model again."""

    path: str  # of the earlier step
    entry: str  # its id in that step's transcript
    key: str  # the new call's
    version: str  # the new model's
    faithful: bool  # both are as they were
    choice: str  # a digest of what the model decided now
    differs: bool  # from what it decided then
