"""The shapes in which a run is served. What goes into them is decided in `stretto.views`."""

from typing import Any, Literal

import msgspec
from pydantic import BaseModel

from stretto.client.usage import Usage, read_usage, total
from stretto.ledger.runs.reads import tags_of
from stretto.ledger.schema.rows import Marked
from stretto.services import Services
from stretto.views import run
from stretto.views.viewers import TENANT, Viewer
from stretto_memory.artifacts import Artifact


class RunSummary(BaseModel):
    id: str
    structure: str
    status: str
    created: float
    tags: dict[str, str]


class RunError(BaseModel):
    kind: str
    message: str
    task: str | None


class OpenQuestion(BaseModel):
    id: str
    kind: Literal["text", "approval"]
    prompt: str
    secret: bool
    to: Literal["staff", "visitor"] = "staff"
    withheld: bool = False
    task: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None


class RunUsage(BaseModel):
    input_tokens: int
    output_tokens: int
    dollars: float
    calls: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


class RunState(RunSummary):
    result: Any = None
    withheld: bool = False  # the result is private
    error: RunError | None = None
    usage: RunUsage
    questions: list[OpenQuestion]


class View(run.View):
    def __init__(self, services: Services, run_id: str, viewer: Viewer = TENANT) -> None:
        super().__init__(services, run_id, viewer)

    def summary(self, status: str) -> RunSummary:
        brief = self._runs.brief(self.id)
        created = int(brief["created"]) / 1000
        return RunSummary(
            id=self.id, structure=brief["name"], status=status, created=created, tags=tags_of(brief)
        )

    def state(self) -> RunState:
        status = self.status()
        result = self.result() if status == "succeeded" else Marked(None)
        error = self.error() if status == "failed" else None
        return RunState(
            **dict(self.summary(status)),
            result=result.value,
            withheld=result.private,
            error=error and RunError(**msgspec.structs.asdict(error)),
            usage=RunUsage(**msgspec.structs.asdict(self.usage())),
            questions=[OpenQuestion(**msgspec.structs.asdict(each)) for each in self.questions()],
        )

    def usage(self) -> Usage:
        return total(used for step in read_usage(self._services, self.id).values() for used in step.values())

    def artifact(self, namespace: str) -> Artifact | None:
        return next((each for each in self.artifacts() if each.namespace == namespace), None)
