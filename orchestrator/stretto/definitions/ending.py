"""A structure's `on_end`, as the task that the graph makes of it, and what its function is given."""

from typing import Any, ClassVar, Literal, TypedDict

from stretto.definitions.base import CONTROL_POOL, Task
from stretto.definitions.fields import Function

ON_END = "on_end"  # its id, which runs/lua/lib/endings.lua knows too
ON_END_TIMEOUT = 600  # seconds


class OnEndTask(Task, frozen=True):
    default_pool: ClassVar[str] = CONTROL_POOL
    reusable: ClassVar[bool] = False

    function: Function


class RunSummary(TypedDict):
    """What an `on_end` function is called with."""

    id: str  # the run's
    name: str  # the structure's
    path: str | None  # of a nested structure or a map's item; None for the run itself
    status: Literal["succeeded", "failed", "cancelled"]
    result: Any
    error: str | None
    kind: str | None  # of the error, such as "TaskTimeout"
    task: str | None  # the step that failed
    tokens: int  # that the whole run has used so far
    dollars: float
    tags: dict[str, str]
    tenant: str | None
