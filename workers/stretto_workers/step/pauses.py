"""How a step lets go of its worker. It is later executed again from the top, replaying its journal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stretto.definitions.base import Structure
from stretto.ledger.protocol import Items
from stretto.ledger.schema.rows import Condition, ScopeKind, ScopeSpec


@dataclass(eq=False)
class Pause(BaseException):
    """Come back when any open condition is met or has lapsed, or after `seconds`. It counts as no retry.

    With `scopes` or a map's `items`, come back only when they have all finished.
    It is not an Exception, so that nothing on the way up takes it for a failure.
    """

    conditions: Sequence[Condition] = ()  # to open, besides those that the step has
    seconds: float | None = None
    scopes: Sequence[tuple[str, ScopeSpec]] = ()
    items: Items | None = None
    catch: bool = False  # a scope that fails counts as finished
    data: Mapping[str, bytes] = field(default_factory=dict)  # to store in the run's data
    seen: int | None = None  # how many arrivals the step has dealt with; by default, those before its claim


class Restart(Pause):
    """Come back with an empty journal, and with these in place of the run's own."""

    def __init__(self, inputs: Mapping[str, Any], args: Sequence[Any] = ()) -> None:
        super().__init__()
        self.bindings = {"inputs": dict(inputs), "args": list(args)}


class Misfit(Pause):
    """This worker's code does not fit the step's journal. Come back on a worker with other code."""

    def __init__(self, message: str) -> None:
        super().__init__()
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass
class Child:
    """A structure to run inside a step."""

    structure: Structure
    inputs: Mapping[str, Any] = field(default_factory=dict)
    args: Sequence[Any] = ()
    private: bool = False  # its inputs and args are private, even if the step is not
    kind: ScopeKind = "closed"
